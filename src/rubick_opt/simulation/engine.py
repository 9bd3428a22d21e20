"""The event loop: it plays the cluster's part for a Scheduler."""

import heapq
import math
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from rubick_opt.objectives.catalogue import ObjectiveLike, find_objective
from rubick_opt.plugins import name_of
from rubick_opt.policies.catalogue import PolicyLike
from rubick_opt.policies.inputs import check_workload
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance, Plan
from rubick_opt.problem.pricing import hourly_cost
from rubick_opt.scheduling.scheduler import Scheduler
from rubick_opt.simulation.clusters import total_gpus
from rubick_opt.simulation.lives import Life
from rubick_opt.simulation.metrics import results_of, summarise
from rubick_opt.simulation.placements import Pace
from rubick_opt.simulation.results import Result, Settings
from rubick_opt.simulation.speeds import Speeds, as_believed
from rubick_opt.simulation.trace import Trace

_FUTILE_ROUNDS = 200  # in a row, with no arrival to come and no progress, before the jobs left count as unfinished

Observer = Callable[[float, Instance, Decision], object]


def simulate(
    trace: Trace,
    objective: ObjectiveLike = "jct",
    *,
    policy: PolicyLike | None = None,
    on_decision: Observer | None = None,
    **rules: Any,
) -> Result:
    """Run a trace to its end under the optimiser, or under a policy. Every decision is verified.

    `rules` are the other fields of Settings. `on_decision` gets the time, instance and decision of each round.
    """
    goal = find_objective(objective)
    settings = Settings(policy=None if policy is None else name_of(policy), objective=goal.name, **rules)
    check_workload(settings.policy, trace.instance)
    run = _Run(trace, settings, goal, policy, on_decision)
    run.play()
    lives = list(run.lives.values())
    gpus = total_gpus(trace.instance)
    jobs = results_of(trace.instance, lives, gpus, run.now)
    stints = tuple(sorted((each for life in lives for each in life.stints), key=lambda each: each.start_seconds))
    summary = summarise(jobs, gpus, run.now, run.decision_seconds)
    return Result(trace.name, gpus, settings, version("rubick-opt"), summary, jobs, stints)


class _Run:
    def __init__(
        self,
        trace: Trace,
        settings: Settings,
        goal: ObjectiveLike,
        policy: PolicyLike | None,
        observer: Observer | None,
    ) -> None:
        truth = trace.instance
        if settings.restart_seconds is not None:
            truth = truth.replace(jobs=[replace(job, restart_seconds=settings.restart_seconds) for job in truth.jobs])
        believed = as_believed(truth, settings)
        self.settings, self.observer, self.truth, self.speeds = settings, observer, truth, Speeds(truth, settings)
        self.now, self.decision_seconds = 0.0, list[float]()
        self.lives = {job.name: Life(job, at) for job, at in zip(truth.jobs, trace.submit_seconds)}
        self.arrivals = sorted(zip(trace.submit_seconds, believed.jobs), key=lambda each: each[0])[::-1]
        self.finishes: list[tuple[float, str]] = []
        self.running: dict[str, Life] = {}
        self.promised: dict[str, Life] = {}
        self.nodes = {node.name: node for node in truth.nodes}
        standing = [each for each in truth.reservations if each.job is None]
        self.scheduler = Scheduler(
            believed.replace(jobs=(), reservations=standing),
            goal,
            policy=policy,
            clock=lambda: self.now,
            seed=settings.seed,
            learning=settings.learning,
            review_seconds=settings.review_seconds,
        )

    def play(self) -> None:
        futile, last_round = 0, -math.inf
        while futile < _FUTILE_ROUNDS and (at := self._next_round(last_round)) < math.inf:
            last_round, is_working = at, any(life.ready_seconds <= at for life in self.running.values())
            self._advance(at)
            started = self._decide()
            futile = 0 if self.arrivals or is_working else futile + (started or not self.running)
        for life in list(self.running.values()):
            self._stop(life)

    def _next_round(self, last_round: float) -> float:
        """Time moves on even if a policy always wants another turn at once."""
        step, due = self.settings.round_seconds, self.scheduler.due_seconds
        due = math.inf if due is None else max(due, last_round + (step or 1))
        soonest = min(self._next_arrival(), self._next_finish(), due)
        return max(math.ceil(soonest / step - 1e-9), 1) * step if step and soonest < math.inf else soonest

    def _next_arrival(self) -> float:
        return self.arrivals[-1][0] if self.arrivals else math.inf

    def _next_finish(self) -> float:
        finishes = self.finishes
        while finishes and self.lives[finishes[0][1]].due_seconds != finishes[0][0]:
            heapq.heappop(finishes)
        return finishes[0][0] if finishes else math.inf

    def _advance(self, until: float) -> None:
        while (at := min(arrival := self._next_arrival(), self._next_finish())) <= until + 1e-6:  # rounding noise
            self.now = at
            if at == arrival:
                job = self.arrivals.pop()[1]
                told = job.remaining_work if self.settings.informed else None
                self.scheduler.submit(replace(job, remaining_work=told, running=None))
                if self.truth.guarantee_of(self.lives[job.name].job):
                    self.promised[job.name] = self.lives[job.name]
            else:
                life = self.lives[heapq.heappop(self.finishes)[1]]
                self._report(life)
                self._stop(life)
                life.finish_seconds = at
                self.promised.pop(life.job.name, None)
                self.scheduler.finish(life.job.name)
        self.now = max(self.now, until)

    def _decide(self) -> bool:
        """Returns whether any job was started."""
        scheduler, started = self.scheduler, False
        for life in self.running.values():
            self._report(life)
        instance, before = self.observer and scheduler.instance(), scheduler.last_decision
        began = time.perf_counter()
        steps = scheduler.decide()
        if (
            (decision := scheduler.last_decision)
            and decision is not before
            and (decision.assignments or decision.waiting)
        ):
            self.decision_seconds.append(time.perf_counter() - began)
            if self.observer and instance:
                self.observer(self.now, instance, decision)
        while steps:
            for step in steps:
                life = self.lives[step.job]
                if step.action == "stop":
                    self._stop(life)
                else:
                    self._start(life, step.plan, step.nodes)
                    started = True
                scheduler.confirm(step.id)
            steps = scheduler.decide() if any([step.action == "stop" for step in steps]) else []
        for life in self.promised.values():
            life.guarantee_kept &= life.plan is not None and life.plan.throughput >= self.truth.guarantee_of(life.job)
        return started

    def _report(self, life: Life) -> None:
        """Only where the scheduler's own extrapolation would be wrong."""
        if life.is_misjudged and self.now > life.ready_seconds:
            life.work_until(self.now)
            self.scheduler.report(life.job.name, done_work=life.done_work, throughput=life.pace.throughput)
            life.is_misjudged = False

    def _start(self, life: Life, believed: Plan, nodes: tuple[str, ...]) -> None:
        plan = next(each for each in self.truth.plans_of(life.job) if each.name == believed.name)
        prices = [hourly_cost(self.nodes[name], each) for name, each in zip(nodes, plan.each_worker)]
        life.start(plan, nodes, self.now, sum(prices))
        life.pace = Pace(believed.throughput, 0.0)
        self.running[life.job.name] = life
        self._set_paces(self.speeds.start(life.job, plan, nodes))

    def _stop(self, life: Life) -> None:
        life.stop(self.now)
        del self.running[life.job.name]
        self._set_paces(self.speeds.stop(life.job))

    def _set_paces(self, paces: dict[str, Pace]) -> None:
        for name, pace in paces.items():
            life = self.lives[name]
            life.set_pace(pace, self.now)
            heapq.heappush(self.finishes, (life.due_seconds, name))
