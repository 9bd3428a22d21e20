"""Switches or blocks, as levels."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from rubick_opt.integrations.importing.snapshot import Notes, ancestry
from rubick_opt.integrations.slurm.records import Records, by_name
from rubick_opt.integrations.slurm.syntax import hostlist
from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError, did_you_mean
from rubick_opt.reading import placed


class Topology(NamedTuple):
    levels: list[str]  # the narrowest first
    domains: dict[str, dict[str, str]]  # by node, then by level
    widest: str = "cluster"  # Slurm never spreads a job over switches that nothing joins
    block_nodes: int = 0  # it keeps a job of up to so many nodes within one block


def read_topology(records: Records, nodes: Collection[str], notes: Notes) -> Topology:
    for record in records["other topology"]:
        notes.skip("topologies", "that are neither a tree nor blocks", record["name"])
    blocks = by_name(records["block"], "blockname")
    switches = blocks or by_name(records["switch"], "switchname")
    leaves: dict[str, str] = {}
    parents: dict[str, str] = {}
    for name, record in switches.items():
        with placed(record.place):
            for child in hostlist(record["switches"]):
                if child not in switches:
                    raise InstanceError(f"there is no switch {child!r}{did_you_mean(child, switches)}")
                parents.setdefault(child, name)
            # scontrol also lists the nodes below a switch of switches.
            for node in () if record["switches"] else hostlist(record["nodes"]):
                leaves.setdefault(node, name)
            if len(leaves) > limits.NODES:
                raise InstanceError(f"more than the limit of {limits.NODES:,} nodes")
    if not switches:
        return Topology(["rack"], {})
    paths = {
        node: ancestry(leaves[node], parents, limits.TOPOLOGY_LEVELS, "switches") for node in nodes if node in leaves
    }
    if loose := [node for node in nodes if node not in leaves]:
        notes.add("nodes that the topology does not name, each taken as a rack of its own", *loose)
    depth = max(map(len, paths.values()), default=1)
    is_joined = len({each[-1] for each in paths.values()}) <= 1
    levels = ["rack", *(f"level{level}" for level in range(1, depth - is_joined))]
    # Counted from the root, so that a switch stands at one level however deep its branches are.
    domains = {node: dict(zip(levels, [each[0]] * (depth - len(each)) + each)) for node, each in paths.items()}
    domains |= {node: dict.fromkeys(levels, f"node {node}") for node in loose}
    if blocks:
        return Topology(levels, domains, block_nodes=max(Counter(leaves.values()).values(), default=0))
    return Topology(levels, domains, "cluster" if is_joined else levels[-1])
