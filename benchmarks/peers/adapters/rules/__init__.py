"""Adapters whose `submit(n)` queues job n of a `plan`, with the rules that the runner has."""
