"""Small files in the papers' formats, with made-up figures."""

import json
import os
import pickle
from pathlib import Path

import pytest

from rubick_opt import InstanceError
from rubick_opt.simulation import read_trace


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def shapes(plans):
    return {
        plan.name: (plan.throughput, [(each.count, each.resources["gpu"], each.gpu_type) for each in plan.workers])
        for plan in plans
    }


def rubick_files(is_sla):
    return {
        "workloads/w.csv": "name,submission_time,duration,application,num_gpus,exec_plan,steps,is_sla\n"
        f"late,50,1,m,7,zero-dp,10,0\nearly,20,1,m,4,gc,99,{is_sla}\n",
        "traces/m/placements.csv": "exec_plan,placement,iter_time\n"
        "ga,4,0.25\ngc,22,0.4\ngc,4,0.5\ngc,4,9\nga,233,0.125\nga,7,0\n",
    }


def test_rubick(tmp_path):
    trace = read_trace(saved(tmp_path, rubick_files(0)))
    instance = trace.instance
    assert [node.name for node in instance.nodes] == [f"n{i}" for i in range(8)]
    assert shapes(instance.profiles["m"]) == {
        "ga@4": (4, [(1, 4, "A800")]),
        "gc@22": (2.5, [(2, 2, "A800")]),
        "gc@4": (2, [(1, 4, "A800")]),
        "ga@233": (8, [(1, 2, "A800"), (2, 3, "A800")]),
    }
    assert all(plan.distinct_nodes for plan in instance.profiles["m"])
    assert [(job.name, job.requested_plan, job.remaining_work, job.restart_seconds) for job in instance.jobs] == [
        ("early", "gc@4", 100, 260),
        ("late", "ga@233", 11, 260),
    ]
    assert (trace.submit_seconds, instance.tenants) == ((20, 50), ())


def test_rubick_guarantees_on_another_cluster(tmp_path):
    instance = read_trace(saved(tmp_path, rubick_files(1)), 24).instance
    quotas = {tenant.name: tenant.quota for tenant in instance.tenants}
    assert [(instance.guarantee_of(job), quotas[job.tenant]) for job in instance.jobs] == [(2, 24), (0, None)]
    assert instance.profiles["m"][0].workers[0].gpu_type is None


GAVEL_SPEEDS = {"v100": 8, "v100_unconsolidated": 5, "k80": 0, "k80_unconsolidated": 1}
GAVEL_TABLE = json.dumps({gpu: {"('LM (batch size 5)', 2)": {"null": speed}} for gpu, speed in GAVEL_SPEEDS.items()})


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("traces/t.csv", "job_type,total_steps,arrival_s,gpus\n", "LM (batch size 5),400,7.500,{}\n"),
        ("traces/msr/seed=0/t.trace", "", "LM (batch size 5)\tcd %s && run, a\t--steps\t1\t400\t7.500\t{}\n"),
        ("traces/t.trace", "", "LM (batch size 5)\trun\tfolder\t--steps\t1\t400\t{}\t1\t-1.000000\t7.500\n"),
    ],
)
def test_gavel(tmp_path, caplog, name, header, row):
    path = saved(tmp_path, {name: header + row.format(16) + row.format(2), "simulation_throughputs.json": GAVEL_TABLE})
    trace = read_trace(path)
    (job,) = trace.instance.jobs
    assert (job.name, job.remaining_work, job.requested_plan, trace.submit_seconds) == ("job-1", 400, "V100", (7.5,))
    assert shapes(trace.instance.plans_of(job)) == {
        "V100": (8, [(1, 2, "V100")]),
        "V100-unconsolidated": (5, [(2, 1, "V100")]),
        "K80-unconsolidated": (1, [(2, 1, "K80")]),
    }
    assert trace.name == "t (1 of 2 jobs left out)"
    assert "no measured speed" in caplog.text
    on_k80s = read_trace(path, {"k80": 8}).instance
    assert shapes(on_k80s.plans_of(on_k80s.jobs[0])) == {"K80-unconsolidated": (1, [(2, 1, "k80")])}
    with pytest.raises(InstanceError, match="none of the GPU types that were measured"):
        read_trace(path, 8)


CRIUS_TRACE = (
    "job_id,submission_time,num_iteration,model_name,deadline,batch_size,num_gpu,gpu_type\n"
    "b,1030,7,wide_resnet__1B,1500,256,8,a40\na,1000,5,wide_resnet__1B,1100,256,2,a100\nc,1040,5,moe__27B,2000,256,2,a10\n"
)
CRIUS_CELLS = [("a100", 1, 2, 4.0), ("a100", 2, 4, 1.0), ("a40", 2, 2, 8.0), ("a40", 4, 2, -1.0), ("a10", 1, 1, 301.0)]
CRIUS_TABLES = {
    "traces/best_plan_iteration_time.csv": "model,size,global_batch,gpu_type,nodes,gpus_per_node,iteration_s\n"
    + "".join("wide_resnet,1B,256,{},{},{},{}\n".format(*cell) for cell in CRIUS_CELLS),
    "database/prof_database.pkl": pickle.dumps(
        {"optimal": {"wide_resnet_1B_256": {f"{n}_{gpu}_{n}_n_{each}_d": s for gpu, n, each, s in CRIUS_CELLS}}}
    ),
}


@pytest.mark.parametrize("table", CRIUS_TABLES)
def test_crius(tmp_path, table):
    path = saved(tmp_path, {"traces/t.csv": CRIUS_TRACE, table: CRIUS_TABLES[table]})
    trace = read_trace(path)
    assert shapes(trace.instance.profiles["wide_resnet_1B_256"]) == {
        "A100-1x2": (0.25, [(1, 2, "A100")]),
        "A100-2x4": (1, [(2, 4, "A100")]),
        "A40-2x2": (0.125, [(2, 2, "A40")]),
    }
    assert [
        (job.name, job.requested_plan, job.remaining_work, job.deadline_seconds) for job in trace.instance.jobs
    ] == [
        ("a", "A100-1x2", 5, None),
        ("b", "A40-2x2", 7, None),
    ]
    assert (trace.submit_seconds, trace.name) == ((0, 30), "t (1 of 3 jobs left out)")
    assert [job.deadline_seconds for job in read_trace(path, deadlines=True).instance.jobs] == [100, 470]


def test_crius_reads_only_plain_data(tmp_path):
    path = saved(tmp_path, {"t.csv": CRIUS_TRACE})
    with pytest.raises(InstanceError, match=r"found no speeds for it: put .*prof_database\.pkl"):
        read_trace(path)
    saved(tmp_path, {"database/prof_database.pkl": pickle.dumps({"optimal": range(3)})})
    with pytest.raises(InstanceError, match=r"refers to builtins\.range"):
        read_trace(path)


@pytest.mark.skipif("RUBICK_OPT_DATA" not in os.environ, reason="needs the papers' public traces")
@pytest.mark.parametrize(
    ("file", "jobs", "guaranteed", "gpus"),
    [
        ("rubick/workloads/workload-mt.csv", 406, 194, 64),
        ("gavel/traces/philly_2869ce.csv", 533 - 179, 0, 108),
        ("crius/trace_testbed.csv", 244, 0, 1280),
    ],
)
def test_public_traces(file, jobs, guaranteed, gpus):
    instance = read_trace(Path(os.environ["RUBICK_OPT_DATA"], file)).instance
    assert (len(instance.jobs), sum(job.guaranteed for job in instance.jobs)) == (jobs, guaranteed)
    assert sum(node.resources["gpu"] for node in instance.nodes) == gpus
