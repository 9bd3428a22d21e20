"""The baselines: the two MILPs that one would write first, handed to HiGHS with its default settings.

The node model has an integer per worker group and node. The pooled model adds up capacity per GPU type, as Sia does,
and places nothing. Both take guarantees as hard. Only HiGHS's own time is counted, not building the model.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import highspy
import numpy as np

from formulations.exact_model import accepts, domain_of, gpus_of, is_valid_alone, plans_of, throughput_value, workers_of


@dataclass(frozen=True)
class Run:
    objective: float  # 0 without a solution
    bound: float
    seconds: float
    finished: bool


def solve_plain(instance, *, pooled=False, relax=False, gap=0.01, time_limit=300.0):
    limits = defaultdict(lambda: [0, 0])
    for tenant in instance.get("tenants", ()):
        limits["tenant", tenant["name"]][1] = tenant["max_gpus"]
    for job in instance["jobs"]:
        limits["job", job["name"]] = ["min_throughput" in job, 1]
    for node in instance["nodes"]:
        for resource, amount in node["resources"].items():
            for place in (node["gpu_type"], None) if pooled else (node["name"],):
                limits[place, resource][1] += amount
    columns = list((_pooled_columns if pooled else _node_columns)(instance, limits))

    number = {row: i for i, row in enumerate(dict.fromkeys(row for _, _, terms in columns for row in terms))}
    lower, upper = np.array([limits[row] for row in number], dtype=float).T
    values, most, terms = zip(*columns)
    starts = np.cumsum([0, *map(len, terms)], dtype=np.int32)
    rows = np.array([number[row] for column in terms for row in column], dtype=np.int32)
    coefficients = np.array([amount for column in terms for amount in column.values()], dtype=float)
    highs, width = highspy.Highs(), len(columns)
    highs.silent()
    for name, setting in {"mip_rel_gap": gap, "time_limit": time_limit, "solver": "ipm" if relax else "choose"}.items():
        highs.setOptionValue(name, setting)
    bounds = np.array(values, dtype=float), np.zeros(width), np.array(most, dtype=float), lower, upper
    integral = np.full(width, not relax, dtype=np.int32)
    highs.passModel(width, len(number), len(rows), 1, -1, 0.0, *bounds, starts, rows, coefficients, integral)

    began = time.perf_counter()
    highs.run()
    seconds, info = time.perf_counter() - began, highs.getInfo()
    objective = info.objective_function_value if info.primal_solution_status == highspy.kSolutionStatusFeasible else 0
    finished = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return Run(objective, objective if relax else info.mip_dual_bound, seconds, finished)


def _options(instance):
    """A job, a plan that meets its guarantee, the nodes on which it stays or None, its value, and its own rows."""
    nodes = {node["name"]: node for node in instance["nodes"]}
    for job in instance["jobs"]:
        running = job.get("running", {})
        for plan in plans_of(instance, job):
            if plan["throughput"] < job.get("min_throughput", 0):
                continue
            terms = {("job", job["name"]): 1} | ({("tenant", job["tenant"]): gpus_of(plan)} if "tenant" in job else {})
            yield job, plan, None, throughput_value(instance, job, plan, False), terms
            if running.get("plan") == plan["name"]:
                hosts = instance | {"nodes": [nodes[name] for name in running["nodes"]]}
                if is_valid_alone(hosts, job, plan, running["nodes"]):
                    yield job, plan, running["nodes"], throughput_value(instance, job, plan, True), terms


def _load(places_and_workers):
    load = Counter()
    for place, worker in places_and_workers:
        load.update({(place, resource): amount for resource, amount in worker["resources"].items()})
    return dict(load)


def _pooled_columns(instance, _):
    for _, plan, _, value, terms in _options(instance):
        yield value, 1, terms | _load((worker.get("gpu_type"), worker) for worker in workers_of(plan))


def _node_columns(instance, limits):
    for job, plan, home, value, terms in _options(instance):
        if home:
            yield value, 1, terms | _load(zip(home, workers_of(plan)))
            continue
        single, domains = len(workers_of(plan)) == 1, defaultdict(list)
        for node in instance["nodes"]:
            if any(accepts(group, node) for group in plan["workers"]):
                domains[node["name"] if single else domain_of(instance, plan, node)].append(node)
        for domain, members in domains.items():
            if single:
                yield value, 1, terms | _load([(domain, plan["workers"][0])])
                continue
            links = {(job["name"], plan["name"], domain, i): group for i, group in enumerate(plan["workers"])}
            yield value, 1, terms | {link: -group.get("count", 1) for link, group in links.items()}
            for link, group in links.items():
                for node in (each for each in members if accepts(group, each)):
                    apart = {("apart", job["name"], node["name"]): 1} if plan.get("distinct_nodes") else {}
                    limits.update(dict.fromkeys(apart, (0, 1)))
                    yield 0, group.get("count", 1), {link: 1} | apart | _load([(node["name"], group)])
