"""Programs for HiGHS: a core of options, or the exact model on some nodes."""
