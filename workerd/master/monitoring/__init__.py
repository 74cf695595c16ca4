"""Where the daemon's parts record what happens: the log and the metrics."""
