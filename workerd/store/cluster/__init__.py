"""What hosts that share a PostgreSQL store keep in it."""
