"""Reservations keep room in the instance's `limits`, so that a stream of small jobs cannot starve a large one."""

import pytest
from msgspec.structs import replace

from rubick_opt import InstanceError, InvalidDecisionError, Scheduler, load, solve, verify

NODES = [{"name": f"n{i}", "rack": f"r{i // 4}", "resources": {"gpu": 8}} for i in range(20)]
SEATS = {"name": "licences", "resource": "seat", "at_most": 8}
POWER = {"name": "power", "resource": "watts", "per": "rack", "at_most": 8000}


def small(name, on=None, seconds=3600, **resources):
    running = {"running": {"plan": "default", "nodes": [on], "elapsed_seconds": 100}} if on else {}
    return {"name": name, "workers": [{"resources": {"gpu": 1, **resources}}], "time_limit_seconds": seconds, **running}


def gang(count=8, **resources):
    return {"name": "gang", "workers": [{"count": count, "resources": {"gpu": 8, **resources}}]}


def overdue(count=8, **resources):
    return gang(count, **resources) | {"age_seconds": 3e5}


def started(decision):
    return {entry.job for entry in decision.assignments if entry.action == "start"}


def short_of_seats(*waiting, seconds=3600):
    held = [small(f"s{i}", f"n{i}", seconds, seat=1) for i in range(7)]
    return load({"nodes": NODES, "limits": [SEATS], "jobs": [*held, overdue(seat=1), *waiting]})


@pytest.mark.parametrize(
    ("limit", "each", "minutes"),
    [
        (SEATS, {"seat": 1}, 60),
        (POWER, {"watts": 4000}, 40),
        (POWER | {"per": "cluster", "at_most": 32_000}, {"watts": 4000}, 60),
    ],
)
def test_a_gang_behind_a_stream_starts_by_the_time_that_the_first_jobs_have_ended(limit, each, minutes):
    now, ends = 0.0, {}
    scheduler = Scheduler({"nodes": NODES, "limits": [limit], "max_wait_seconds": 7200}, clock=lambda: now)
    for tick in range(20):
        now = tick * 600.0
        for name in [name for name, end in ends.items() if end <= now]:
            scheduler.finish(name)
            del ends[name]
        scheduler.submit(small(f"s{tick}", **each))
        if tick == 6:
            scheduler.submit(gang(**each))
        while steps := scheduler.decide():
            for step in steps:
                assert step.action == "start"
                scheduler.confirm(step.id)
                ends[step.job] = now + 3500
        if "gang" in ends:
            break
    assert (tick - 6) * 10 == minutes


def test_a_freed_seat_is_kept_for_the_gang():
    decision = solve(short_of_seats(small("long", seat=1), small("seatless")), "jct")
    assert started(decision) == {"seatless"}
    kept = [(each.job, each.limits, each.starts_in_seconds) for each in decision.reservations if each.limits]
    assert kept == [("gang", {"licences": 8}, 3500)]
    waiting = {entry.job: entry for entry in decision.waiting}
    assert waiting["gang"].expected_start_seconds == 3500
    assert waiting["long"].reason.endswith("but the rest of the limit 'licences' is reserved for 'gang'.")
    assert {price.limit for price in decision.prices} <= {None, "licences"}


def test_a_job_that_ends_in_time_takes_the_seat():
    decision = solve(short_of_seats(small("long", seat=1), small("short", seconds=600, seat=1)), "jct")
    assert started(decision) == {"short"}


def test_the_seats_are_kept_also_if_nobody_says_when_it_ends():
    assert not started(solve(short_of_seats(small("new", seat=1), seconds=None), "jct"))


def test_the_seats_that_the_gang_will_not_need_stay_open():
    jobs = [small("holder", "n0", seat=6), overdue(2, seat=3), *[small(f"new{i}", seat=0.75) for i in range(3)]]
    jobs.append(small("stays", "n0", 9000, seat=0.5))
    decision = solve(load({"nodes": NODES, "limits": [SEATS | {"at_most": 9}], "jobs": jobs}), "jct")
    assert len(started(decision)) == 3
    jobs[1] = overdue(2, seat=3.5)
    decision = solve(load({"nodes": NODES, "limits": [SEATS | {"at_most": 9}], "jobs": jobs}), "jct")
    assert len(started(decision)) == 2


def test_in_a_reserved_rack_only_the_jobs_that_would_delay_the_gang_wait():
    jobs = [small("holder", "n0", watts=4000), overdue(2, watts=3500), small("long", watts=2000)]
    jobs += [small("fits", watts=1000), small("short", seconds=600, watts=1000), small("unmetered")]
    decision = solve(load({"nodes": NODES[:4], "limits": [POWER], "jobs": jobs}), "jct")
    assert started(decision) == {"fits", "short", "unmetered"}
    assert {entry.job: entry.expected_start_seconds for entry in decision.waiting}["gang"] == 3500


def test_other_racks_stay_open():
    jobs = [small("holder", "n0", watts=4000), small("other", "n4", 9000, watts=5000), overdue(2, watts=4000)]
    instance = load({"nodes": NODES[:8], "limits": [POWER], "jobs": [*jobs, small("long", watts=3000)]})
    (start,) = [entry for entry in solve(instance, "jct").assignments if entry.action == "start"]
    assert start.job == "long" and start.nodes[0] in ("n4", "n5", "n6", "n7")


def test_the_verifier_rejects_a_start_in_the_room_that_is_kept():
    instance = short_of_seats(small("long", seat=1))
    unreserved = solve(instance.replace(max_reservations=0), "jct")
    kept = tuple(each for each in solve(instance, "jct").reservations if each.limits)
    assert started(unreserved) == {"long"}
    with pytest.raises(InvalidDecisionError, match=r"licences, less the reservation .* holds 1 seat, above 0"):
        verify(instance, replace(unreserved, reservations=kept))


def test_a_stated_reservation_keeps_room_and_stops_no_running_job():
    jobs = [small("runs", "n0", seat=3), gang(seat=1) | {"held": True}, small("new", seat=1)]
    reservation = {"name": "r", "nodes": [], "job": "gang", "limits": {"licences": 8}}
    decision = solve(load({"nodes": NODES, "limits": [SEATS], "jobs": jobs, "reservations": [reservation]}), "jct")
    assert [(entry.job, entry.action) for entry in decision.assignments] == [("runs", "keep")]


@pytest.mark.parametrize(
    ("fields", "fault"),
    [({"limits": {"licences": 1}}, "name the job"), ({"job": "gang", "limits": {"power": 1}}, "cluster-wide limits")],
)
def test_a_reservation_names_a_job_and_cluster_wide_limits(fields, fault):
    cluster, reservation = {"nodes": NODES, "limits": [SEATS, POWER]}, {"name": "r", "nodes": [], **fields}
    with pytest.raises(InstanceError, match=fault):
        load(cluster | {"jobs": [gang()], "reservations": [reservation]})
    scheduler = Scheduler(cluster)
    scheduler.submit(gang())
    with pytest.raises(InstanceError, match=fault):
        scheduler.reserve(reservation)


def test_a_schedulers_reservation_outlives_its_limit():
    scheduler = Scheduler({"nodes": NODES, "limits": [{"name": "one", "at_most": 1}]})
    scheduler.submit(gang() | {"held": True})
    scheduler.submit(small("new"))
    scheduler.reserve({"name": "r", "nodes": [], "job": "gang", "limits": {"one": 1}})
    assert not scheduler.decide()
    scheduler.remove_limit("one")
    assert [step.job for step in scheduler.decide()] == ["new"]
