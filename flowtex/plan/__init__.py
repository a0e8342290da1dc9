"""From a graph to plain data that says what to compute, on which grids, in which passes."""
