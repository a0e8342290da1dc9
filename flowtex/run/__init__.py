"""A `Run` lists the passes of some jobs, and executes them on the workers of a `Session`."""
