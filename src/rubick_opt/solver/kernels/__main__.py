"""Compile the kernels into Numba's cache: `python -m rubick_opt.solver.kernels`."""

from rubick_opt.solver.kernels.loading import compile_kernels

compile_kernels()
