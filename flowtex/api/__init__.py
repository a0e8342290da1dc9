"""The Python interface. The command line is a thin layer over it."""

from flowtex.api.pipeline import Pipeline, load

__all__ = ["Pipeline", "load"]
