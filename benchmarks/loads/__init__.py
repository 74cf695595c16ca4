"""The loads that `benchmarks.limits` measures."""
