"""One module a runner, with two functions.

`connect()` makes any schema and returns `submit(n)`, which queues `job.run(n)`.
`commands(workers)` gives the foreground commands that together run that many workers.
"""
