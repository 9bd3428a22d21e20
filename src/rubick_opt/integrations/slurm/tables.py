"""Slurm's tables: those of sacct, sacctmgr and sinfo."""

import re
from collections.abc import Iterator, Sequence

from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.syntax import hostlist
from rubick_opt.problem.errors import InstanceError

SACCT = "sacct -a -X --parsable2 -S now-30days -o JobID,Account,Submit,Start,End,ElapsedRaw,AllocTRES,State"

_COLUMNS = {
    *("jobid", "jobidraw", "jobname", "submit", "start", "elapsed", "elapsedraw", "alloctres", "state", "account"),
    *("partition", "nodelist", "hostnames", "gres", "avail", "nodes", "user", "name", "priority", "preempt"),
}
_NODE_COLUMNS = {"cpus": "CPUTot", "memory": "RealMemory", "allocmem": "AllocMem", "gres_used": "GresUsed"}
# sinfo's short names of the states in which a node takes work. Any other is kept as it is, and closes the node.
_STATES = {"MIX": "MIXED", "ALLOC": "ALLOCATED", "COMP": "COMPLETING", "PLND": "PLANNED", "RESV": "RESERVED"}


def is_header(line: str) -> bool:
    words = re.findall(r"\w+", line.lower()) if "=" not in line else []
    return len(_COLUMNS.intersection(words)) >= (2 if words[:1] == ["name"] else 3)


def records_in(lines: Sequence[str], name: str, first_line: int) -> Iterator[Record]:
    place = f"{name}: line {first_line}"
    separator = mark[0] if (mark := re.search(r"[|;,\t]", lines[0])) else None
    header = [cell.strip().lower() for cell in lines[0].split(separator)]
    columns = set(header)
    if columns & {"jobid", "jobidraw"} and not columns & {"st", "nodelist(reason)", "time", "time_limit"}:
        kind = "history"
        if separator is None or "submit" not in columns or not columns & {"alloctres", "allocgres"}:
            raise InstanceError(f"{place}: a history needs separated columns with Submit and AllocTRES: run `{SACCT}`")
    elif {"name", "preempt"} <= columns and separator:
        kind = "qos"
    elif {"nodelist", "gres"} <= columns and columns & {"state", "statecomplete"}:
        kind = "node"
    else:
        yield Record("other table", place, {})
        return
    if kind == "history":
        yield Record("history table", place, {})  # even an empty one asks for a trace
    for number, line in enumerate(lines[1:], first_line + 1):
        place = f"{name}: line {number}"
        row = _row(header, line.split(separator), separator, place)
        yield from _nodes(row, place) if kind == "node" else [Record(kind, place, row)]


def _row(header: Sequence[str], cells: list[str], separator: str | None, place: str) -> dict[str, str]:
    extra = len(cells) - len(header)
    # Slurm quotes nothing, so the separator may stand within a value.
    wide = [i for i, column in enumerate(header) if column == ("alloctres" if separator == "," else "jobname")]
    if extra > 0 and wide and separator:
        cells[wide[0] : wide[0] + extra + 1] = [separator.join(cells[wide[0] : wide[0] + extra + 1])]
    elif extra:
        raise InstanceError(f"{place}: {len(cells)} cells under {len(header)} columns; separate them with |")
    return {
        column: "" if (text := cell.strip().strip('"')) == "(null)" else text for column, cell in zip(header, cells)
    }


def _nodes(row: dict[str, str], place: str) -> list[Record]:
    state = (row.get("statecomplete") or row["state"]).upper()
    fields = {key: row[column] for column, key in _NODE_COLUMNS.items() if column in row}
    fields |= {"Gres": row["gres"], "State": re.sub(r"[A-Z]+", lambda word: _STATES.get(word[0], word[0]), state)}
    if "partition" in row:
        fields["Partitions"] = row["partition"].rstrip("*")
    fields["ActiveFeatures"] = row.get("active_features") or row.get("avail_features", "")
    try:
        names = hostlist(row["nodelist"])
    except InstanceError as error:
        raise InstanceError(f"{place}: {error}") from None
    if counts := row.get("cpus(a/i/o/t)"):
        allocated, *_, total = (str(-(-int(count) // len(names))) for count in re.findall(r"\d+", counts))
        fields = {"CPUTot": total} | fields | {"CPUAlloc": allocated}
    return [Record("summary", place, fields | {"NodeName": name}) for name in names]
