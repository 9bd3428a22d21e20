"""YAML to plain data, with the scalars of YAML 1.2: 1e3 is a number, 010 is ten, and `no` and dates are text."""

import re
from functools import cache
from typing import Any, ClassVar

import yaml

from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError

_TAG = "tag:yaml.org,2002:"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]+)*",
    "float": r"[-+]?((\.[0-9]+|[0-9]+\.?[0-9]*)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


# Python's composer goes first because libyaml's overflows the stack on deep nesting.
class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(f"({pattern})$")) for name, pattern in _SCALARS.items()]
    }

    def __init__(self, content: bytes) -> None:
        yaml.CSafeLoader.__init__(self, content)
        yaml.composer.Composer.__init__(self)


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


def parse_yaml(content: bytes) -> Any:
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            raise InstanceError("the file is empty")
        _check(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InstanceError(f"{_place(error.problem_mark)}: not valid YAML: {cause}") from None
    except InstanceError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InstanceError(f"not valid YAML: {' '.join(str(error).split())}") from None


def _check(root: yaml.Node) -> None:
    """Refuse duplicate keys, and aliases that blow a small file up."""

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(size, node.value))
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InstanceError(f"{_place(key.start_mark)}: duplicate key {key.value!r}")
                seen.add(key.value)
        return 1 + sum(size(value) for _, value in node.value)

    if size(root) > limits.YAML_VALUES:
        raise InstanceError(
            f"with its aliases written out, it holds more than the limit of {limits.YAML_VALUES:,} values"
        )


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"
