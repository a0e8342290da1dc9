"""The nodes that run an ONNX network, and the graph that `use: net.onnx` stands for."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Asset, Device, Dims, FlowtexError, Window, graph_format, node, rewrap
from flowtex_nodes.networks import wiring
from flowtex_nodes.networks.network import Network, load_network
from flowtex_nodes.networks.package import File, Package, errors_naming, is_network
from flowtex_nodes.networks.self_test import self_test
from flowtex_nodes.networks.steps import as_channels
from flowtex_nodes.networks.tiling import WindowOptions, tiling

RUNTIME_BYTES = 100_000_000
NetworkInput = Annotated[xr.DataArray, Dims(..., "z?", "y", "x", labels=None)]
_Cells = Annotated[int, Field(ge=0, le=16_384)]
_CellsByAxis = _Cells | tuple[_Cells, ...] | None


class NetworkFile(Asset):
    """An ONNX file, or a bioimage.io description, folder or zip.

    A path such as `model.ftx/files/1/net.onnx` names the copy that a model file carries.
    """

    def __init__(self, path: str | Path) -> None:
        path = Path(path).expanduser()
        archive = next(filter(Path.is_file, path.parents), None)
        self.member = path.relative_to(archive).as_posix() if archive else ""
        super().__init__(archive or path)

    def carried_files(self) -> Mapping[str, File]:
        with errors_naming(self.path):
            return Package(self.path, self.member).files()

    @cached_property
    def _files(self) -> list[Path]:
        unzipped = [each for each in self.carried_files().values() if isinstance(each, Path)]
        return unzipped or [self.path]

    def files(self) -> list[Path]:
        return self._files

    def hash_files(self, files: list[Path] | None = None) -> str:
        return super().hash_files(files) + self.member

    def memory(self) -> int:
        """Return the memory of the runtime, and of the weights as read and as rearranged."""
        return RUNTIME_BYTES + 4 * super().memory()

    @property
    def network(self) -> Network:
        return self.load(load_network, self.member)

    def pixel_size(self) -> tuple[float, str] | None:
        return self.network.inputs[0].pixel_size

    def magnification(self) -> int:
        return self.network.magnification

    def self_test(self) -> list[str]:
        lines = [f"Left out: {reason}." for reason in self.network.left_out.values()]
        if size := self.pixel_size():
            lines.append(f"It is described for pixels of {size[0]:g} {size[1]}.")
        with errors_naming(self.path):
            return [*lines, *self_test(self.network)]


@graph_format
def network_graph(path: Path) -> dict[str, Any] | None:
    """Return the graph that runs the network in a file, if the file holds one."""
    if not is_network(path):
        return None
    if not (file := NetworkFile(path)).network.outputs:
        tested = " ".join(file.self_test())
        raise FlowtexError(f"{path}: flowtex can lay none of its outputs over an image. {tested}")
    return wiring.graph_of(file.network, path)


@lru_cache(maxsize=16)
def _tiling(file: NetworkFile, outputs: tuple[str, ...], *lengths: Any) -> WindowOptions:
    return tiling(file.network, file.network.chosen(outputs), *lengths)


def _rule(option: str) -> Callable[..., Any]:
    """Return a function that gives one option of `@node` for the network in `file`."""

    def rule(file: NetworkFile, outputs: Any, window: Any, halo: Any, overlap: Any) -> Any:
        return getattr(_tiling(file, outputs, window, halo, overlap), option)

    return rule


def _channels(file: NetworkFile, outputs: tuple[str, ...]) -> dict[str, list[str]]:
    chosen = file.network.chosen(outputs)
    names = [name for each in chosen for name in each.channels]
    if len(set(names)) < len(names):
        names = [f"{each.name} {name}" for each in chosen for name in each.channels]
    return {"channel": names}


_RULES: dict[str, Any] = {option: _rule(option) for option in WindowOptions._fields}
_on_windows = node(
    **_RULES,
    by_plane=lambda file: not file.network.is_3d,
    sizes=_channels,
    grid=1,
    cost=200,
    extra="onnx",
)


@_on_windows
def network(
    *,
    file: NetworkFile,
    outputs: tuple[str, ...] = (),
    window: _CellsByAxis = None,
    halo: _CellsByAxis = None,
    overlap: _CellsByAxis = None,
    device: Device = "cpu",
    place: Window,
    **images: NetworkInput,
) -> Annotated[xr.DataArray, Dims("channel", "z?", "y", "x")]:
    """Run an ONNX network on its inputs as they are. It needs the extra `onnx`.

    `use: net.onnx` or `use: bioimageio.yaml` wires this node together with the scaling of its
    inputs. The first input's port is `image`, and further ones have the names of their tensors.

    file
        An ONNX file, or a bioimage.io description, folder or zip.
    outputs
        The output tensors whose channels make up the result. By default it is the first.
    window
        The side of the windows that the network sees, or one for each of z, y and x.
    halo
        The pixels that are discarded at the sides of a window, where another follows. By default
        it is the described halo, or else as far as the network is measured to see.
    overlap
        The pixels across which neighbouring windows are blended. By default there are none if the
        halo is as wide as the network sees.
    device
        `cuda` runs the network on a GPU.
    """
    data = _run(file, outputs, (window, halo, overlap), device, place, images)
    dims = ("channel", "z", "y", "x") if file.network.is_3d else ("channel", "y", "x")
    return rewrap(images["image"], data, dims, _channels(file, outputs))


@_on_windows
def network_labels(
    *,
    file: NetworkFile,
    outputs: Annotated[tuple[str, ...], Field(max_length=1)] = (),
    window: _CellsByAxis = None,
    halo: _CellsByAxis = None,
    overlap: _CellsByAxis = None,
    device: Device = "cpu",
    place: Window,
    **images: NetworkInput,
) -> Annotated[xr.DataArray, Dims("z?", "y", "x", labels=True)]:
    """Run an ONNX network whose output holds class ids, which must not be blended.

    Its ports and parameters are those of `network`.
    """
    ids = _run(file, outputs, (window, halo, overlap), device, place, images)[0]
    ids = ids if ids.dtype.kind == "i" else ids.astype(np.int64)
    return xr.DataArray(ids, dims=("z", "y", "x")[-ids.ndim :])


def _run(
    file: NetworkFile,
    outputs: tuple[str, ...],
    lengths: tuple[Any, ...],
    device: str,
    place: Window,
    images: Mapping[str, xr.DataArray],
) -> np.ndarray:
    """Run the network on one window, which is mirrored out only as far as the network needs."""
    net, chosen = file.network, file.network.chosen(outputs)
    if sorted(ports := wiring.input_names(net)) != sorted(images):
        raise FlowtexError(f"its ports are {', '.join(ports)}")
    if net.is_3d and "z" not in images["image"].dims:
        raise FlowtexError(
            "the network works on volumes, and was given a picture. Give it a stack with its voxel "
            "size, if need be with --stated-pixel-size Z,Y,X, and without --by-plane or --plane z."
        )
    factor, crop = np.array(chosen[0].factor), np.array(chosen[0].crop)
    margin = np.array(_tiling(file, outputs, *lengths).halo) if crop.any() else crop
    real = place.box & place.whole.grown(int(margin[1]), int(margin[0]))
    arrays = [as_channels(images[port]) for port in ports]
    shape = [sizes.round_up(n) for sizes, n in zip(net.sizes, (1, *real.shape)[-3:], strict=True)]
    given = [_resized(each[..., *real.within(place.box)], shape) for each in arrays]
    made = net.run(given, [each.name for each in chosen], device)
    data = np.concat(made) if len(made) > 1 else made[0]
    data = data[:, *(slice(n, None) for n in (margin - crop) // factor)]
    data = _resized(data, (arrays[0].shape[1:] - 2 * margin) // factor)
    return data if net.is_3d else data[:, 0]


def _resized(data: np.ndarray, shape: Any) -> np.ndarray:
    """Cut or mirror the far end of each axis of `(channel, z, y, x)`, to give it a shape."""
    data = data[:, *map(slice, shape)]
    lacking = [(0, 0), *((0, n - has) for n, has in zip(shape, data.shape[1:], strict=True))]
    return np.pad(data, lacking, "symmetric") if any(n for _, n in lacking) else data
