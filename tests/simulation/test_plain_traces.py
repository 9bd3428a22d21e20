import pytest

from rubick_opt import Instance, InstanceError, Node, Tenant
from rubick_opt.simulation import make_cluster, read_trace

from support import ROOT


@pytest.fixture
def read(tmp_path):
    def read(text, cluster=16, name="log.csv", **options):
        (tmp_path / name).write_text(text, "utf-8")
        return read_trace(tmp_path / name, cluster, **options)

    return read


def essentials(trace):
    plans = [trace.instance.plans_of(job)[0] for job in trace.instance.jobs]
    return [
        (job.name, round(at, 2), plan.gpus, round(job.remaining_work / plan.throughput, 2))
        for job, at, plan in zip(trace.instance.jobs, trace.submit_seconds, plans)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "name,submit_seconds,gpus,duration_seconds\na,0,8,5400\nb,90000,1,93600",
        "name,submit,gpus,duration\na,1741852800,8,1:30:00\nb,1741942800,1,1-02:00:00",
        "Log\n\nJob ID;Submit;Num GPUs;Run time (h)\na;13.03.2025 08:00;8;1,5\n\nb;14.03.2025 09:00;1;26\nTotal;;9;",
        "JobName|JobID|Submit|Elapsed|GPUs\nx|a|2025-03-13T08:00:00|01:30:00|8\nx|b|2025-03-14T09:00:00|1-02:00|1",
        'name,submitted,gpus,duration\na,3/13/2025 8:00 AM,8,1h 30m\nb,3/14/2025 9:00 AM,1,"1 day, 2:00:00"',
        "name,submitted,gpus,duration\na,13/03/25 08:00,8,90 min\nb,14/03/25 09:00,1,1 days 02:00:00",
        'name\tarrival\tgpus\tDuration (hh:mm)\na\t"Mar 13, 2025 8pm"\t8\t1:30\nb\t14 March 2025 21:00\t1\t26:00',
        "name,submit,gpus,duration [mm:ss]\na,2025-03-13T08:00:00Z,8,90:00\nb,2025-03-14T11:00:00+02:00,1,1560:00",
        "name,submit,gpus,minutes\na,Thu Mar 13 08:00:00 CET 2025,8,90\nb,Fri Mar 14 09:00:00 CET 2025,1,1560",
        "name,submit,gpus,minutes\na,2025-03-13 09:00 GMT+1,8,90\nb,2025-03-14 04:00 UTC-05:00,1,1560",
        "name,submit,gpus,minutes\na,2025-03-13 07.45,8,90\nb,14.3.2025 8.45.00,1,1560",
        "name,submit,gpus,minutes\na,2025-03-13 07.45,8,90\nb,2025-03-14 08:45,1,1560",
        "name,submitTimeMs,gpus,durationInMinutes\na,1741852800000,8,90\nb,1741942800000,1,1560",
        "name,submit_days,gpus,duration\na,45729.25,8,5400\nb,45730.29166666667,1,93600",
        "```\nname,submit,gpus,duration\n# a comment\na,8:00,8.0,5400\nb,33:00,1,93600\n```",
    ],
)
def test_spellings_of_one_trace(read, text):
    assert essentials(read(text)) == [("a", 0, 8, 5400), ("b", 90_000, 1, 93_600)]


def test_mapped_columns_take_their_unit_from_either_name(read):
    text = "task,when,cards,Wall (min),duration\na,0,8,90,1\nb,25,1,1560,1"
    columns = {"name": "task", "submit_hours": "WHEN", "gpus": "cards", "duration": "Wall (min)"}
    assert essentials(read(text, columns=columns)) == [("a", 0, 8, 5400), ("b", 90_000, 1, 93_600)]


def test_order_of_day_and_month_is_asked_for_only_where_it_matters(read):
    text = "submit,gpus,duration\n01/02/2025 08:00,1,60\n{} 09:00,1,60"
    assert read(text.format("01/02/2025")).submit_seconds == (0, 3600)
    assert read(text.format("02/02/2025"), day_first=True).submit_seconds == (0, 90_000)
    assert read(text.format("02/02/2025"), day_first=False).submit_seconds == (0, 31 * 86_400 + 3600)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,01/02/2025,1,60\nb,02/02/2025,1,60", "line 2: submit: .* --day-first"),
        ("a,25/03/14,1,60\nb,25/03/15,1,60", "may begin with the year"),
        ("a,13/02/2025,1,60\nb,02/14/2025,1,60", "line 3: .* with months first, line 2"),
        ("a,Mar 3 10:00,1,60", "a date with its year"),
        ("a,2025-03-03 10:00,1,60\nb,7200,1,60", "line 3: .* write all alike"),
        ("a,2025-03-03 10:00 EST,1,60\nb,2025-03-10 10:00 EDT,1,60", "a date in EDT"),
        ("a,45729.25,1,60", "submit_days"),
        ("a,1741852800000,1,60", "submit_ms"),
        ("a,0,1,12:30", "line 2: duration: '12:30' may be hours or minutes"),
        ("a,0,1,0.0625", "duration_days"),
        ("a,0,1,-5", "line 2: duration: expected from 0"),
        ("a,0,1,1e999", "line 2: duration: expected from 0"),
        ("a,0,1,", "line 2: duration: this cell is required"),
        ("a,0,1.5,60", "line 2: gpus: expected whole GPUs"),
        ("a,0,1000000,60", "line 2: gpus: expected whole GPUs"),
        ("a,0,0,60", "no job is left"),
        ("", "no row below its header"),
    ],
)
def test_doubtful_cells_are_refused(read, rows, message):
    with pytest.raises(InstanceError, match=f"log.csv: .*{message}"):
        read(f"name,submit,gpus,duration\n{rows}")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("name,submit,gpus,duraton\na,0,1,60", {}, "--column duration='duraton'"),
        ("submit,gpus,gpu_hours\n0,1,60", {}, "no column gives duration"),
        ("submit,gpus,duration,elapsed\n0,1,60,60", {}, "'duration' and 'elapsed' both give duration"),
        ("submit,gpus,wall\n0,1,60", {"columns": {"duration": "wal"}}, "did you mean 'wall'"),
        ("submit,gpus,wall\n0,1,60", {"columns": {"length": "wall"}}, "'length' is not among the columns"),
        ("submit,gpus,duration\n0,1,60", {"cluster": None}, "names no cluster"),
        ("submit,gpus,duration,gpu_type\n0,1,60,A10", {"cluster": {"A100": 8}}, "line 2: .* the cluster's: A100"),
        ("submit,gpus,duration,deadline\n100,1,60,500", {}, "deadline_seconds if it counts from"),
        ("submit,gpus,duration,due\n100,1,60,50", {}, "before the job's submission"),
    ],
)
def test_doubtful_columns_are_refused(read, text, options, message):
    with pytest.raises(InstanceError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("heading", "submit", "deadline"),
    [
        ("deadline_seconds", 100, 7200),
        ("Deadline (h)", 100, 2),
        ("due", 100, 7300),
        ("deadline", 10_000, 7200),
        ("deadline", 1_741_852_800, 1_741_860_000),
        ("deadline", "2025-03-13 08:00", "2025-03-13 10:00"),
        ("deadline", "2025-03-13 08:00", "02:00:00"),
    ],
)
def test_deadlines_count_from_submission(read, heading, submit, deadline):
    trace = read(f"submit,gpus,duration,{heading}\n{submit},1,60,{deadline}\n{submit},1,60,")
    assert [job.deadline_seconds for job in trace.instance.jobs] == [7200, None]


def test_optional_columns_meet_the_cluster(read):
    cluster = Instance(make_cluster({"A100": 8, "V100": 8}), [], [Tenant("NLP", quota=8)])
    text = "submit,gpus,duration,team,gpu_type,priority,weight\n0,2,60,nlp,v100,\N{MINUS SIGN}1,2.5\n0,2,60,vision,,,"
    instance = read(text, cluster).instance
    assert [(job.tenant, job.priority, job.weight) for job in instance.jobs] == [("NLP", -1, 2.5), ("vision", 0, 1)]
    assert [[plan.workers[0].gpu_type for plan in instance.plans_of(job)] for job in instance.jobs] == [
        ["V100"],
        ["A100", "V100"],
    ]
    assert instance.tenants == (Tenant("NLP", quota=8), Tenant("vision"))


@pytest.mark.parametrize(
    ("gpus", "workers"), [(0.5, [(1, 0.5)]), (8, [(1, 8)]), (12, [(1, 8), (1, 4)]), (26, [(2, 8), (2, 4), (1, 2)])]
)
def test_large_jobs_take_whole_nodes(read, gpus, workers):
    nodes = [Node("big", {"gpu": 8}, count=2), Node("small", {"gpu": 4}, count=3)]
    ((plan,),) = read(f"submit,gpus,duration\n0,{gpus},60", nodes).instance.profiles.values()
    assert [(group.count, group.resources["gpu"]) for group in plan.workers] == workers


def test_no_job_is_lost_to_its_name_and_those_left_out_are_counted(read, caplog):
    trace = read("name,submit,gpus,duration\nsum,0,1,60\na,0,1,60\na,0,1,60\na (2),0,1,60\ncpu,0,0,60\nSum,0,4,300")
    assert [job.name for job in trace.instance.jobs] == ["sum", "a", "a (3)", "a (2)"]
    assert trace.name == "log (1 of 5 jobs left out)"
    assert "needs no GPU (first: line 6)" in caplog.text
    assert "totals: 1 (first: line 7)" in caplog.text


@pytest.mark.parametrize("more", [1, 20_000])
def test_a_quote_that_is_never_closed_swallows_no_rows(read, more):
    with pytest.raises(InstanceError, match=r"line 3: not valid CSV: .*quote.* never closed"):
        read('submit,gpus,duration,notes\n0,1,60,\n0,1,60,"slow\n' + "5,1,60,\n" * more)
    assert len(read('submit;gpus;duration;notes\n0;1;60;a,"b\n0;1;60;"two\nlines"').instance.jobs) == 2


def test_what_looks_like_one_tenant_is_one(read):
    names = ["caf\u00e9", "Cafe\u0301", "\uff43af\u00e9.", "t1.0", "t10"]
    trace = read("submit,gpus,duration,tenant\n" + "".join(f"0,1,60,{name}\n" for name in names))
    assert [job.tenant for job in trace.instance.jobs] == [names[0]] * 3 + names[3:]


def test_an_instance_is_a_trace(read):
    text = "nodes: [{name: n, resources: {gpu: 2}}]\njobs: [{name: a, workers: [{resources: {gpu: 2}}]%s}]"
    trace = read(text % ", remaining_work: 70", None, "round.yaml")
    assert (essentials(trace), len(trace.instance.nodes)) == ([("a", 0, 2, 70)], 1)
    assert len(read(text % ", remaining_work: 70", 24, "round.yaml").instance.nodes) == 3
    with pytest.raises(InstanceError, match=r"round.yaml: jobs\[0\] \('a'\).remaining_work"):
        read(text % "", None, "round.yaml")


def test_the_example():
    assert essentials(read_trace(ROOT / "instances/one-day.csv", 24))[6] == ("segment-large", 6900, 16, 93_600)
