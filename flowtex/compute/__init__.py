"""A program on one window: calls to nodes, resampling, edges, and checks for seams."""
