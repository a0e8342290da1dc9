"""`flowtex show`: draw a graph."""

from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import options as o


def show(
    graph: o.Graph,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="FILE", help="Ends in .svg, .png or .mmd (Mermaid)."),
    ] = None,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw a graph with the dims on its edges: as Mermaid text, or with -o as a picture."""
    from flowtex.view import files
    from flowtex.view.diagram import diagram, mermaid, picture

    if out:
        files.check(out, (".svg", ".png", ".mmd"), overwrite=overwrite)
    drawn = diagram(o.load_pipeline(graph, settings, plugins).check())
    if not out:
        print(mermaid(drawn), end="")
        return
    kind = out.suffix.lower().removeprefix(".")
    content = mermaid(drawn).encode() if kind == "mmd" else picture(drawn, kind)
    files.save(out, content, overwrite=overwrite)
    print(f"wrote {out}")
