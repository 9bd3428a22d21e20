"""The exact model's columns and rows that put workers on nodes.

Workers of one shape are interchangeable, whichever job they serve, so one integer counts them on each node.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rubick_opt.objectives.offers import Flags, Floats, Ints
from rubick_opt.solver.cluster import slots
from rubick_opt.solver.highs import Entries
from rubick_opt.solver.problem import Hosts, Problem

_ROW_SCALE = 1024  # a full node in a capacity row; large, so that HiGHS's absolute tolerance is negligible


@dataclass(frozen=True)
class Request:
    """Up to `most` jobs that may take a layout: anywhere, or else exactly at `home`."""

    layout: int
    most: int
    home: Hosts | None = None


@dataclass
class _Demand:
    """A row that equates the workers that picks ask for with those that nodes hold."""

    row: int
    nodes: Ints
    per_node: Floats
    need: Floats
    alone: dict[int, int] = field(default_factory=dict)  # node to the row that keeps one job's workers apart
    most: int = 0
    first_column: int = 0


class Hosting:
    """Columns are the *picks*, each serving one request, and then the workers per demand and node."""

    def __init__(self, problem: Problem, requests: Sequence[Request], nodes: Ints, room: Floats) -> None:
        self._problem, self._requests, self._nodes = problem, requests, nodes
        cluster, layouts = problem.cluster, problem.layouts
        shapes = np.unique(
            layouts.group_shape[layouts.groups_of(np.array([r.layout for r in requests], dtype=np.intp))[0]]
        )
        need = layouts.shapes.need[shapes]
        accepts = layouts.shapes.accepts[np.array(layouts.shapes.pool, dtype=np.intp)[shapes]][:, cluster.type[nodes]]
        fit = slots(need, room) * accepts
        binds = _binding(need, fit > 0, room)
        need = need * ((fit > 0) @ binds)  # shapes that differ only where it cannot matter become one
        self._shape = dict(zip(shapes.tolist(), zip(need, fit)))
        self._scale = _ROW_SCALE / cluster.full
        self._scale[0] = 1
        self._capacity_row = np.where(binds, binds.cumsum().reshape(binds.shape) - 1, -1)
        self.row_upper: list[float] = (room * self._scale)[binds].tolist()
        self.row_lower = [-np.inf] * len(self.row_upper)
        self._position = {node: i for i, node in enumerate(nodes.tolist())}
        self._rack = cluster.rack[nodes]

        self.request: list[int] = []  # per pick
        self.upper: list[float] = []  # per column
        self._asks: list[tuple[int | None, list[_Demand]]] = []  # per pick: its rack, and a demand per group
        self._demands: dict[Hashable, _Demand] = {}
        self._triples: list[tuple[int, int, float]] = []
        for index, request in enumerate(requests):
            self._add_request(index, request)

    @property
    def width(self) -> int:
        return len(self.request) + sum(len(demand.nodes) for demand in self._demands.values())

    def finish(self) -> Entries:
        """Add the workers' columns, and return all coefficients."""
        table = np.array(self._triples, dtype=float).reshape(-1, 3).T
        columns, rows, coefficients = [table[0].astype(np.intp)], [table[1].astype(np.intp)], [table[2]]
        for demand in self._demands.values():
            demand.first_column = len(self.upper)
            own = demand.first_column + np.arange(len(demand.nodes))
            self.upper += np.minimum(demand.per_node, demand.most).tolist()
            at, resource = np.nonzero((self._capacity_row[demand.nodes] >= 0) & (demand.need > 0))
            columns += [own, own[at]]
            rows += [np.full(len(own), demand.row), self._capacity_row[demand.nodes[at], resource]]
            coefficients += [np.ones(len(own)), (demand.need * self._scale)[resource]]
            if demand.alone:
                columns.append(own)
                rows.append(np.array([demand.alone[node] for node in demand.nodes.tolist()]))
                coefficients.append(np.ones(len(own)))
        return Entries(np.concatenate(columns), np.concatenate(rows), np.concatenate(coefficients))

    def encode(self, placed: Sequence[tuple[int, Hosts]]) -> Floats:
        """The columns that put a job of each request on these nodes."""
        picks = defaultdict(list)
        for pick, request in enumerate(self.request):
            picks[request].append(pick)
        columns = np.zeros(len(self.upper))
        for request, hosts in placed:
            racks = (None, self._problem.cluster.rack[hosts[0]] if hosts else None)
            pick = next(p for p in picks[request] if self._asks[p][0] in racks and columns[p] < self.upper[p])
            columns[pick] += 1
            workers = iter(hosts)
            for demand, group in zip(
                self._asks[pick][1], self._problem.layouts.all[self._requests[request].layout].groups
            ):
                for _ in range(group.workers):
                    columns[demand.first_column + demand.nodes.searchsorted(self._position[next(workers)])] += 1
        return columns

    def decode(self, columns: Ints) -> Iterator[tuple[int, Hosts]]:
        """A request and its nodes for each job that the columns place."""
        seats = {
            demand.row: iter(
                self._nodes[demand.nodes].repeat(columns[demand.first_column :][: len(demand.nodes)]).tolist()
            )
            for demand in self._demands.values()
        }
        for pick in np.arange(len(self.request)).repeat(columns[: len(self.request)]).tolist():
            request = self._requests[self.request[pick]]
            asks = zip(self._asks[pick][1], self._problem.layouts.all[request.layout].groups)
            hosts = tuple([next(seats[demand.row]) for demand, group in asks for _ in range(group.workers)])
            yield self.request[pick], request.home or hosts

    def _add_request(self, index: int, request: Request) -> None:
        groups, in_rack, distinct = self._problem.layouts.all[request.layout]
        if request.home:
            self._add_stay(index, request.home, [shape for shape, workers in groups for _ in range(workers)])
            return
        fits = [np.minimum(self._shape[shape][1], 1) if distinct else self._shape[shape][1] for shape, _ in groups]
        racks: Sequence[int | None] = [None]
        if in_rack:
            holds = [np.bincount(self._rack, fit) >= group.workers for fit, group in zip(fits, groups)]
            racks = np.flatnonzero(np.all(holds, axis=0)).tolist()
        elif any(fit.sum() < group.workers for fit, group in zip(fits, groups)):
            return
        # Keeping workers apart is a rule about one job, so each such job has a pick and demands of its own.
        for rack in racks:
            for _ in range(request.most if distinct else 1):
                pick, asks = len(self.request), []
                alone: dict[int, int] = {}
                for position, (fit, (shape, workers)) in enumerate(zip(fits, groups)):
                    need = self._shape[shape][0]
                    key = (pick, position) if distinct else (need.tobytes(), fit.tobytes(), rack)
                    if key not in self._demands:
                        nodes = np.flatnonzero(fit if rack is None else fit * (self._rack == rack))
                        self._demands[key] = _Demand(self._add_row(0, 0), nodes, fit[nodes], need)
                    asks.append(self._demands[key])
                    asks[-1].most += workers * request.most
                    if distinct and len(groups) > 1:
                        asks[-1].alone = alone
                        for node in set(asks[-1].nodes.tolist()) - alone.keys():
                            alone[node] = self._add_row(-np.inf, 0)
                terms = dict.fromkeys(alone.values(), -1.0)
                for demand, group in zip(asks, groups):
                    terms[demand.row] = terms.get(demand.row, 0) - group.workers
                self._add_pick(index, 1 if distinct else request.most, terms, (rack, asks))

    def _add_stay(self, index: int, home: Hosts, shapes: Sequence[int]) -> None:
        terms: defaultdict[int, float] = defaultdict(float)
        for node, shape in zip(home, shapes):
            need, fit = self._shape[shape]
            position = self._position.get(node)
            if position is None or not fit[position]:
                return
            for row, amount in zip(self._capacity_row[position].tolist(), (need * self._scale).tolist()):
                if row >= 0 and amount:
                    terms[row] += amount
        self._add_pick(index, 1, terms, (None, []))

    def _add_pick(
        self, request: int, most: int, terms: dict[int, float], asks: tuple[int | None, list[_Demand]]
    ) -> None:
        self._triples += [(len(self.request), row, amount) for row, amount in terms.items()]
        self.request.append(request)
        self.upper.append(most)
        self._asks.append(asks)

    def _add_row(self, lower: float, upper: float) -> int:
        self.row_lower.append(lower)
        self.row_upper.append(upper)
        return len(self.row_upper) - 1


def _binding(need: Floats, fits: Flags, room: Floats) -> Flags:
    """Per node and resource: whether it could run out before the node's GPUs do."""
    per_gpu = need / np.maximum(need[:, :1], 1e-30)
    binds = np.column_stack([(fits * column[:, None]).max(axis=0, initial=0) for column in per_gpu.T])
    binds = binds * np.maximum(room[:, :1], 1) > room
    binds[:, 0] = fits[need[:, 0] > 0].any(axis=0)
    return binds
