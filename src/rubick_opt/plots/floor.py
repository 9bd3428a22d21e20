"""Where each node goes on the map: a band for each GPU type, in which racks stand in columns. Lengths are in points."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from rubick_opt.problem.instance import Instance, Node

LETTER, LEAST_FONT, FONT = 0.6, 5.5, 10.0  # a letter's width is in font sizes
_MOST_BANDS, _USUAL_GPUS = 8, 8
_BAND_HEADING, _RACK_HEADING = 25.0, 12.0
_MOST_PITCH, _LEAST_PITCH, _WIDTH_IN_PITCHES = 44.0, 0.2, 11
_LEAST_NAMED_PITCH = 5.0  # below which racks are only set apart

_Racks = Sequence[Sequence[Node]]


class Stack(NamedTuple):
    """A rack's nodes, or some of them, one below another. Its name stands above `top`."""

    left: float
    top: float
    name: str
    nodes: Sequence[Node]


class Band(NamedTuple):
    title: str
    top: float
    bottom: float
    column_width: float
    gpu_width: float
    stacks: list[Stack]


@dataclass
class Floor:
    pitch: float  # from one node to the next below it
    font: float
    indent: float  # for a node's name
    gap: float  # between columns
    bands: list[Band] = field(default_factory=list)

    @property
    def height(self) -> float:
        return self.bands[-1].bottom if self.bands else 0.0


def plan_floor(instance: Instance, lengths: Mapping[str, float], width: float, height: float) -> Floor:
    """With the largest nodes that fit the height, and whole racks if they do. `lengths` are the nodes', in GPUs."""
    bands, columns = _racks_by_type(instance), 1
    usual = min(_USUAL_GPUS, max(lengths.values(), default=1))
    longest = {title: max(lengths[node.name] for rack in racks for node in rack) for title, racks in bands.items()}
    letters = max(map(len, lengths), default=0)
    while True:
        column_width = width / columns
        # While the columns are few, one more halves the nodes: flatter ones are the smaller loss.
        for flatness, may_split in product((1, 0.85, 0.7) if columns <= 2 else (1,), (False, True)):
            pitch = flatness * min(_MOST_PITCH, column_width / _WIDTH_IN_PITCHES)
            font = min(FONT, 0.62 * pitch)
            indent = min(letters * font * LETTER + 6, 0.3 * column_width) * (font >= LEAST_FONT)
            floor = Floor(pitch, font, indent, gap=min(0.14 * column_width, 10))
            margins = indent + floor.gap
            for title, racks in bands.items():
                gpu_width = min((column_width - margins) / usual, (width - margins) / longest[title])
                own_width = max(margins + gpu_width * longest[title], column_width / 2)
                band = Band(title, floor.height, floor.height, own_width, gpu_width, [])
                floor.bands.append(_filled(band, racks, int(width / own_width + 1e-6), pitch, may_split))
            if floor.height <= height:
                return floor
        if columns >= len(lengths) or pitch < _LEAST_PITCH:  # the headings alone are too tall
            return floor
        columns += 1 + columns // 12


def _racks_by_type(instance: Instance) -> dict[str, _Racks]:
    titles = [(node.gpu_type or "GPUs") if node.resources.get("gpu") else "No GPUs" for node in instance.nodes]
    sizes = Counter(titles)
    common = dict(sizes.most_common(_MOST_BANDS - (len(sizes) > _MOST_BANDS)))
    bands: dict[str, dict[tuple[str, ...], list[Node]]] = defaultdict(lambda: defaultdict(list))
    for title, node in zip(titles, instance.nodes):
        bands[title if title in common else "Other types"][*instance.path_of(node), node.rack or ""].append(node)
    return {title: list(racks.values()) for title, racks in bands.items()}


def _filled(band: Band, racks: _Racks, columns: int, pitch: float, may_split: bool) -> Band:
    largest, share = max(map(len, racks)), -(-sum(map(len, racks)) // columns)
    limits = dict.fromkeys([largest, *(min(largest, -(-share // parts)) for parts in (1, 2) if may_split)])
    return min((_stacked(band, racks, columns, pitch, limit) for limit in limits), key=lambda each: each.bottom)


def _stacked(band: Band, racks: _Racks, columns: int, pitch: float, most_nodes: int) -> Band:
    """Each stack goes below the shortest column."""
    named = pitch >= _LEAST_NAMED_PITCH and any(rack[0].rack for rack in racks)
    ends, stacks = [band.top + _BAND_HEADING] * columns, []
    for rack in racks:
        size = -(-len(rack) // -(-len(rack) // most_nodes))
        name = (rack[0].rack or "(none)") * named
        for first in range(0, len(rack), size):
            column, nodes = ends.index(min(ends)), rack[first : first + size]
            stacks.append(Stack(column * band.column_width, ends[column] + _RACK_HEADING * named, name, nodes))
            ends[column] = stacks[-1].top + len(nodes) * pitch + min(pitch, 3)
    return band._replace(bottom=max(ends), stacks=stacks)
