"""These tests check what the layers hold, without napari."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from flowtex.api.options import Options
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.paint import pyramid as pyramids
from flowtex.paint.crops import Crop
from flowtex.paint.preview import CENTRAL_SIDE, PIECE, predicted_region, split_region
from flowtex.paint.pyramid import Pyramid
from flowtex.paint.reader import ImageReader
from flowtex.paint.sections import Section
from flowtex.paint.stroke_buffer import StrokeBuffer
from flowtex.store.cache import scratch_cache

SLIDE = Strokes("slide", Grid(100_000, 150_001))
FLAT = Section((), SLIDE.grid.box.through(0, 1), (1, 1, 1), "pixel", None)


@pytest.fixture
def opened(tmp_path):
    with scratch_cache() as cache:

        def pyramid(pixels, name="xy", **how):
            if pixels is not None:
                tifffile.imwrite(tmp_path / "a.tif", pixels, **how)
            reader = ImageReader(str(tmp_path / "a.tif"), Options(), cache)
            return Pyramid(reader, replace(reader.section, name=name))

        yield pyramid


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1, 4), (4, 1), (2, 8)])
def test_a_paste_puts_each_value_at_its_pixels(ours, theirs):
    source, target = (
        Crop(Box(8, 16, 64, 72).coarsened(theirs), theirs),
        Crop(Box(4, 3, 9, 30), ours),
    )
    data = np.random.default_rng(0).integers(1, 99, source.cells.shape)
    image, held = np.zeros((200, 200), int), np.zeros(target.cells.shape, int)
    image[source.box.slices] = data.repeat(theirs, 0).repeat(theirs, 1)
    target.paste(held, source, data)
    assert held.any() and (held == image[::ours, ::ours][target.cells.slices]).all()


def test_the_brush_holds_a_screen_and_a_thin_stroke_shows_at_any_zoom():
    strokes = SLIDE.painted((), Box(70_001, 90_003, 70_002, 90_004), np.array([[3]]))
    for side in (300, 5000, 40_000, 200_000):
        view = Box(70_000, 90_000, 70_000, 90_000).grown(side) & SLIDE.grid.box
        work = StrokeBuffer.of(strokes, FLAT, (), view)
        assert work.ids.size < 3000**2 and work.covers((), view) and work.ids.sum() == 3
        assert not work.covers((1,), view)


def test_a_coarse_brush_changes_its_own_cells_only():
    strokes = SLIDE.painted((), Box(1, 1, 2, 30), np.full((1, 29), 3))
    work = StrokeBuffer.of(strokes, FLAT, (), Box(0, 0, 9000, 9000))
    assert (work.crop.stride, work.changed()) == (8, None)
    work.ids[0, 1], work.ids[0, 2], work.ids[500, 500] = 0, 1, 2
    assert work.applied(strokes, work.changed()).pixels == {3: 29 - 16, 1: 64, 2: 64}


def test_a_fill_must_be_enclosed_and_no_stroke_covers_a_slide():
    work = StrokeBuffer.of(SLIDE, FLAT, (), Box(0, 0, 500, 500))
    work.ids[:50, :50] = 1
    work.check(work.changed(), filled=True)
    work.ids[:] = 1
    with pytest.raises(FlowtexError, match="runs out of view"):
        work.check(work.changed(), filled=True)
    work = StrokeBuffer.of(SLIDE, FLAT, (), SLIDE.grid.box)
    work.ids[:50, :50] = 1
    with pytest.raises(FlowtexError, match="41 megapixels"):
        work.check(work.changed(), filled=False)


def test_a_photograph_is_predicted_whole_and_a_slide_in_the_middle():
    photograph, slide = Box(0, 0, 4000, 6000), SLIDE.grid.box
    assert predicted_region(photograph, photograph) == photograph
    assert CENTRAL_SIDE**2 <= predicted_region(slide, slide).area < 1.1 * CENTRAL_SIDE**2
    stroke = Box(3900, 10, 3910, 20)
    pieces = split_region(photograph, stroke)
    assert pieces[0] & stroke == stroke and max(max(each.shape) for each in pieces) <= PIECE
    covered = np.zeros(photograph.shape, "u1")
    for each in pieces:
        covered[each.slices] += 1
    assert (covered == 1).all()


def test_a_level_shows_nothing_until_it_is_fetched_and_then_the_means(opened):
    pixels = np.random.default_rng(0).integers(0, 256, (700, 1300, 3), "u1")
    pyramid = opened(pixels, tile=(256, 256))
    levels = pyramid.levels(slice(3))
    thumbnail = np.asarray(levels[-1])
    assert not levels[0][:, :].any() and not thumbnail.any()
    list(pyramid.fetch((), Crop(Box(0, 0, 350, 650), 2)))
    means = pixels.reshape(350, 2, 650, 2, 3).mean((1, 3))
    assert np.abs(levels[1][:, :] - means).max() < 1
    assert (levels[0][::1, 100:200][::2, ::2] == levels[1][:, 50:100]).all()  # A guess.
    list(pyramid.fetch((), Crop(Box(600, 1000, 700, 1100))))
    assert (levels[0][600:, 1000:] == pixels[600:, 1000:]).all()
    levels[-1].update_thumbnail()
    assert thumbnail.all()


def test_a_zoomed_out_view_reads_the_files_own_pyramid(opened, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.full((2048, 2048), 9, "u1"), tile=(256, 256), subifds=1)
        file.write(np.full((512, 512), 7, "u1"), tile=(256, 256), subfiletype=1)
    pyramid = opened(None)
    for stride, value in (2, 9), (4, 7), (16, 7):
        list(pyramid.fetch((), crop := Crop(Box(0, 0, 100, 100), stride)))
        assert (pyramid.read((), crop) == value).all()


def test_planes_and_bands_stay_apart_within_bounded_memory(opened, monkeypatch):
    monkeypatch.setattr(pyramids, "CACHE_BYTES", 1)
    pixels = np.random.default_rng(0).integers(100, 4000, (3, 2, 40, 50), "u2")
    pyramid = opened(pixels, imagej=True, metadata={"axes": "ZCYX"})
    level = pyramid.levels(1)[0]
    assert level.shape == (3, 40, 50) and np.allclose(pyramid.reader.limits, (100, 4000), atol=60)
    for z in (0, 2):
        list(pyramid.fetch((z,), Crop(Box(0, 0, 40, 50))))
        assert (level[z] == pixels[z, 1]).all()
    assert not level[0].any()


@pytest.mark.parametrize(("name", "axis"), [("xy", 1), ("xz", 2), ("yz", 3)])
def test_a_volume_is_seen_and_painted_in_every_section(opened, name, axis):
    pixels = np.random.default_rng(0).integers(1, 255, (2, 7, 270, 300), "u1")
    told = {"axes": "TZYX", "spacing": 3, "unit": "um"}
    pyramid = opened(pixels, name, imagej=True, resolution=(2, 2), metadata=told)
    section, expected = pyramid.section, pixels.take(5, axis)[1]
    assert section.pixel_size == ((0.5, 0.5) if name == "xy" else (3, 0.5))
    list(pyramid.fetch((1, 5), Crop(section.box)))
    np.testing.assert_array_equal(pyramid.levels(0)[0][1, 5], expected)

    strokes = Strokes("a", Grid(270, 300, stack=section.stored))
    buffer = StrokeBuffer.of(strokes, section, (1, 5), section.box)
    buffer.ids[expected > 250] = 2
    strokes = buffer.applied(strokes, buffer.changed())
    painted = section.frame((1, 5)).read(strokes.read)
    assert painted.sum() == buffer.ids.sum() and (pixels[1][painted > 0] > 250).all()
    assert (StrokeBuffer.of(strokes, section, (1, 5), section.box).ids == buffer.ids).all()
    assert np.flatnonzero(section.painted_planes(strokes, (1, 0))).tolist() == [5]
    assert not section.painted_planes(strokes, (0, 5)).any()
    voxel = tuple(np.argwhere(painted)[0].tolist())
    plane, place = section.locate((1, 0), voxel)
    assert plane == (1, 5) and buffer.ids[place] == 2
