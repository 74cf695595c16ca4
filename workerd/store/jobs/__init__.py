"""The rules that move a job through its states, inside a write transaction."""
