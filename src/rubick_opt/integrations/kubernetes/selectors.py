"""Label selectors, affinity terms and tolerations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rubick_opt.integrations.importing.snapshot import Rule, UnsupportedError
from rubick_opt.integrations.kubernetes.objects import Taint, Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


class Index:
    """Finds labelled things by set arithmetic, since most jobs select alike among thousands."""

    def __init__(self, labelled: Mapping[str, Mapping[str, str]]) -> None:
        self._labelled, self.every = labelled, frozenset(labelled)
        self._by_key: dict[str, dict[str, frozenset[str]]] = {}
        self._rules: dict[str, Rule] = {}

    def values(self, key: str) -> dict[str, frozenset[str]]:
        if key not in self._by_key:
            found = defaultdict(set)
            for name, labels in self._labelled.items():
                if key in labels:
                    found[labels[key]].add(name)
            self._by_key[key] = {value: frozenset(names) for value, names in found.items()}
        return self._by_key[key]

    def having(self, key: str, value: str) -> Rule:
        return Rule(key, value, self.values(key).get(value, frozenset()))

    def matching(self, selector: Mapping[str, Any]) -> frozenset[str]:
        found = [self.having(*label).nodes for label in (selector.get("matchLabels") or {}).items()]
        found += [self._meeting(each) for each in selector.get("matchExpressions") or ()]
        for field in selector.get("matchFields") or ():  # metadata.name is the only one
            found.append(
                (self.every.intersection if field["operator"] == "In" else self.every.difference)(field["values"])
            )
        return frozenset.intersection(*sorted(found, key=len)) if found else self.every

    def _meeting(self, expression: Mapping[str, Any]) -> frozenset[str]:
        operator, values = expression["operator"], expression.get("values") or []
        present = self.values(expression["key"])
        if operator in ("In", "NotIn"):
            chosen: Iterable[str] = values
        elif operator in ("Exists", "DoesNotExist"):
            chosen = present
        elif operator in ("Gt", "Lt"):
            sign = 1 if operator == "Gt" else -1
            numbers = filter(_INTEGER.fullmatch, present) if _INTEGER.fullmatch(values[0]) else ()
            chosen = [each for each in numbers if sign * (int(each) - int(values[0])) > 0]
        else:
            raise UnsupportedError(f"that select with the operator {operator}")
        names = frozenset[str]().union(*(present.get(value, ()) for value in chosen))
        return self.every - names if operator in ("NotIn", "DoesNotExist") else names

    def any_of(self, kind: str, terms: Sequence[Mapping[str, Any]]) -> Rule:
        """The nodes that meet any of the terms. An empty term is met by none."""
        key = f"{kind} " + " or ".join(" and ".join(_words(term)) for term in terms)
        if key not in self._rules:
            nodes = frozenset[str]().union(*(self.matching(term) for term in terms if _words(term)))
            self._rules[key] = Rule(key, "ok", nodes)
        return self._rules[key]


def _words(term: Mapping[str, Any]) -> list[str]:
    expressions = (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ()))
    return [f"{key}={value}" for key, value in (term.get("matchLabels") or {}).items()] + [
        f"{each['key']} {each['operator']} {','.join(each.get('values') or ())}".rstrip() for each in expressions
    ]


def taint_name(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    matches = toleration.operator == "Exists" or (
        toleration.operator in ("", "Equal") and toleration.value == taint.value
    )
    return matches and toleration.key in ("", taint.key) and toleration.effect in ("", taint.effect)
