"""Checking a map at random points, for `flowtex sample` and `flowtex evaluate --areas`."""
