"""Decide which training jobs run on a GPU cluster, under which plan and on which nodes."""
