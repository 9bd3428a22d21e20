"""The relaxation's prices in the user's own terms."""

import numpy as np

from rubick_opt.problem.decision import Price
from rubick_opt.problem.instance import Instance, Limit
from rubick_opt.problem.quotas import Account
from rubick_opt.solver.presolve.problem import Problem
from rubick_opt.solver.search.lexicographic import Result


def list_prices(instance: Instance, problem: Problem, result: Result) -> tuple[Price, ...]:
    cluster, relaxation = problem.cluster, result.relaxation
    prices = (result.dual.prices * problem.scale).tolist()
    per_unit = (cluster.full * cluster.unit).tolist()
    listed = []
    for row, price in zip(relaxation.supply.names, prices):
        names = tuple(dict.fromkeys(cluster.class_gpu_types[each] for each in row.types))
        nodes = None
        if len(row.types) < sum(name in names for name in cluster.class_gpu_types):
            nodes = tuple(
                instance.nodes[node].name for node in np.flatnonzero(np.isin(cluster.node_class, row.types)).tolist()
            )
        if row.limit:
            limit, each = row.limit.source, price / (row.limit.capacity or 1)
            if price:
                listed.append(
                    Price(limit.resource or "job", each, names, within=limit.per, nodes=nodes, limit=limit.name)
                )
        elif price or not (row.bundle or row.resource or nodes):
            each = price if row.bundle else price / per_unit[row.resource]
            listed.append(Price(cluster.resources[row.resource], each, names, None, row.bundle, row.within, nodes))
    for source, price in zip(problem.constraints.rows, prices[relaxation.first_tenant :]):
        if price and isinstance(source, Limit):
            listed.append(Price(source.resource or "job", price, None, limit=source.name))
        elif price and isinstance(source, Account):
            resource = "job" if source.rule == "max_jobs" else "gpu"
            listed.append(Price(resource, price, (source.gpu_type,) if source.gpu_type else None, source.tenant))
    return tuple(listed)
