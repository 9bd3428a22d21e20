"""Inner loops that Numba compiles. Only `loading` and `records` may be imported without paying for Numba."""
