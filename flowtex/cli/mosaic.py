"""`flowtex mosaic`: neighbouring scenes as one image."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from flowtex.cli import options as o


def mosaic(
    scenes: Annotated[
        list[str],
        typer.Argument(metavar="SCENE...", help="Georeferenced files. A+B joins band files."),
    ],
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="MOSAIC.vrt", help="The file to write.")
    ],
    nodata: o.NoData = None,
    resampling: Annotated[
        Literal["nearest", "bilinear"],
        typer.Option(help="For files on another grid than the first. Masks need nearest."),
    ] = "nearest",
    overwrite: o.Overwrite = False,
) -> None:
    """Join neighbouring scenes into one image. Where they overlap, the later one is on top."""
    from flowtex.api.options import Options
    from flowtex.api.writing import refuse_replacing
    from flowtex.cli.vrt import Mosaic
    from flowtex.view import files

    files.check(out, [".vrt"], overwrite=overwrite)
    joined = Mosaic.of(scenes, Options.of(nodata=nodata).reading.nodata)
    documents = joined.documents(out.resolve(), resampling)
    refuse_replacing(joined.files, *documents)
    for path in documents:
        files.check(path, [".vrt"], overwrite=overwrite)
    for path, text in documents.items():
        files.save(path, text, overwrite=overwrite)
    height, width = joined.grid.shape
    beside = f", and {len(documents) - 1} more .vrt beside it" if len(documents) > 1 else ""
    print(f"wrote {out}, of {width:,} x {height:,} pixels{beside}")
