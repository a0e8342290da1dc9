"""A kernel must compile to the same arithmetic, whatever the process has compiled before it."""

import ast
import inspect
import os
import subprocess
import sys
import textwrap

import pytest
from numba.core.dispatcher import Dispatcher

from flowtex.contract import registry


def test_no_kernel_with_fastmath_takes_a_power():
    """numba compiles `**` once for a process, with the flags of the first kernel that uses it."""
    registry.available()
    modules = [module for name, module in sys.modules.items() if name.startswith("flowtex")]
    things = (thing for module in modules for thing in vars(module).values())
    kernels = {k for k in things if isinstance(k, Dispatcher) and k.targetoptions.get("fastmath")}
    assert len(kernels) > 5
    for kernel in kernels:
        parts = ast.walk(ast.parse(inspect.getsource(kernel.py_func)))
        assert not any(isinstance(part, ast.Pow) for part in parts), kernel


@pytest.mark.slow
def test_bilateral_gives_the_same_bits_after_another_kernel_was_compiled(tmp_path):
    program = textwrap.dedent("""
        import numpy as np, xarray as xr
        from flowtex_nodes.filters.edges import bilateral

        data = np.random.default_rng(0).random((3, 2, 20, 20), np.float32)
        planes = (xr.DataArray(each, dims=("direction", "y", "x")) for each in data)
        print(bilateral.function(*planes, sigma=2, contrast=1).data.tolist())
    """)
    another = (
        "import numba, numpy; numba.njit(error_model='numpy')(lambda x: x**2)(numpy.float32(1))"
    )
    results = [
        subprocess.check_output(
            [sys.executable, "-c", before + program],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / folder)},
        )
        for folder, before in (("first", ""), ("later", another))
    ]
    assert results[0] == results[1]
