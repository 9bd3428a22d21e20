"""Files and mappings to an Instance."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.records import build, step

InstanceLike = Instance | Mapping[str, Any]


def load(source: str | os.PathLike[str] | Mapping[str, Any]) -> Instance:
    """Read an instance from a JSON or YAML file, or from a mapping. Raises InstanceError."""
    if isinstance(source, Mapping):
        return as_instance(source)
    path = Path(source)
    try:
        _check_size(path.stat().st_size, str(path))
        with path.open("rb") as stream:
            return parse(read_limited(stream), str(path))
    except OSError as error:
        raise InstanceError(f"{path}: {error.strerror}") from None


def as_instance(instance: InstanceLike) -> Instance:
    if isinstance(instance, str | os.PathLike):
        raise InstanceError(f"expected an Instance or a mapping; read a file with load({str(instance)!r})")
    return build(Instance, instance)


def read_limited(stream: BinaryIO) -> bytes:
    """Read enough for `parse` to take the content or to refuse it as too large."""
    return stream.read(limits.FILE_BYTES + 1)


def parse(content: bytes, name: str) -> Instance:
    """Parse JSON if `name` ends in .json, and otherwise YAML, of which JSON is a part."""
    _check_size(len(content), name)
    try:
        return build(Instance, _parse_data(content, name.lower().endswith(".json")))
    except InstanceError as error:
        raise InstanceError(f"{name}: {error}") from None
    except RecursionError:
        raise InstanceError(f"{name}: values are nested too deeply") from None


def _check_size(size_bytes: int, name: str) -> None:
    if size_bytes > limits.FILE_BYTES:
        raise InstanceError(f"{name}: larger than the limit of {limits.FILE_BYTES:,} bytes")


def _parse_data(content: bytes, json_only: bool) -> Any:
    repeats: dict[int, tuple[dict[str, Any], str]] = {}

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            repeats[id(result)] = result, key
        return result

    try:
        data = json.loads(content, object_pairs_hook=mapping)
    except ValueError as error:
        if not json_only:
            from rubick_opt.problem.yaml_data import parse_yaml

            return parse_yaml(content)
        if isinstance(error, json.JSONDecodeError):
            raise InstanceError(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from None
        raise InstanceError(f"not valid JSON: {error}") from None
    if repeats:
        _refuse_repeats(data, repeats, "")
    return data


def _refuse_repeats(value: Any, repeats: Mapping[int, tuple[object, str]], path: str) -> None:
    if id(value) in repeats:
        key = repeats[id(value)][1]
        raise InstanceError(f"{step(path, key)}: duplicate key {key!r}")
    if isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_repeats(item, repeats, step(path, part, item))
