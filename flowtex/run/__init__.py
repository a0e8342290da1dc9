"""Carrying out a plan: Dask tasks, the cache, sampling and training."""
