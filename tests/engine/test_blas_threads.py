"""The number of BLAS's threads changes its rounding, so every node must run with one."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import flowtex
from flowtex import Channels, node


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@node
def most_blas_threads(image: Channels) -> Channels:
    return image * 0 + max(blas_threads())


@pytest.mark.parametrize("workers", [1, 2])
def test_nodes_get_one_thread_and_the_user_gets_their_own_number_back(graph, noise, workers):
    pipeline = flowtex.load(graph("out: {use: most_blas_threads, in: image}"))
    options = {"tile": 64, "workers": workers, "cache": False}
    with threadpool_limits(3, "blas"):
        np.testing.assert_array_equal(pipeline.run(noise, **options)["out"], 1)
        assert blas_threads() == {3}
        pipeline.write(noise, "out.zarr", **options)
        assert blas_threads() == {3}


@pytest.mark.slow
def test_a_copy_of_blas_that_a_kernel_loads_later_is_limited_too():
    program = textwrap.dedent("""
        from threadpoolctl import threadpool_info
        from flowtex.run.native import one_blas_thread

        with one_blas_thread():
            import scipy.linalg.cython_blas
            print(max(pool["num_threads"] for pool in threadpool_info()))
    """)
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    assert printed.strip() == "1"
