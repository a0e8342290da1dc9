"""The pretrained network of `classify`, against the same layers written with SciPy."""

import numpy as np
import xarray as xr
from scipy import signal
from skimage import data

from flowtex_nodes.patterns import network
from flowtex_nodes.patterns.network import HALO, LAYERS, STEP, pattern_features


def plain_layer(name, maps):
    """Pad with zeros and keep the size, as the network does in training."""
    weights, layer = np.load(network.WEIGHTS), LAYERS[name]
    side, stride = layer.side, layer.stride
    padded = np.pad(maps, [(0, 0), *[((side - 1) // 2,) * 2] * 2])
    sums = [signal.correlate(padded, unit, "valid")[0] for unit in np.float64(weights[name])]
    sums = np.array(sums)[:, ::stride, ::stride] + weights[f"{name} biases"][:, None, None]
    return np.maximum(sums, 0) if layer.rectified else sums


def test_it_gives_what_the_network_gave_in_training():
    window = np.float32(data.coins()[: 2 * HALO + 16, : 2 * HALO + 32] / 100 - 1)
    expected = network.through_layers(
        window[None], plain_layer, lambda fine, coarse: fine + coarse.repeat(2, 1).repeat(2, 2)
    )
    found = pattern_features.function(xr.DataArray(window, dims=("y", "x")))
    margin = HALO // STEP
    assert found.shape == (32, 4, 8)
    np.testing.assert_allclose(found, expected[:, margin:-margin, margin:-margin], atol=1e-3)
    assert found.std(["y", "x"]).min() > 1e-2
