"""The libraries and the processor are part of every cache key, as they affect the rounding."""

import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from flowtex.contract.fingerprint import digest, package_digest

_SWITCHES = re.compile(r"(ONEDNN|DNNL|MKL|ATEN|OPENBLAS|NPY|NUMBA)_.*(CPU|ISA|CORE|CBWR|INSTRUC)")
"""The variables that make a library use other instructions than the processor offers."""


class Environment(NamedTuple):
    libraries: str
    """A digest of flowtex and of every package's version, as any may lie behind a node."""
    processor: str
    """A digest of the instructions in use, since others round differently."""


@cache
def engine_digest() -> str:
    return package_digest("flowtex")


@cache
def environment() -> Environment:
    from llvmlite import binding

    folders = (Path(folder) for folder in sys.path if folder)
    packages = {each.name for folder in folders for each in folder.glob("*.*-info")}
    packages.discard("flowtex.egg-info")  # A checkout has it, and its workers may not.
    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    switches = sorted(each for each in os.environ.items() if _SWITCHES.match(each[0]))
    return Environment(digest(engine_digest(), sorted(packages)), digest(processor, switches))
