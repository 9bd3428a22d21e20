"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

_njit: Any = numba.njit  # its annotations lack some of the options
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Counting references to their arrays would take most of the kernels' time, and none of them allocates.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def entry_point(function: _Function) -> _Function:
    """A kernel that Python calls. Its compiled code is cached on disk."""
    return _njit(cache=True, nogil=True, **_OPTIONS)(function)


def kernel(function: _Function) -> _Function:
    """One that only other kernels call."""
    return _njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: _Function) -> _Function:
    """A short one, for which passing all the arrays would take longer than its work."""
    return _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
