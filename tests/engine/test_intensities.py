"""An `Intensities` port gets a file's own values, and its no data hides nothing else."""

import numpy as np
import pytest
import xarray as xr

import flowtex
from flowtex import Intensities, Planes, Table, Valid, node, reduce


def _first(partials):
    return next(partials)


@reduce(combine=_first, grid=1)
def tally_intensities(other: Planes, image: Intensities, valid: Valid) -> Table:
    found = {"valid": valid.data.sum(), "mean": np.nanmean(image.data), "other": other.data.max()}
    return xr.Dataset({name: ("row", [value]) for name, value in found.items()})


@node
def unchanged_planes(image: Planes) -> Planes:
    return image


@pytest.mark.parametrize(("wired", "valid"), [("image", 12), ("main", 12), ("copy", 11)])
def test_intensities_are_the_files_own(tmp_path, wired, valid):
    (graph := tmp_path / "a.yaml").write_text(
        "flowtex: 1\ninputs: [main, image]\nnodes:\n"
        f"  copy: {{use: unchanged_planes, in: {'image' if wired == 'copy' else 'main'}}}\n"
        f"  sums: {{use: tally_intensities, in: {{other: main, image: {wired}}}}}\n"
        "outputs: {sums: sums}\n"
    )
    main, image = np.full((2, 3, 4), 50, np.float32)
    image[0, 0] = 50 if wired == "main" else np.nan
    row = flowtex.load(graph).table(main, inputs={"image": image}, range=(0, 100)).iloc[0]
    assert row.tolist() == [valid, 50, 0.5]
