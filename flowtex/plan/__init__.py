"""Turning a graph into plain data that says what to compute, on which grids, in which passes."""
