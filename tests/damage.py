"""Seeded damage to valid input: to its values, where it has structure, and to its text."""

import copy
import json
import math
import re

VALUES = (
    *(None, True, False, 0, 1, -1, 2, 3, 0.5, 1.5, -0.0, 4097, 10**5, 10**9, 2**63, 10**30, 10**400),
    *(1e-30, 1e-320, 1e15, 1e30, 1e308, -1e308, math.nan, math.inf),
    *("", " ", "x", "7", "-1", "a\nb", "\0", "\ud800", "\N{SUPERSCRIPT TWO}", "x" * 5000, "9" * 5000, "..", "[", "~a"),
    *([], {}, [[]], [{}], [None], ["x"], [1, 2], {"x": None}, {"x": 1}, {"": {}}),
)
WORDS = (
    *("", "0", "00", "1", "-1", "0.5", "1.5", "1,5", "1.024", "1e9", "1e-320", "1e999", "nan", "inf", "99999", "1K"),
    *("9" * 10, "9" * 19, "9" * 30, "9" * 400, "9" * 5000, "0-99999999999999999999", "5-1", "1:2:3:4", "1-00:00"),
    *("x", "x" * 5000, " " * 5000, "\0", "\ud800", "\N{SUPERSCRIPT TWO}", "\u0663", "\u017f", "\n"),
    *("(", ")", "[", "]", "n[1-99999]", "{", "}", '"', "'", "*", "&", "|", ",", ";", ":", "=", "#", "\\", "%", "..."),
    *("(null)", "N/A", "null", "true", "0001-01-01T00:00:00", "9999-12-31T23:59:59-23:59", "1/2/25", "2 jan +99"),
    *("!!set", "!!binary", "*a", "&a", "<<", "? ", "- "),
)  # fmt: skip
_TOKEN = re.compile(r"\d+|[^\s=,;|:\"]+")
_LONG_TOKEN = re.compile(r"[^\s=,;|\"]+")


def damaged_text(text, chance):
    for _ in range(chance.choice((1, 1, 2, 4))):
        lines, at = text.splitlines(keepends=True) or [""], chance.randrange(len(text) + 1)
        tokens = list(chance.choice((_TOKEN, _LONG_TOKEN)).finditer(text))
        if tokens and chance.random() < 0.8:
            token = chance.choice(tokens)
            word = chance.choice(WORDS) if chance.random() < 0.8 else chance.choice(tokens)[0]
            text = text[: token.start()] + word + text[token.end() :]
            continue
        line = chance.randrange(len(lines))
        text = chance.choice(
            [
                text[:at],
                text[:at] + text[at + 1 :],
                text[:at] + chance.choice(WORDS) + text[at:],
                "".join(lines[:line] + lines[line + 1 :]),
                "".join([*lines[:line], chance.choice(lines), *lines[line:]]),
            ]
        )
    return text


def damaged_data(data, chance):
    root = [json.loads(json.dumps(data))]
    for _ in range(chance.choice((1, 1, 2, 3))):
        places = list(_places(root))
        holder, key = chance.choice(places)
        others = [each[name] for each, name in places]
        draw = chance.random()
        if draw < 0.12 and holder is not root:
            del holder[key]
        elif draw < 0.18 and isinstance(holder[key], list):
            holder[key] += copy.deepcopy(holder[key])
        elif draw < 0.18 and isinstance(holder, dict):
            holder[chance.choice([name for _, name in places if isinstance(name, str)])] = holder.pop(key)
        elif draw < 0.4 and isinstance(holder[key], str):
            holder[key] = damaged_text(holder[key], chance)
        else:  # a value of the same type gets past the first checks
            choices = chance.choice((VALUES, VALUES, others))
            alike = [each for each in choices if _kind(each) is _kind(holder[key])]
            holder[key] = copy.deepcopy(chance.choice(alike if chance.random() < 0.6 else choices))
    return root[0]


def damaged_json(data, chance):
    if chance.random() < 0.1:
        return damaged_text(json.dumps(data, indent=1), chance)
    return json.dumps(damaged_data(data, chance))


def _kind(value):
    return float if type(value) is int else type(value)


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
