"""`flowtex demo`: shipped graphs on sample images, with pictures of their stages."""

from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import options as o


def demo(
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="DIR", help="The folder for the pictures.")
    ] = Path("flowtex-demo"),
    overwrite: o.Overwrite = False,
) -> None:
    """Run classify and both papers' graphs on real photographs, and picture every step."""
    from flowtex.cli.tour import tour

    tour(out, overwrite=overwrite)
