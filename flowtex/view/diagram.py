"""Draw a graph as boxes and wires, with dims on the wires, as Mermaid text or as a picture."""

import io
import itertools
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from flowtex.graph.document import LABELS
from flowtex.graph.graph import TRAINING_LABELS, Ref
from flowtex.plan.plan import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Role = Literal["input", "node", "learner", "output"]

_COLOURS: dict[Role, tuple[str, str]] = {
    "input": ("#e3f3e6", "#3f8f52"),
    "node": ("#eaf1fb", "#4a78b5"),
    "learner": ("#fdf0dc", "#c98222"),
    "output": ("#f1e9fa", "#8657b8"),
}
"""The colours of a box's fill and outline."""
_INK, _FAINT, _WIRE = "#1d2530", "#566170", "#8a94a3"
_TITLE, _DETAIL = 10.0, 8.0
"""Font sizes in points, which are also the layout's unit."""
_LONGEST_SIDE = 16_000
"""A picture has at most this many pixels on a side."""


@dataclass(frozen=True)
class Block:
    title: str
    detail: str
    role: Role


@dataclass(frozen=True)
class Arrow:
    source: Block
    text: str
    targets: tuple[Block, ...]
    value: bool
    """Whether it carries a value rather than a raster."""


@dataclass(frozen=True)
class Diagram:
    blocks: tuple[Block, ...]
    """Each block is listed after those that feed it."""
    wires: tuple[Arrow, ...]


def dims_text(sizes: Mapping[str, int | None]) -> str:
    """Describe a raster's dims, given the sizes of those ahead of y and x."""
    return ", ".join([*(f"{dim} {size or ''}".strip() for dim, size in sizes.items()), "y", "x"])


def diagram(plan: Plan, outputs: Mapping[str, Ref] | None = None) -> Diagram:
    """Describe the nodes behind `outputs`, by default the graph's. `plan` must cover them all."""
    graph, outputs = plan.graph, outputs or plan.graph.outputs
    uses = graph.needed_for(outputs.values())
    blocks = {name: Block(name, "input", "input") for name in graph.inputs}
    if any(TRAINING_LABELS in use.live_inputs.values() for use in uses):
        blocks[TRAINING_LABELS.name] = Block(LABELS, "only in training", "input")
    readers: dict[Ref, list[Block]] = {}
    for use in uses:
        detail = f"{use.node.name}, fit: {use.fit}" if use.fit else use.node.name
        blocks[use.name] = Block(use.name, detail, "learner" if use.fit else "node")
        for ref in dict.fromkeys(use.live_inputs.values()):
            readers.setdefault(ref, []).append(blocks[use.name])
    ends = [Block(name, "output", "output") for name in outputs]
    for block, ref in zip(ends, outputs.values(), strict=True):
        readers.setdefault(ref, []).append(block)

    def wire(ref: Ref) -> Arrow:
        sizes = plan.dims.get(ref, {})
        text = "value"
        if sizes is not None:
            # How many classes there are is learned, so a plan's count is only its dummy fit's.
            text = dims_text({dim: None if dim == "class" else n for dim, n in sizes.items()})
        port = "" if ref.port == "out" else f"{ref.port}: "
        return Arrow(blocks[ref.name], port + text, tuple(readers[ref]), sizes is None)

    return Diagram((*blocks.values(), *ends), tuple(map(wire, readers)))


def mermaid(drawn: Diagram) -> str:
    def quoted(text: str) -> str:
        return re.sub(r"[^\w .,:/-]", lambda sign: f"#{ord(sign[0])};", text)

    ids = {block: f"n{number}" for number, block in enumerate(drawn.blocks)}
    lines = ["flowchart TD"]
    for block, name in ids.items():
        label = f'"<b>{quoted(block.title)}</b><br>{quoted(block.detail)}"'
        shape = f"([{label}])" if block.role in ("input", "output") else f"({label})"
        lines.append(f"{name}{shape}:::{block.role}s")
    for wire in drawn.wires:
        arrow = f'{"-.->" if wire.value else "-->"}|"{quoted(wire.text)}"|'
        lines += [f"{ids[wire.source]} {arrow} {ids[target]}" for target in wire.targets]
    for role, (fill, outline) in _COLOURS.items():
        lines.append(f"classDef {role}s fill:{fill},stroke:{outline},color:{_INK}")
    return "\n    ".join(lines) + "\n"


def picture(drawn: Diagram, kind: str) -> bytes:
    """Draw a diagram in the format `kind`, which is `svg` or `png`."""
    import matplotlib.style

    settings = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "flowtex"}
    dateless = {"Date": None} if kind == "svg" else {}
    content = io.BytesIO()
    with matplotlib.style.context(["default", settings]):
        figure = _figure(drawn)
        dpi = min(144, _LONGEST_SIDE / max(figure.get_size_inches()))
        figure.savefig(content, format=kind, dpi=dpi, metadata=dateless)
    return content.getvalue()


def _figure(drawn: Diagram) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
    from matplotlib.path import Path
    from matplotlib.textpath import text_to_path

    from flowtex.view.layout import lay_out

    bold, plain = FontProperties(size=_TITLE, weight="bold"), FontProperties(size=_DETAIL)

    def width(text: str, font: FontProperties) -> float:
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]

    # A wire's text is a vertex too, so that it gets room of its own.
    sizes: dict[Hashable, tuple[float, float]] = {}
    edges: list[tuple[Hashable, Hashable]] = []
    for block in drawn.blocks:
        sizes[block] = max(width(block.title, bold), width(block.detail, plain)) + 20, 32
        for wire in (wire for wire in drawn.wires if wire.source == block):
            sizes[wire] = width(wire.text, plain) + 4, 13
            edges += [(block, wire), *((wire, target) for target in wire.targets)]
    layout = lay_out(sizes, edges)

    figure = Figure((layout.size[0] / 72, layout.size[1] / 72))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, layout.size[0]), ylim=(layout.size[1], 0))
    axes.set_axis_off()
    for (source, target), route in layout.routes.items():
        points = [route[0]]
        for (x0, y0), (x1, y1) in itertools.pairwise(route):
            points += [(x0, (y0 + y1) / 2), (x1, y0 + (y1 - y0) / 4), (x1, y1)]
        path = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
        dashed = any(isinstance(end, Arrow) and end.value for end in (source, target))
        axes.add_artist(PathPatch(path, fill=False, color=_WIRE, ls="--" if dashed else "-"))
        if isinstance(target, Block):
            x, y = route[-1]
            axes.add_artist(Polygon([(x, y), (x - 2.5, y - 5), (x + 2.5, y - 5)], color=_WIRE))
    for vertex, (x, y) in layout.centres.items():
        centred: dict[str, Any] = {"ha": "center", "va": "center_baseline"}
        if isinstance(vertex, Arrow):
            axes.text(x, y, vertex.text, font=plain, color=_FAINT, **centred)
        elif isinstance(vertex, Block):
            (across, down), (fill, outline) = sizes[vertex], _COLOURS[vertex.role]
            style = f"round,pad=0,rounding_size={15 if vertex.role in ('input', 'output') else 5}"
            corner = x - across / 2, y - down / 2
            axes.add_artist(FancyBboxPatch(corner, across, down, style, fc=fill, ec=outline))
            axes.text(x, y - 6, vertex.title, font=bold, color=_INK, **centred)
            axes.text(x, y + 7, vertex.detail, font=plain, color=_FAINT, **centred)
    return figure
