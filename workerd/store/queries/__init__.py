"""Reading the store, for the command, the dashboard and the metrics."""
