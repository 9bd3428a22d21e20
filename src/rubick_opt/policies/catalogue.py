"""The policies by name."""

from pkgutil import resolve_name

from rubick_opt.plugins import find_function, name_of
from rubick_opt.policies.turn import Policy

# Each is a module of this package and a function in it, imported when it is asked for.
POLICIES = {
    "fifo": "fifo:fifo",
    "backfill": "backfill:backfill",
    "tiresias": "tiresias:tiresias",
    "sia": "sia:sia",
    "gavel": "gavel:gavel",
    "gavel-makespan": "gavel:gavel_makespan",
    "gavel-ftf": "gavel:gavel_ftf",
    "rubick": "rubick:rubick",
    "crius": "crius:crius",
    "crius-deadline": "crius:crius_deadline",
    "hadar": "hadar:hadar",
    "hadar-jct": "hadar:hadar_jct",
    "hadare": "hadare:hadare",
    "aiturbo": "aiturbo:aiturbo",
    "dally": "dally:dally",
}

PolicyLike = str | Policy


def find_policy(policy: PolicyLike) -> tuple[str, Policy]:
    """Its name, and the function."""
    if isinstance(policy, str) and policy in POLICIES:
        return policy, resolve_name(f"{__package__}.{POLICIES[policy]}")
    return name_of(policy), find_function("policy", policy, POLICIES)
