"""The shipped graphs, and under `parts/` the sub-graphs they share."""
