"""What the importers share: a cluster as its manager describes it, and the way from there to an Instance."""

RESTART_SECONDS = 120.0  # to start containers and load a checkpoint, for a job that can resume and gives no time
