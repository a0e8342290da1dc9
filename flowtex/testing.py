"""Your own tests can check here that a node keeps its contract."""

from typing import Any

import numpy as np
import xarray as xr

from flowtex.compute.probe import Probe
from flowtex.compute.seams import check_steps
from flowtex.contract.node import Node
from flowtex.contract.ports import Dims
from flowtex.contract.signature import REQUIRED
from flowtex.errors import FlowtexError, NodeError, suggest
from flowtex.graph.graph import Graph, Ref, Use
from flowtex.graph.params import Setting, validate_setting
from flowtex.plan.lower import Lowering

_SIDE = 64
_EXAMPLE_DIMS: dict[str, list[Any]] = {
    "scale": [4.0, 8.0],
    "channel": ["red", "green", "blue"],
    "orientation": [0.0, 45.0, 90.0, 135.0],
}


class Fault(FlowtexError, AssertionError):
    """A node breaks its contract. Test runners show it as a failed assertion."""


def check_node(node: Node, *inputs: Any, **keywords: Any) -> None:
    """Raise an error unless a node gives the same result on tiles as on the whole image.

    It catches too small a halo, and says what the halo should be. It also catches a statistic of
    the tile, a result of the wrong dims or size, a changed input, and unseeded randomness. A node
    that names `z` is also cut into slabs, on a volume of cubic voxels that is built from the middle
    plane of each input.

    Parameters
    ----------
    node
        The node to check.
    *inputs
        Its inputs, as in a call of the node. Image ports that are left out get random data with the
        dims that they ask for.
    **keywords
        Its parameters, and any inputs by name.
    """
    given = dict(zip(node.ports, inputs, strict=False))
    given |= {
        name: each for name, each in keywords.items() if isinstance(each, xr.DataArray | xr.Dataset)
    }
    settings = {name: value for name, value in keywords.items() if name not in given}
    arrays = [each for each in given.values() if not isinstance(each, xr.Dataset)]
    shape = np.shape(arrays[0])[-2:] if arrays else (_SIDE, _SIDE)
    for name, port in node.ports.items():
        if name not in given and not port.optional:
            if port.dims is None:
                raise TypeError(f"check_node needs a value for the port '{name}'")
            given[name] = _example(port.dims, shape)
    rasters = {
        n: _raster(each, node, n) for n, each in given.items() if not isinstance(each, xr.Dataset)
    }
    values = {Ref(name): each for name, each in given.items() if name not in rasters}
    try:
        use = _use(node, list(given), settings)
        graph = Graph("check_node", "", {}, tuple(rasters), {use.name: use}, {}, {})
        lowering = Lowering(graph, Probe(rasters, values), {}, aspect=1)
        lowering.add_use(use)
        check_steps(Probe(rasters, values), lowering.steps.values(), set(lowering.steps))
    except (FlowtexError, NodeError) as error:
        raise Fault(str(error)) from error.__cause__


def _use(node: Node, ports: list[str], settings: dict[str, Any]) -> Use:
    code = node.function.__code__
    where = f"{code.co_filename}:{code.co_firstlineno}"
    for name in settings.keys() - node.parameters.keys():
        raise TypeError(f"{node.name} has no parameter '{name}'. {suggest(name, node.parameters)}")
    params = {}
    for name, parameter in node.parameters.items():
        if (value := settings.get(name, parameter.default)) is REQUIRED:
            raise TypeError(f"check_node needs a value for the parameter '{name}'")
        params[name] = validate_setting(parameter, Setting(value, where), node.name)
    inputs = {port: Ref(port) for port in ports}
    return Use("node", node, inputs, params, {}, "image" if node.learns else None, None, where)


def _example(dims: Dims, shape: tuple[int, ...]) -> xr.DataArray:
    random = np.random.default_rng(0)
    if dims.labels:
        patches = random.integers(1, 4, [size // 5 + 1 for size in shape], np.uint16)
        return xr.DataArray(
            patches.repeat(5, 0).repeat(5, 1)[: shape[0], : shape[1]], dims=("y", "x")
        )
    leading = [dim for dim in dims.required if dim not in ("z", "y", "x", "sample")]
    coords = {dim: _EXAMPLE_DIMS.get(dim, [1, 2, 3]) for dim in leading or ["channel"] * dims.open}
    data = random.random((*map(len, coords.values()), *shape), np.float32)
    return xr.DataArray(data, coords, (*coords, "y", "x"))


def _raster(given: Any, node: Node, port: str) -> xr.DataArray:
    if not isinstance(given, xr.DataArray):
        given = xr.DataArray(given, dims=("y", "x", "channel")[: np.ndim(given)])
    dims = (node.ports.get(port) or node.signature.any_port).dims  # type: ignore[union-attr]
    labels = dims and dims.labels is not False and given.dtype.kind != "f"
    given = given.isel(z=given.sizes["z"] // 2, drop=True) if "z" in given.dims else given
    raster = given.drop_vars(["y", "x"], errors="ignore").transpose(..., "y", "x")
    return raster.astype(np.uint16 if labels else np.float32)
