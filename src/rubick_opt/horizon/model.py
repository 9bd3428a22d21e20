"""The horizon as arrays.

A *way* is one option of one job. A *timetable* gives a job's way in each slot, or OFF.
"""

import numpy as np

from rubick_opt.arrays import Floats, Ints, ranges
from rubick_opt.horizon.terms import ROUNDING, Terms
from rubick_opt.objectives.catalogue import Appraisal
from rubick_opt.objectives.offers import list_offers
from rubick_opt.solver.placement.demand import Demand
from rubick_opt.solver.placement.devices import new_packing
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.presolve.problem import compile_problem
from rubick_opt.solver.relaxation.pooled_rows import pool_supply

OFF = -1
_SCALE = 1e3  # what all jobs would earn if each had the cluster to itself


class Model:
    def __init__(self, terms: Terms) -> None:
        self.offers = offers = list_offers(terms.instance)
        self.problem = problem = compile_problem(Appraisal(offers, offers.throughput))
        self.jobs, self.slots = terms.utility.shape
        self.first_slot = np.array(terms.first_slot)
        self._demand = Demand(problem, problem.idle)

        lengths = np.diff(problem.start)[problem.job_class] - 1
        self.start = np.r_[0, lengths.cumsum()]  # per job, and one past the end: where its ways begin
        self.job, self.option = np.arange(self.jobs).repeat(lengths), ranges(problem.idle + 1, lengths)
        self.layout = problem.layout[self.option]
        speeds = offers.throughput[problem.offer[self.option]]
        self.progress = np.array(list(map(terms.progress, self.job.tolist(), speeds.tolist())))
        self.fastest = np.zeros(self.jobs)
        np.maximum.at(self.fastest, self.job, self.progress)

        # No job earns anything before the slot in which it would finish alone.
        alone = (np.arange(self.slots) + 1 - self.first_slot[:, None]) * self.fastest[:, None]
        utility = np.where(alone >= 1 - ROUNDING, terms.utility, 0)
        self.unit = float(utility.max(axis=1).sum()) / _SCALE or 1.0
        self.utility: Floats = utility / self.unit

        supply, packing = pool_supply(problem), self.new_packing()
        pooled = np.zeros((len(problem.layouts.all), len(supply.capacity)))
        pooled[supply.layout, supply.row] = supply.coefficient
        self.bills = np.zeros((len(self.job), len(problem.constraints.limit)))  # way by tenants' limit
        for way, (job, layout) in enumerate(zip(self.job.tolist(), self.layout.tolist())):
            for account, gpus in packing.row_usage(job, layout):
                self.bills[way, account] = gpus
        # What each way takes from the rows that hold in every slot.
        self.usage = np.column_stack((pooled[self.layout], self.bills))
        self.capacity = np.r_[supply.capacity, problem.constraints.limit]
        self.nodes = np.arange(len(terms.instance.nodes))
        self.gpus = problem.layouts.gpus[self.layout]

    def new_packing(self) -> Packing:
        return new_packing(self.problem, self._demand)

    def earnings(self, timetables: Ints, jobs: Ints) -> Floats:
        last = self.last_slots(timetables)
        return self.utility[jobs, last] * (last >= 0)

    def last_slots(self, timetables: Ints) -> Ints:
        """The slot in which each finishes its job, or -1."""
        finished = np.r_[self.progress, 0][timetables].cumsum(axis=1) >= 1 - ROUNDING
        return np.where(finished[:, -1], finished.argmax(axis=1), -1)

    def usage_of(self, timetables: Ints) -> Floats:
        """Timetable by slot by row."""
        usage = np.zeros((*timetables.shape, len(self.capacity)))
        usage[timetables != OFF] = self.usage[timetables[timetables != OFF]]
        return usage
