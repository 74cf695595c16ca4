"""What the daemon says of itself, from watching its other parts: status, health and metrics."""
