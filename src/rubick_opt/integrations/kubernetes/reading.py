"""kubectl's JSON and YAML: lists, single objects, and several of either in a row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rubick_opt.integrations.importing.inputs import Source, after_space, contents, json_at
from rubick_opt.integrations.importing.snapshot import Notes
from rubick_opt.integrations.kubernetes.objects import Metadata, Node, Other, Pod, Workload
from rubick_opt.problem.errors import InstanceError
from rubick_opt.reading import parse_data, placed

COMMAND = "kubectl get nodes,pods -A -o json"

Objects = defaultdict[str, dict[str, Any]]  # by kind, then by name, or namespace/name

_OF_CLUSTER = {"Node": Node} | dict.fromkeys(
    ("ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "PersistentVolume"), Other
)
_IN_NAMESPACE = {"Pod": Pod, "Workload": Workload} | dict.fromkeys(
    ("LocalQueue", "PodGroup", "Job", "PersistentVolumeClaim"), Other
)
_DECODERS = {kind: msgspec.json.Decoder(shape) for kind, shape in (_OF_CLUSTER | _IN_NAMESPACE).items()}
# kubectl writes the kind ahead of all that is nested, which saves a pass over each object.
_KIND = re.compile(rb'\{\s*(?:"apiVersion":\s*"[^"]*",\s*)?"kind":\s*"(\w+)"')


class _Head(msgspec.Struct):
    kind: str = ""
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class _Document(_Head):
    items: list[msgspec.Raw] | None = None
    message: Any = None


def read_objects(sources: Sequence[Source], notes: Notes) -> Objects:
    objects: Objects = defaultdict(dict)
    for name, content in contents(sources):
        with placed(name):
            for kind, raw in _items(content):
                if kind not in _DECODERS:
                    notes.skip("objects", f"of the kind {kind}", _name(raw))
                    continue
                try:
                    item = _DECODERS[kind].decode(raw)
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise InstanceError(f"{kind} {_name(raw)!r}: {error}") from None
                if not (key := item.metadata.name):
                    raise InstanceError(f"a {kind} has no metadata.name")
                key = f"{item.metadata.namespace}/{key}" if kind in _IN_NAMESPACE else key
                known = objects[kind].setdefault(key, item)
                if known is not item:
                    objects[kind][key] = max(known, item, key=_recency)
    return objects


def _recency(item: Any) -> tuple[object, ...]:
    version = item.metadata.resource_version
    return len(version), version, msgspec.json.encode(item)


def _name(raw: Any) -> str:
    data = msgspec.json.decode(raw).get("metadata")
    return "/".join(str(data[key]) for key in ("namespace", "name") if key in data) if isinstance(data, dict) else ""


def _items(content: bytes) -> Iterator[tuple[str, Any]]:
    start = after_space(content, 0)
    if not re.compile(rb'\{\s*"').match(content, start):
        for data in _yaml_documents(content):
            try:
                as_json = msgspec.json.encode(data)
            except TypeError as error:
                raise InstanceError(f"not Kubernetes objects: {error}") from None
            yield from _items(as_json)
        return
    while start < len(content):
        document, end = json_at(content, start, _Document)
        if document.kind == "Status":
            raise InstanceError(f"the server answered with an error: {document.message}")
        if document.metadata.continue_:
            raise InstanceError(f"this is only one page of a list; `{COMMAND}` gets all")
        if not document.kind and document.items is None:
            raise InstanceError(f"expected Kubernetes objects, as `{COMMAND}` prints them")
        if document.items is None and not document.kind.endswith("List"):
            yield document.kind, content[start:end]
        for index, raw in enumerate(document.items or ()):
            try:
                kind = found[1].decode() if (found := _KIND.match(raw)) else msgspec.json.decode(raw, type=_Head).kind
            except msgspec.DecodeError as error:
                raise InstanceError(f"items[{index}]: {error}") from None
            if not (kind := kind or document.kind.removesuffix("List")):  # the API names it only on the list
                raise InstanceError(f"items[{index}] has no kind")
            yield kind, raw
        start = after_space(content, end)


def _yaml_documents(content: bytes) -> Iterator[Any]:
    """kubectl puts no `---` after its output, so a second apiVersion also begins a document."""
    content = b"\n".join(content.splitlines())
    cuts, has_version = [0], False
    for mark in re.finditer(rb"^(---|apiVersion:)", content, re.MULTILINE):
        if mark[1] == b"---" or has_version:
            cuts.append(mark.start())
        has_version = mark[1] != b"---"
    line = 1
    for start, end in zip(cuts, [*cuts[1:], len(content)]):
        text = content[start:end]
        if re.search(rb"^(?!---|\.\.\.)[ \t]*[^#\s]", text, re.MULTILINE):
            try:
                data = parse_data(text, f"the document from line {line}")
            except InstanceError as error:
                raise InstanceError(str(error).removeprefix("the document from line 1: ")) from None
            data = {"items": data} if isinstance(data, list) else data
            if not isinstance(data, dict) or not data:
                raise InstanceError(f"line {line}: expected JSON or YAML, as `{COMMAND}` prints it")
            yield data
        line += text.count(b"\n")
