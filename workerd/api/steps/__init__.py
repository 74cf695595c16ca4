"""`step`, `sleep`, `wait_for` and `gather`. Nothing here is imported until a job uses one."""
