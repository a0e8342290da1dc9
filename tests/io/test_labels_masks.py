import json
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Placement, ReadOptions
from flowtex.io.labels import open_labels
from flowtex.io.sources import open_image

BLACK, BLUE, GREEN, RED = (0, 0, 0), (0, 0, 255), (0, 128, 0), (255, 0, 0)
IDS = np.kron([[0, 1, 2, 0], [3, 0, 0, 0]], np.ones((10, 9), int)).astype(np.uint8)


@pytest.fixture
def save(tmp_path):
    def save(pixels, name="labels.png", palette=None, **options):
        picture = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
        if palette:
            picture.putpalette(np.ravel(palette).tolist())
        picture.save(tmp_path / name, **options)
        return tmp_path / name

    return save


def coloured(ids, *colours):
    return np.array([BLACK, *colours], np.uint8)[ids]


def opened(*files, image=None, **options):
    """Return the ids of each file, and the legend. Unless a test says otherwise, 0 is no label."""
    options.setdefault("unlabelled", 0)
    sources, legend = open_labels([(file, image) for file in files], **options)
    planes = []
    for source in sources:
        pixels, valid = pickle.loads(pickle.dumps(source)).read(source.info.box)
        assert valid is None and pixels.dtype == source.info.dtype and pixels.dtype.kind == "u"
        assert_array_equal(np.concat([patch.pixels for _, patch in source.pieces(7)], 1), pixels)
        corner = Box(3, 5, 9, 8)
        assert_array_equal(source.read(corner).pixels, pixels[:, *corner.slices])
        planes.append(pixels[0])
    return *planes, legend


def test_grey_masks_keep_their_ids(save):
    deep = IDS.astype(np.uint16) * 1000
    files = (
        save(IDS),
        save(deep, "deep.png"),
        save(IDS > 1, "bits.png"),
        save(IDS * 1.0, "float.tif"),
    )
    *planes, legend = opened(*files, IDS.astype(np.int64), names={1: "one"})
    for plane, expected in zip(planes, [IDS, deep, IDS > 1, IDS, IDS], strict=True):
        assert_array_equal(plane, expected)
    assert legend[1] == Class("one") and list(legend) == [1, 2, 3, 1000, 2000, 3000]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.gif"])
def test_indexed_masks_keep_their_ids_and_colours(save, name):
    path = save(IDS, name, palette=[(255, 255, 255), RED, GREEN, BLUE, (9, 9, 9)], optimize=False)
    ids, legend = opened(path, names={2: "grass"})
    assert_array_equal(ids, IDS)
    assert legend == {1: Class("1", RED), 2: Class("grass", GREEN), 3: Class("3", BLUE)}


def test_palettes_that_number_one_colour_differently_are_refused(save):
    first = save(IDS, "first.png", palette=[BLACK, RED, GREEN, BLUE])
    second = save(IDS, "second.png", palette=[BLACK, BLUE, GREEN, RED])
    with pytest.raises(FlowtexError, match=r"second\.png: .*#0000ff is id 1 here but id 3 in"):
        opened(first, second)


def test_a_colour_has_one_id_in_every_file(save):
    some = np.minimum(IDS, 1)
    files = save(coloured(some, RED), "a.png"), save(coloured(IDS, BLUE, GREEN, RED), "b.bmp")
    first, second, legend = opened(*files)
    assert_array_equal(first, some * 3)
    assert_array_equal(second, IDS)
    assert legend == {
        1: Class("#0000ff", BLUE),
        2: Class("#008000", GREEN),
        3: Class("#ff0000", RED),
    }


def test_known_colours_keep_their_ids(save):
    path = save(coloured(IDS, BLUE, GREEN, RED))
    ids, legend = opened(path, legend={1: Class("roof", RED), 5: Class("sea", BLUE)})
    assert_array_equal(ids, np.array([0, 5, 2, 1])[IDS])
    assert legend[5] == Class("sea", BLUE) and legend[2].colour == GREEN

    ids, legend = opened(path, names={1: "red roof #FF0000", 2: "sea", 3: "grass, #008000"})
    assert_array_equal(ids, np.array([0, 2, 3, 1])[IDS])
    assert legend == {1: Class("red roof", RED), 2: Class("sea", BLUE), 3: Class("grass", GREEN)}


def test_a_new_colour_never_takes_the_id_of_another_files_class(save):
    _, ids, _ = opened(save(IDS, "grey.png"), save(coloured(np.minimum(IDS, 1), RED)))
    assert ids.max() == 4


def test_the_fingerprint_follows_the_numbering(save):
    items = [(save(coloured(IDS, BLUE, GREEN, RED)), None)]
    plain, again, fixed = (
        open_labels(items, legend=legend, unlabelled=0)[0][0].fingerprint()
        for legend in ({}, {}, {9: Class("a", RED)})
    )
    assert plain == again != fixed


def test_a_grey_mask_saved_as_rgb_keeps_its_ids(save):
    assert_array_equal(opened(save(np.dstack([IDS * 7] * 3)))[0], IDS * 7)


def test_no_data_is_unlabelled(save, tmp_path):
    layer = np.dstack([coloured(IDS, BLUE, GREEN, RED), np.where(IDS == 3, 0, 200).astype("u1")])
    holes = np.where(IDS == 3, -9999, IDS.astype("i2"))
    tifffile.imwrite(tmp_path / "a.tif", holes, extratags=[(42113, "s", 0, "-9999")])
    for labels in save(layer), tmp_path / "a.tif", np.where(IDS == 3, np.nan, IDS):
        assert_array_equal(opened(labels, unlabelled=0)[0], IDS % 3)


def discs(*colours):
    picture = Image.new("L" if isinstance(colours[0], int) else "RGB", (240, 120))
    for n, colour in enumerate(colours):
        ImageDraw.Draw(picture).circle((60 + 100 * n, 60), 55, colour)
    return picture


@pytest.mark.parametrize("colours", [(255,), (100, 200), (RED, BLUE)], ids=str)
def test_a_blurred_mask_is_named_as_the_cause(save, colours):
    sharp = discs(*colours)
    assert len(np.unique(opened(save(sharp), unlabelled=0)[0])) == len(colours) + 1
    with pytest.raises(FlowtexError, match="anti-aliased"):
        opened(save(sharp.resize((200, 100), Image.Resampling.BILINEAR)))
    with pytest.raises(FlowtexError, match="JPEG is lossy"):
        opened(save(sharp, "a.jpg"))
    with pytest.raises(FlowtexError, match="with loss"):
        opened(save(Image.open(save(sharp, "a.jpg"))))
    with pytest.raises(FlowtexError, match="with loss"):
        opened(save(sharp, "a.webp"))


@pytest.mark.parametrize("name", ["camera", "chelsea"])
def test_a_photograph_is_not_labels(save, name):
    from skimage import data

    with pytest.raises(FlowtexError, match="photograph"):
        opened(save(getattr(data, name)()))


def test_points_thin_scribbles_many_classes_and_speckle_are_not_blur(save):
    rng, points, lines = np.random.default_rng(0), *np.zeros((2, 60, 60), np.uint8)
    points[::6, ::6] = rng.integers(1, 30, (10, 10))
    lines[np.arange(1, 30) * 2] = np.arange(1, 30)[:, None]
    blocks = np.kron(np.arange(1, 226).reshape(15, 15), np.ones((4, 4))).astype(np.uint8)
    for ids in points, lines, blocks:
        assert_array_equal(opened(save(ids))[0], ids)
    speckle = rng.integers(1, 30, (60, 60), np.uint8)
    names = [f"kind {chr(64 + n)}{n}" for n in range(1, 30)]
    assert_array_equal(opened(save(speckle), names=names)[0], speckle)


@pytest.mark.parametrize(
    "labels,message",
    [
        (IDS / 2, r"holds 0\.5"),
        (IDS.astype(int) - 1, "--unlabelled -1"),
        (np.dstack([IDS] * 5), "one band of ids or three"),
        (np.dstack([IDS / 3] * 3), "8 or 16 bits"),
        ("roads.kml", "GeoJSON"),
        ("absent.png", "no such file"),
    ],
)
def test_what_cannot_be_labels(labels, message):
    with pytest.raises(FlowtexError, match=message):
        opened(labels)


def test_labels_of_another_size(save):
    image = ImageInfo("scene.png", 20, 35, ("grey",), IDS.dtype)
    with pytest.raises(FlowtexError, match=r"labels\.png is 36 x 20 .* scene\.png is 35 x 20"):
        opened(save(IDS), image=image)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_full_resolution_labels_fit_a_coarser_level(save, name):
    ids = np.kron(IDS, np.ones((30, 3), np.uint8))
    halved = (2, 0, 0, 0, 2, 0)
    image = ImageInfo(
        "slide", 300, 54, ("grey",), ids.dtype, placement=Placement(halved, base=halved)
    )
    assert_array_equal(opened(save(ids, name), image=image)[0], ids[1::2, 1::2])
    with pytest.raises(FlowtexError, match="must be the same size"):
        opened(save(ids[:-9], name), image=image)


def test_labels_elsewhere_on_the_map(tmp_path):
    profile = {"width": 36, "height": 20, "count": 1, "dtype": "uint8", "crs": "EPSG:32633"}
    transform = rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)
    with rasterio.open(tmp_path / "a.tif", "w", transform=transform, **profile) as dataset:
        dataset.write(IDS, 1)
    image = open_image(tmp_path / "a.tif").info
    assert_array_equal(opened(tmp_path / "a.tif", image=image)[0], IDS)
    moved = replace(image, placement=image.placement.of(Box(0, 1, 20, 37), 1))
    assert_array_equal(opened(tmp_path / "a.tif", image=moved)[0], np.pad(IDS, (0, 1))[:-1, 1:])
    moved = replace(image, placement=image.placement.of(Box(0, 36, 20, 72), 1))
    with pytest.raises(FlowtexError, match="elsewhere on the map"):
        opened(tmp_path / "a.tif", image=moved)


def test_memory_follows_neither_the_size_nor_the_number_of_files(save, tmp_path, monkeypatch):
    monkeypatch.setattr("flowtex.io.memory.DECODED_BYTES", 4_000_000)
    large = zarr.create_array(
        tmp_path / "a.zarr", shape=(6000, 6000), chunks=(1024,) * 2, dtype="u2"
    )
    large[5000:5020, 100:136] = IDS
    small = save(np.kron(IDS, np.ones((20, 20), np.uint8)))
    tracemalloc.start()
    try:
        sources, _ = open_labels(
            [(tmp_path / "a.zarr", None), *[(small, None)] * 100], unlabelled=0
        )
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert sources[0].info.windowed
    assert_array_equal(sources[0].read(Box(5000, 100, 5020, 136)).pixels[0], IDS)


STACK = np.stack([IDS * 0, IDS * 0 + 1, IDS, IDS * 0 + 2, IDS * 0])


@pytest.mark.parametrize("kind", ["named", "pages", "array", "flat"])
def test_labels_are_read_at_their_images_plane(tmp_path, kind):
    reading = ReadOptions(plane={"z": 2}, axes="zyxc")
    image = open_image(np.zeros((*STACK.shape, 3), np.uint8), reading).info
    labels = STACK if kind == "array" else tmp_path / "labels.tif"
    if kind != "array":
        metadata = {"axes": "ZYX"} if kind == "named" else {}
        tifffile.imwrite(labels, IDS if kind == "flat" else STACK, metadata=metadata)
    (source,), _ = open_labels([(labels, image)], reading=reading, unlabelled=0)
    assert_array_equal(source.read(image.box).pixels[0], IDS)


@pytest.mark.parametrize("plane", [{}, {"t": 2, "well": 1}])
def test_a_stack_of_labels_is_never_read_at_a_guess(tmp_path, plane):
    tifffile.imwrite(tmp_path / "labels.tif", STACK, metadata={"axes": "ZYX"})
    with pytest.raises(FlowtexError, match="stack along z"):
        open_labels([(tmp_path / "labels.tif", None)], reading=ReadOptions(plane=plane))


def test_labels_whose_axis_names_mean_nothing_are_no_stack():
    (source,), _ = open_labels([(xr.DataArray(IDS), None)], unlabelled=0)
    assert_array_equal(source.read(source.info.box).pixels[0], IDS)


def test_ids_that_a_model_could_not_hold_are_refused():
    large = IDS * np.uint32(70_000)
    with pytest.raises(FlowtexError, match="holds 210,000"):
        open_labels([(large, None)], unlabelled=0)
    (source,), _ = open_labels([(large, None)], scoring=True, unlabelled=0)
    assert_array_equal(source.read(source.info.box).pixels[0], large)


def test_a_named_shape_does_not_take_the_id_of_a_grey_saved_as_rgb(tmp_path):
    point = {"type": "Point", "coordinates": [3, 3]}
    shapes = tmp_path / "a.geojson"
    shapes.write_text(json.dumps({"geometry": point, "properties": {"class": "well"}}))
    image = open_image(IDS).info
    _, legend = open_labels([(np.dstack([IDS] * 3), image), (shapes, image)], unlabelled=0)
    assert legend[4] == Class("well")
