"""Workers in other languages: a pool's `worker` program, and the `async_worker` that serves it."""
