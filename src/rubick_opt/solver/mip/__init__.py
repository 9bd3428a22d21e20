"""Programs for HiGHS: a core of options, or the exact model of the nodes."""
