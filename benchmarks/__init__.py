"""Measurements. `make bench` runs them all and rewrites the figures in the manual."""
