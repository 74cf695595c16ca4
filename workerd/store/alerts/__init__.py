"""What is wrong, and the messages about it. Only a catalog with `notify:` imports this."""
