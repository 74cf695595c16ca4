"""Each schedule's cursor, and the jobs that its ticks become."""
