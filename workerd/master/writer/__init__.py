"""The one thread that writes the store, and the steps of its transactions."""
