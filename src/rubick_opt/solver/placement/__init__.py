"""The packing of workers onto nodes, and the heuristics that build a decision from a choice of options."""
