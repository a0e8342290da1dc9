import numpy as np
import pytest

from flowtex_nodes.networks.runtime import open_session
from flowtex_nodes.pretrained.graph_writer import GraphWriter, quantised


@pytest.mark.parametrize("inputs", [2, 7, 64])
@pytest.mark.parametrize("mean", [0, 5, -5])
def test_bytes_give_what_floats_do_and_cannot_overflow_sixteen_bits(inputs, mean):
    random = np.random.default_rng(inputs)
    matrix = np.float32(random.normal(mean, 1, (40, inputs)))
    matrix[0] = 0
    rows, biases = random.random((30, inputs), np.float32), random.random(40, np.float32)
    pairs = np.add.reduceat(quantised(matrix)[0], range(0, inputs, 2), axis=1, dtype=int)
    assert 255 * np.abs(pairs).max() < 2**15

    graph = GraphWriter()
    outputs = [linear("rows", matrix, biases) for linear in (graph.linear, graph.quantised_linear)]
    floats, rounded = open_session(graph.model({"rows": inputs}, outputs)).run(None, {"rows": rows})
    np.testing.assert_allclose(floats, rows @ matrix.T + biases, rtol=1e-4, atol=1e-4)
    # A weight keeps at least seven bits, and an input eight.
    assert (np.abs(rounded - floats) <= inputs * np.abs(matrix).max(axis=1) / 2**6).all()
