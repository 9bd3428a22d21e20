"""The objects of all sources, by kind and name."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from rubick_opt.integrations.importing.inputs import Source, contents
from rubick_opt.integrations.importing.snapshot import Notes
from rubick_opt.integrations.kubernetes.documents import objects_in
from rubick_opt.integrations.kubernetes.objects import Node, Other, Pod, Workload
from rubick_opt.problem.errors import InstanceError
from rubick_opt.reading import placed

Objects = defaultdict[str, dict[str, Any]]  # by kind, then by name, or namespace/name

_OF_CLUSTER = {"Node": Node} | dict.fromkeys(
    ("ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "PersistentVolume"), Other
)
_IN_NAMESPACE = {"Pod": Pod, "Workload": Workload} | dict.fromkeys(
    ("LocalQueue", "PodGroup", "Job", "PersistentVolumeClaim"), Other
)
_DECODERS = {kind: msgspec.json.Decoder(shape) for kind, shape in (_OF_CLUSTER | _IN_NAMESPACE).items()}


class _Name(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name


def read_objects(sources: Sequence[Source], notes: Notes) -> Objects:
    objects: Objects = defaultdict(dict)
    for name, content in contents(sources):
        with placed(name):
            for number, (kind, raw) in enumerate(objects_in(content), 1):
                if kind not in _DECODERS:
                    notes.skip("objects", f"of the kind {kind}", _name(raw))
                    continue
                try:
                    item = _DECODERS[kind].decode(raw)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise InstanceError(f"object {number}, the {kind} {_name(raw)!r}: {error}") from None
                if not (key := item.metadata.name):
                    raise InstanceError(f"object {number}, a {kind}, has no metadata.name")
                key = f"{item.metadata.namespace}/{key}" if kind in _IN_NAMESPACE else key
                known = objects[kind].setdefault(key, item)
                if known is not item:
                    objects[kind][key] = max(known, item, key=_recency)
    return objects


def _recency(item: Any) -> tuple[object, ...]:
    version = item.metadata.resource_version
    return len(version), version, msgspec.json.encode(item)


def _name(raw: Any) -> str:
    """As far as it can be told, of an object that may be faulty."""
    try:
        about = msgspec.json.decode(raw, type=_Named).metadata
    except ValueError:
        return ""
    return "/".join(filter(None, (about.namespace, about.name)))
