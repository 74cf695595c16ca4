"""The workers, and the jobs that they are given. All of it runs in the loop's thread."""
