"""Decide which training jobs run on a GPU cluster, under which plan and on which nodes."""

from rubick_opt.api import solve, verify
from rubick_opt.explaining import Explanation, explain
from rubick_opt.integrations.pyomo_model import from_pyomo, to_pyomo, write_model
from rubick_opt.loading import load
from rubick_opt.problem.decision import Assignment, Decision, Override, Price, Step, Waiting
from rubick_opt.problem.errors import InstanceError, InvalidDecisionError
from rubick_opt.problem.instance import Instance, Job, Node, Plan, Reservation, Running, Tenant, WorkerGroup
from rubick_opt.problem.topology import topology_tree

__all__ = [
    "Assignment",
    "Decision",
    "Explanation",
    "Instance",
    "InstanceError",
    "InvalidDecisionError",
    "Job",
    "Node",
    "Override",
    "Plan",
    "Price",
    "Reservation",
    "Running",
    "Step",
    "Tenant",
    "Waiting",
    "WorkerGroup",
    "explain",
    "from_pyomo",
    "load",
    "solve",
    "to_pyomo",
    "topology_tree",
    "verify",
    "write_model",
]
