"""JSON and YAML files to plain data, with errors that name the place."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.records import step


@contextmanager
def placed(place: str) -> Iterator[None]:
    """Put `place` before the message of an InstanceError."""
    try:
        yield
    except InstanceError as error:
        raise type(error)(f"{place}: {error}") from None
    except RecursionError:
        raise InstanceError(f"{place}: values are nested too deeply") from None


def read_bytes(path: Path) -> bytes:
    try:
        check_size(path.stat().st_size, str(path))
        with path.open("rb") as stream:
            return read_limited(stream)
    except OSError as error:
        raise InstanceError(f"{path}: {error.strerror}") from None


def read_limited(stream: BinaryIO) -> bytes:
    """Read enough to take the content or to refuse it as too large."""
    return stream.read(limits.FILE_BYTES + 1)


def read_data(path: Path) -> Any:
    return parse_data(read_bytes(path), str(path))


def parse_data(content: bytes, name: str) -> Any:
    """Parse JSON if `name` ends in .json, and otherwise YAML, of which JSON is a part."""
    check_size(len(content), name)
    with placed(name):
        return _parse(content, name.lower().endswith(".json"))


def check_size(size_bytes: int, name: str) -> None:
    if size_bytes > limits.FILE_BYTES:
        raise InstanceError(f"{name}: larger than the limit of {limits.FILE_BYTES:,} bytes")


def _parse(content: bytes, json_only: bool) -> Any:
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
