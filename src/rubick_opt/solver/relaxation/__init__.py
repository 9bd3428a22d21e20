"""Dual prices, and the bounds that they prove."""
