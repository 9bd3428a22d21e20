"""What the name of a generated plan, `mixed:STRATEGY:GPU_TYPE@LEVEL`, says about it."""

from rubick_opt.problem.instance import Plan

MIXED = "mixed:"


def stem_of(plan: Plan) -> str:
    """The name of the plan from which mixing and spans made it."""
    return plan.name.removeprefix(MIXED).removesuffix(f"@{plan.span}")


def strategy_of(plan: Plan) -> str:
    """Empty unless the name ends in its GPU type, as those of a model's plans do."""
    strategy, _, ending = stem_of(plan).rpartition(":")
    return strategy if ending in plan.gpu_types else ""
