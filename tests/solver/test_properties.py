"""What holds for every instance, checked against brute force and the Pyomo oracle."""

import copy
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formulations.exact_model import optimum
from rubick_opt import solve

from support import (
    VALUES,
    applied,
    brute_force,
    fits_together,
    home_of,
    instances,
    placement_of,
    rank_of,
    seats_for,
    with_coverage,
)

objectives = st.sampled_from(sorted(VALUES))
any_gap = st.sampled_from([None, 0.5, 1.0])
fewer = settings(max_examples=settings().max_examples // 4)


def assert_brackets(instance, objective, best, gap):
    decision = solve(instance, objective, gap=gap)
    placement = placement_of(instance, decision)
    ours = rank_of(with_coverage(instance), placement, VALUES[objective])
    assert fits_together(instance, placement)
    assert ours[:-1] == pytest.approx(best[:-1], abs=1e-5)
    assert ours[-1] == pytest.approx(decision.objective, abs=1e-8)
    assert decision.objective - 1e-5 <= best[-1] <= decision.bound + 1e-5
    assert decision.gap <= (0.01 if gap is None else gap) + 1e-8
    assert (decision.status == "optimal") == (decision.gap <= 1e-4)


@given(instances(), objectives, st.sampled_from([None, 0.0, 0.5]))
def test_bound_and_objective_bracket_the_brute_force_optimum(instance, objective, gap):
    assert_brackets(instance, objective, brute_force(with_coverage(instance), VALUES[objective]), gap)


@fewer
@given(instances(most_nodes=5, most_jobs=8), objectives, st.sampled_from([None, 1e-6]))
def test_bound_and_objective_bracket_the_oracle(instance, objective, gap):
    assert_brackets(instance, objective, optimum(with_coverage(instance), VALUES[objective]), gap)


@fewer
@given(instances().map(with_coverage))
def test_the_oracle_agrees_with_brute_force(instance):
    assert optimum(instance) == pytest.approx(brute_force(instance, VALUES["throughput"]), abs=1e-5)


@given(instances(most_nodes=5, most_jobs=8), objectives, st.integers(0, 99))
def test_input_order_does_not_change_the_optimum(instance, objective, seed):
    shuffled, rng = copy.deepcopy(instance), random.Random(seed)
    for items in (shuffled["nodes"], shuffled["jobs"], *(job["plans"] for job in shuffled["jobs"])):
        rng.shuffle(items)
    assert solve(shuffled, objective, gap=0).objective == pytest.approx(solve(instance, objective, gap=0).objective)


@given(instances(most_nodes=5, most_jobs=12), objectives, any_gap, st.sampled_from([0, 10]))
def test_every_decision_is_locally_sensible(instance, objective, gap, time_limit):
    decision = solve(instance, objective, gap=gap, time_limit=time_limit)
    instance = with_coverage(instance)
    placement, value = placement_of(instance, decision), VALUES[objective]
    ours = rank_of(instance, placement, value)
    homes = {job["name"]: home for job in instance["jobs"] if (home := home_of(instance, job))}
    assert not fits_together(instance, homes) or ours >= rank_of(instance, homes, value)
    for name, home in homes.items():
        back = placement | {name: home}
        assert (
            (name in placement and placement[name].kept)
            or not fits_together(instance, back)
            or rank_of(instance, back, value) < ours
        )
    causes = {entry.job: entry.cause for entry in decision.waiting}
    for job in instance["jobs"]:
        if job["name"] in causes:
            seats = seats_for(instance, job)
            assert not any(fits_together(instance, placement | {job["name"]: seat}) for seat in seats)
            if not (
                instance.get("reservations")
                or job.get("held")
                or any("cordoned" in n or "used" in n for n in instance["nodes"])
            ):
                assert (causes[job["name"]] == "never_fits") == (not seats)


@given(instances(most_nodes=8, most_jobs=16), objectives, any_gap)
def test_solving_again_never_undoes_a_decision_for_no_gain(instance, objective, gap):
    first = solve(instance, objective, gap=gap)
    later = applied(instance, first)
    second = solve(later, objective, gap=gap)
    later = with_coverage(later)
    unchanged = {name: seat._replace(kept=True) for name, seat in placement_of(later, first).items()}
    before, after = (rank_of(later, each, VALUES[objective]) for each in (unchanged, placement_of(later, second)))
    assert after > before or unchanged == placement_of(later, second)


@given(
    instances(most_nodes=8, most_jobs=16),
    st.sampled_from(["weight", "throughput", "cpu"]),
    st.sampled_from([1e-9, 1e9]),
    objectives,
)
def test_units_change_nothing(instance, what, factor, objective):
    def scaled(value, key=None):
        if isinstance(value, dict):
            return {key: scaled(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [scaled(item) for item in value]
        same_unit = ("min_throughput", "remaining_work", "done_work") if what == "throughput" else ()
        return value * factor if key in (what, *same_unit) else value

    plain, rescaled = solve(instance, objective), solve(scaled(instance), objective)
    assert [(a.job, a.plan, a.nodes) for a in rescaled.assignments] == [
        (a.job, a.plan, a.nodes) for a in plain.assignments
    ]
    assert rescaled.objective == pytest.approx(plain.objective * (factor if what == "weight" else 1), rel=1e-9, abs=0)
    assert rescaled.gap == pytest.approx(plain.gap, abs=1e-8)
