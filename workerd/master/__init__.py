"""The daemon's supervising process. It never imports task code."""
