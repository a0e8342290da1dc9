"""Nodes that learn from samples."""
