"""The files that hold traces, one module to a format."""
