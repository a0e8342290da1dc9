"""The steps of a node with fixed windows: one makes the windows, and others join their results."""

import math
from collections.abc import Sequence
from dataclasses import replace

from flowtex.contract.lattice import AxisWindows, Lattice
from flowtex.contract.node import Node, rule_as_size, rule_per_axis
from flowtex.contract.stitching import STITCH
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.plan.steps import VALID, AxisGeometry, Step

MOST_CELLS = 2**26
"""The most cells that one window may have."""


def on_windows(step: Step, node: Node) -> Step:
    """Lay out a node's windows, and return its step changed to compute one window for each cell.

    The step's result is thus a coarse raster of whole windows, which `blending` joins.
    """
    params, in_volume = step.params, not step.by_plane
    rules = node.window, node.least_window or node.window, node.overlap
    along_z, *in_plane = zip(*(rule_per_axis(r, params, in_volume) for r in rules), strict=True)
    halo, factor, align = (
        rule_as_size(rule, params, in_volume) for rule in (node.halo, node.coarsen, node.align)
    )

    def row(lengths: Sequence[int], halo: int, factor: int, align: int) -> AxisWindows:
        side, least, overlap = lengths
        unit, size = math.lcm(factor, align), side - 2 * halo * step.trims
        pitch = (side - 2 * halo - overlap) // unit * unit
        if size % factor:
            raise FlowtexError(f"its window of {side} cells must be a multiple of {factor}")
        if overlap < 0 or pitch <= 0 or 2 * overlap > side - 2 * halo:
            raise FlowtexError(
                f"its window of {side} cells is too small for an overlap of {overlap} and a halo "
                f"of {halo}. The overlap may be up to half of what the halo leaves of the window."
            )
        margin = 0 if step.trims else halo
        least = max(min(least, side) - side + size, factor)
        return AxisWindows(
            *(each // factor for each in (size, pitch, margin, overlap, unit, least))
        )

    z = row(along_z, halo.depth, factor.depth, align.depth) if in_volume else AxisWindows()
    y, x = (row(each, halo.side, factor.side, align.side) for each in in_plane)
    pitch = min(y.pitch, x.pitch)  # The cells of a raster are square.
    lattice = Lattice(z, y._replace(pitch=pitch), x._replace(pitch=pitch))
    if math.prod(lattice.shape) > MOST_CELLS:
        raise FlowtexError(f"its windows may have at most {MOST_CELLS:,} cells")
    objects = any(port.dims and port.dims.objects for port in node.signature.outputs.values())
    if objects and any(each.overlap < 2 for each in lattice if each.size > 1):
        raise FlowtexError(
            "its objects are stitched where windows overlap, so it needs an `overlap`. Make that "
            "wider than the objects."
        )
    z_halo = halo.depth if step.trims and step.takes_z else 0
    return replace(
        step,
        lattice=lattice,
        stride=step.stride * pitch,
        halo=halo.side * step.trims,
        align=1,
        z=step.z._replace(stride=step.z.stride * z.pitch, halo=z_halo, align=1),
    )


def blending(windows: Step, ref: Ref) -> Step:
    """Return the step that joins the windows of one result into a raster."""
    side, depth = windows.window_cell
    return Step(
        f"{ref}:blend",
        "blend",
        {"in": ref},
        grid=windows.stride,
        stride=side,
        z=AxisGeometry(windows.cell.depth, depth),
        use=windows.use,
        scale=windows.scale,
        lattice=windows.lattice,
    )


def stitching(windows: Step, ref: Ref, valid: Ref) -> Step:
    """Return the reduce that numbers the objects of one result. Its halo reaches their windows."""
    assert windows.use and windows.lattice
    side, depth = windows.window_cell
    z, y, x = (row.size - row.pitch + (row.size > 1) for row in windows.lattice)
    return Step(
        f"{ref}:stitch",
        "reduce",
        {"ids": ref, VALID.name: valid},
        params={"lattice": windows.lattice},
        grid=side,
        stride=side,
        halo=max(y, x),
        z=AxisGeometry(depth, depth, z, aspect=windows.z.aspect),
        node=STITCH,
        use=replace(windows.use, fit="image"),
        scale=windows.scale,
        by_plane=windows.by_plane,
    )
