"""One round under a policy."""

import math
from typing import Any, NamedTuple

import msgspec

from rubick_opt.objectives.catalogue import Appraisal, Objective
from rubick_opt.policies.placer import Placer
from rubick_opt.policies.turn import Policy, Turn
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.drafting import conclude
from rubick_opt.problem.instance import Instance
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.decoding import list_assignments, list_waiting
from rubick_opt.solver.obstacles import Obstacles
from rubick_opt.solver.problem import compile_problem


class Played(NamedTuple):
    decision: Decision
    state: dict[str, Any]
    wake_in_seconds: float | None


def play(
    instance: Instance, policy: Policy, objective: Objective, state: dict[str, Any], now_seconds: float, seed: int
) -> Played:
    """The instance must have a job. `state` is left as it was, and `objective` only scores the decision."""
    appraisal = objective.appraise(instance)
    offers, values = appraisal.offers, appraisal.values
    problem = compile_problem(Appraisal(offers, values))
    turn = Turn(instance, Placer(offers, problem), _copied(state), now_seconds, seed)
    wake_in_seconds = policy(turn)
    if not (wake_in_seconds is None or (isinstance(wake_in_seconds, int | float) and wake_in_seconds >= 0)):
        raise ValueError(
            f"policy: it places jobs with turn.placer, and returns nothing or the seconds until its next turn, "
            f"not {wake_in_seconds!r:.60}"
        )
    solution = turn.placer.solution()
    offer = problem.offer[solution.choice]
    decision = conclude(
        instance,
        list_assignments(offers, problem, solution),
        list_waiting(Obstacles(offers, problem, solution), Clock(math.inf)),
        objective_name=objective.name,
        objective=math.fsum(values[offer[offer >= 0]].tolist()),
    )
    return Played(decision, _copied(turn.state), wake_in_seconds)


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    """By way of JSON, so that a policy behaves the same after its state was saved and restored."""
    try:
        return msgspec.json.decode(msgspec.json.encode(state))
    except TypeError as error:
        raise ValueError(f"policy: its state must be JSON data: {error}") from None
