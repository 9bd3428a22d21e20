"""Decide which training jobs run on a GPU cluster, under which plan and on which nodes."""

from rubick_opt.api import solve, verify
from rubick_opt.integrations.pyomo_model import from_pyomo, to_pyomo, write_model
from rubick_opt.loading import load
from rubick_opt.problem.decision import Assignment, Decision, Price, Waiting
from rubick_opt.problem.errors import InstanceError, InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Node, Plan, Running, Tenant, WorkerGroup

__all__ = [
    "Assignment",
    "Decision",
    "Instance",
    "InstanceError",
    "InvalidDecisionError",
    "Job",
    "Node",
    "Plan",
    "Price",
    "Running",
    "Tenant",
    "Waiting",
    "WorkerGroup",
    "from_pyomo",
    "load",
    "solve",
    "to_pyomo",
    "verify",
    "write_model",
]
