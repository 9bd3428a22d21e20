"""`rubick-opt catalogue`."""

from rubick_opt.cli.common import print_table


def command() -> None:
    """List the built-in models and GPUs."""
    from rubick_opt.performance import GPUS, MODEL_NAMES, find_model

    shapes = {name: find_model(name) for name in MODEL_NAMES}
    print_table(
        ["Model", "Parameters", "Layers", "Width", "Heads", "Sequence"],
        [[name, f"{s.parameters:,}", s.layers, s.hidden, s.heads, s.sequence_length] for name, s in shapes.items()],
    )
    print()
    fields = ("memory_gb", "tflops", "memory_gb_per_s", "node_gb_per_s", "rack_gb_per_s", "across_racks_gb_per_s")
    print_table(
        ["GPU", "GB", "TFLOPS", "Memory GB/s", "In a node", "In a rack", "Across racks"],
        [[name, *(f"{getattr(gpu, field):g}" for field in fields)] for name, gpu in GPUS.items()],
    )
