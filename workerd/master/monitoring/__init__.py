"""The log, the status, health and metrics."""
