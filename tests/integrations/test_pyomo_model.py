import highspy
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from limits_support import RACKS, gang

from formulations.exact_model import optimum
from rubick_opt import InvalidDecisionError, from_pyomo, load, solve, to_pyomo, write_model

from support import (
    ROOT,
    VALUES,
    actions,
    add_limits,
    brute_force,
    for_oracles,
    instances,
    job,
    node,
    placement_of,
    random_instance,
    rank_of,
    solved,
)


def decided(model):
    pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 0})
    return from_pyomo(model)


@settings(max_examples=settings().max_examples // 2)
@given(instances(), st.sampled_from(sorted(VALUES)))
def test_the_model_has_the_brute_force_optimum(instance, objective):
    decision = decided(to_pyomo(instance, objective))
    instance, _ = for_oracles(instance, objective, solved(instance, objective))
    best = brute_force(instance, VALUES[objective])
    assert rank_of(instance, placement_of(instance, decision), VALUES[objective]) == pytest.approx(best, abs=1e-5)
    assert (decision.objective, decision.bound) == (pytest.approx(best[-1], abs=1e-5), None)


@settings(max_examples=settings().max_examples // 2)
@given(st.randoms(use_true_random=True))
def test_both_models_have_the_brute_force_optimum_under_limits_and_segments(rng):
    """With no level before the objective, and nothing to keep, the solver has no part in the model."""
    instance = add_limits(rng, random_instance(rng))
    for each in instance["jobs"]:
        each.pop("running", None)
        each.pop("min_throughput", None)
    best = brute_force(instance, VALUES["throughput"])[-1]
    assert decided(to_pyomo(instance, "throughput")).objective == pytest.approx(best, abs=1e-5)
    assert optimum(instance)[-1] == pytest.approx(best, abs=1e-5)


def test_segments_are_decoded_whole_whatever_the_order_of_the_nodes():
    entry = gang()
    entry["plans"][0]["distinct_nodes"] = True
    (placed,) = decided(to_pyomo({"nodes": RACKS[::2] + RACKS[1::2], "jobs": [entry]})).assignments
    assert placed.nodes == ("a1", "a2", "b1", "b2")


def test_a_constraint_of_ones_own_holds():
    jobs = [job("a", 2, ["n"], weight=2, restart_seconds=0), job("b", 2, ["n"], restart_seconds=0), job("c", 2)]
    model = to_pyomo({"nodes": [node("n")], "jobs": jobs}, "throughput")
    model.apart = pyo.Constraint(expr=model.workers_on["a", "n"] + model.workers_on["b", "n"] <= 1)
    assert actions(decided(model.clone())) == {"a": "keep", "b": "preempt", "c": "start"}


def test_an_unsolved_model_is_refused():
    with pytest.raises(InvalidDecisionError, match="solve it first"):
        from_pyomo(to_pyomo({"nodes": [node("n")], "jobs": [job("a", 1)]}))


def test_the_solution_of_a_relaxation_is_refused():
    model = to_pyomo({"nodes": [node("n")], "jobs": [job("a", 6, weight=2), job("b", 6)]}, "throughput")
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(model)
    with pytest.raises(InvalidDecisionError, match=r"^start\[b,p\] is 0\.333.*not a whole number.*relaxation"):
        decided(model)


@pytest.mark.parametrize("name", ["start", "keep", "workers", "within", "on_device", "mine"])
def test_each_integer_variable_must_be_whole_within_a_solvers_tolerance(name):
    model = to_pyomo({"nodes": [node("n", 2)], "jobs": [job("a", 0.5, ["n"]), job("b", 0.5)]}, "throughput")
    model.mine, model.slack = pyo.Var([0], domain=pyo.Binary, initialize=0), pyo.Var(initialize=0.5)
    decision, variable = decided(model), next(iter(model.component(name).values()))
    variable.set_value(variable.value + 1e-6, skip_validation=True)
    assert from_pyomo(model) == decision
    for value in (0.4, float("nan")):
        variable.set_value(value, skip_validation=True)
        with pytest.raises(InvalidDecisionError, match=rf"^{name}\[.*\] is {value}, not a whole number"):
            from_pyomo(model)


@pytest.mark.parametrize("ending", ["mps", "lp"])
def test_written_models_have_the_same_optimum_whatever_the_names(tmp_path, ending):
    instance = load(ROOT / "instances/busy-cluster.yaml")
    names = ["a-b", "a_b", "a b\nEND", "模型", "x" * 400, "1e5", "*"]
    instance = instance.replace(jobs=[each.replace(name=name) for each, name in zip(instance.jobs, names)])
    write_model(instance, tmp_path / f"model.{ending}")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / f"model.{ending}"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(solve(instance, gap=0).objective, rel=1e-4)
