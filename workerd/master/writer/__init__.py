"""The one thread that writes the store, and the parts of its work."""
