"""Running the test tensors of a bioimage.io model through its steps and its network."""

import numpy as np
import xarray as xr

from flowtex import FlowtexError
from flowtex_nodes.networks.description import TensorDescription
from flowtex_nodes.networks.network import Network, as_image
from flowtex_nodes.networks.statistics import tensor_statistics
from flowtex_nodes.networks.steps import process_tensor


def measures_raw_tensors(network: Network) -> bool:
    """Tell whether a step's statistics are those of the tensor before any earlier step changed it.

    The format leaves that open. bioimageio.core measures the raw tensor, and authors' own code
    mostly what the step is given. So where it matters, the test tensors decide.
    """
    tensors = [*network.inputs, *network.described_outputs.values()]
    if not any(step.takes_statistics for each in tensors for step, _ in each.steps[1:]):
        return False
    for from_raw in (False, True):
        try:
            _run_test_tensors(network, from_raw=from_raw)
        except FlowtexError:
            continue
        return from_raw
    return False


def self_test(network: Network) -> list[str]:
    """Say how near the network comes to its test outputs. Raise if it is too far from them."""
    return _run_test_tensors(network, from_raw=measures_raw_tensors(network))


def _run_test_tensors(network: Network, *, from_raw: bool) -> list[str]:
    tested = [each for each in network.described_outputs.values() if each.test_file]
    if not (tested and all(each.test_file for each in network.inputs)):
        return [] if network.package.is_plain_onnx else ["It has no test tensors."]
    tensors = {each.name: _test_tensor(network, each) for each in [*network.inputs, *tested]}
    made: dict[str, list[np.ndarray]] = {each.name: [] for each in tested}
    for sample in range(len(tensors[network.inputs[0].name])):
        raw = {each.name: tensors[each.name][sample] for each in network.inputs}
        inputs = [_apply_steps(each, raw[each.name], raw, from_raw) for each in network.inputs]
        times = network.magnification
        inputs = [each.repeat(times, -2).repeat(times, -1) for each in inputs]
        for each, data in zip(tested, network.run(inputs, list(made)), strict=True):
            made[each.name].append(_apply_steps(each, data, raw, from_raw))
    lines = []
    for each in tested:
        found, expected = np.array(made[each.name], float), tensors[each.name].astype(float)
        if found.shape != expected.shape:
            raise FlowtexError(f"its output '{each.name}' and {each.test_file} differ in shape")
        relative, absolute, per_million = each.tolerance
        wrong = np.mean(~np.isclose(found, expected, relative, absolute, equal_nan=True))
        most = np.nanmax(abs(found - expected))
        if wrong * 1e6 > per_million:
            raise FlowtexError(
                f"it does not reproduce its test output {each.test_file}: {wrong:.2%} of the "
                f"values differ, by up to {most:.2g}"
            )
        lines.append(f"Its output '{each.name}' reproduces {each.test_file} within {most:.2g}.")
    return lines


def _test_tensor(network: Network, tensor: TensorDescription) -> np.ndarray:
    """Return a test tensor as `(sample, channel, z, y, x)`."""
    data, axes = network.package.tensor(str(tensor.test_file)), tensor.axes
    if data.ndim != len(axes):
        raise FlowtexError(f"{tensor.test_file} has {data.ndim} axes, not {len(axes)}")
    samples = range(data.shape[axes.index("b")] if "b" in axes else 1)
    return np.stack([as_image(data, axes, sample) for sample in samples])


def _apply_steps(
    tensor: TensorDescription, data: np.ndarray, inputs: dict[str, np.ndarray], from_raw: bool
) -> np.ndarray:
    """Apply a tensor's steps to a whole array, by the nodes that a graph applies them with."""

    def wrapped(array: np.ndarray) -> xr.DataArray:
        return xr.DataArray(array.astype(np.float32), dims=("channel", "z", "y", "x"))

    raw = image = wrapped(data)
    for step, reference in tensor.steps:
        own = raw if from_raw else image
        measured = step.measured(own, wrapped(inputs[reference]) if reference else own)
        statistics = [tensor_statistics(each, step=step) for each in measured]
        image = process_tensor(image, *statistics, step=step)
    return image.data
