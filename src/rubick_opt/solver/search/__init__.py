"""Improve the decision and the bound until the gap is proven or the work is spent."""
