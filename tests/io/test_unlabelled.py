"""Which value of a mask is no label."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from flowtex.errors import FlowtexError
from flowtex.io.labels import open_labels
from flowtex.io.legend import file_id, for_files
from flowtex.io.pairs import pairs_and_classes

FULL = np.repeat(np.uint8([[0, 1, 2]]), 20, 1).repeat(40, 0)
INKED = np.zeros(FULL.shape, bool)
INKED[10:12, 3:57] = True
STROKES = (FULL + 1) * INKED
NONE = -1
WHITE, BLACK, INKS = (255, 255, 255), (0, 0, 0), [(0, 0, 255), (0, 160, 0), (255, 0, 0)]


def read(*masks, **options):
    """Each mask in its file's ids, with `NONE` for no label, and then the names by id."""
    sources, legend = open_labels([(mask, None) for mask in masks], **options)
    ids = np.full(max(legend) + 1, NONE)
    ids[list(legend)] = [file_id(label, legend) for label in legend]
    planes = [ids[source.read(source.info.box).pixels[0]] for source in sources]
    return *planes, {label: each.name for label, each in for_files(legend).items()}


def on(ground, ids=STROKES):
    return np.where(INKED, ids.astype(int), ground)


def declaring(path, ids, nodata):
    tifffile.imwrite(path, ids, extratags=[(42113, "s", 0, str(nodata))])
    return path


def test_zero_around_strokes_is_no_label_and_needs_no_word(caplog):
    assert_array_equal(read(STROKES)[0], on(NONE))
    assert not caplog.text


def test_zero_around_broad_strokes_is_no_label_and_is_said_to_be(caplog):
    broad = FULL.copy()
    broad[9:] = 0
    assert read(broad)[1] == {1: "1", 2: "2"}
    assert "0 covers 85%, and is read as no label" in caplog.text


def test_zero_around_numbered_objects_is_no_label():
    objects = np.kron(np.arange(1, 41).reshape(5, 8), np.pad(np.ones((5, 5), int), (0, 1)))
    assert list(read(objects)[1]) == list(range(1, 41))


def test_a_full_mask_does_not_outweigh_the_strokes_beside_it():
    assert_array_equal(read(STROKES, FULL + 1, FULL + 1)[0], on(NONE))


@pytest.mark.parametrize("value", [1, 255, 65_535])
@pytest.mark.parametrize("inside", [FULL == 1, FULL != 1, INKED], ids=["some", "most", "little"])
def test_zero_and_one_other_value_are_two_classes(value, inside):
    mask = inside * np.uint16(value)
    for names in (None, "sky,bird", ["bird"], {value: "bird"}):
        ids, blank, classes = read(mask, mask * 0, names=names)
        assert_array_equal(ids, mask)
        assert not blank.any()
        assert classes[value] == ("bird" if names else str(value))


def test_masks_of_one_class_each_are_not_binary():
    first, second, _ = read(INKED * np.uint8(1), INKED * np.uint8(2))
    assert_array_equal([first, second], [on(NONE, INKED), on(NONE, INKED * 2)])


@pytest.mark.parametrize(
    "mask,names,expected,classes",
    [
        (FULL, "a,b,c", FULL, {0: "a", 1: "b", 2: "c"}),
        (FULL, "a,b", np.where(FULL, FULL, np.int8(NONE)), {1: "a", 2: "b"}),
        (FULL * 127, "a,b,c", FULL * 127, {0: "a", 127: "b", 254: "c"}),
        (on(255), "a,b,c", on(NONE), {1: "a", 2: "b", 3: "c"}),
        (on(255, FULL), "a,b,c", on(NONE, FULL), {0: "a", 1: "b", 2: "c"}),
        (on(-1, FULL), "a,b,c", on(NONE, FULL), {0: "a", 1: "b", 2: "c"}),
        (on(0, FULL), {0: "a", 1: "b", 2: "c"}, on(0, FULL), {0: "a", 1: "b", 2: "c"}),
    ],
)
def test_a_class_list_that_fits_one_reading_settles_it(mask, names, expected, classes):
    ids, found = read(mask, names=names)
    assert_array_equal(ids, expected)
    assert found == classes


@pytest.mark.parametrize(
    "mask,names,message",
    [
        (FULL, None, "0 covers 33%.*--unlabelled 0, or give --unlabelled none"),
        (np.pad(FULL, (0, 20)), None, "0 covers 67%.*--unlabelled 0, or give --unlabelled none"),
        (on(255), None, "255 covers 96%.*--unlabelled 255"),
        (np.where(INKED, 255, FULL + 1), None, "--unlabelled 255"),
        (np.where(FULL == 2, 255, STROKES), None, "--unlabelled 0,255"),
        (on(-1), None, "--unlabelled -1"),
        (on(255, STROKES * 60), None, "--unlabelled 255"),
        (np.uint8([WHITE, *INKS])[STROKES], None, "white covers 96%.*--unlabelled white"),
        (np.uint8([BLACK, *INKS])[FULL], None, "black covers 33%"),
        (STROKES, "title,a,b,c", "'title' is a heading"),
        (STROKES, "background,a,b,c", "If it is 'background', give --unlabelled none"),
        (FULL + 1, "background,a,b,c", "'background' is a heading"),
        (np.pad(FULL, (0, 50)), "a,b,c", "If it is 'a', give --unlabelled none"),
        (STROKES, "a,b,c,d", "If 'd' just has no labels, give --unlabelled 0"),
        (np.uint8([BLACK, *INKS])[STROKES], "a,b,c,d,e", "colour after it"),
    ],
)
def test_what_is_left_stops_with_the_choices(mask, names, message):
    with pytest.raises(FlowtexError, match=message):
        read(mask, names=names)


def test_greys_that_reach_white_are_classes():
    assert list(read(STROKES * 85)[1]) == [85, 170, 255]


@pytest.mark.parametrize(
    "mask,option,expected",
    [
        (FULL, "none", FULL),
        (FULL, 0, np.where(FULL, FULL, np.int8(NONE))),
        (on(255, FULL), "255", on(NONE, FULL)),
        (on(-1), -1, on(NONE)),
        (np.where(INKED, STROKES, (FULL == 1) * 255), "0, 255", on(NONE)),
        (np.uint8([WHITE, *INKS])[STROKES], "White", on(NONE)),
        (np.uint8([WHITE, *INKS])[STROKES], 255, on(NONE)),
        (np.uint8([(9, 9, 0), *INKS])[STROKES], "#090900", on(NONE)),
    ],
)
def test_the_option_settles_it(mask, option, expected):
    assert_array_equal(read(mask, unlabelled=option)[0], expected)


@pytest.mark.parametrize("mask", [STROKES, FULL + 1, on(255)])
def test_a_line_to_spare_in_a_file_may_be_a_heading(tmp_path, mask):
    (names := tmp_path / "classes.txt").write_text("Minerals\nQuartz\nFeldspar\nMica\n")
    with pytest.raises(FlowtexError, match="'Minerals' is a heading"):
        read(mask, names=names)


def test_a_first_name_like_background_is_the_name_of_zero():
    assert read(np.pad(FULL, (0, 20)), names="Background,a,b")[1][0] == "Background"


def test_the_last_class_may_have_no_strokes_yet(caplog):
    assert read(FULL + 1, names="a,b,c,d")[1] == dict(enumerate("abcd", 1))
    assert "'a' is id 1 and 'd' has no labels" in caplog.text
    assert read(STROKES, names="background,b,c,d", unlabelled=0)[1][1] == "background"


@pytest.mark.parametrize("option", ["nothing", "0,none", "1.5", ""])
def test_an_option_that_names_no_value(option):
    with pytest.raises(FlowtexError, match="--unlabelled takes"):
        read(STROKES, unlabelled=option)


def test_declared_no_data_makes_zero_a_class(tmp_path):
    layer = np.uint8([(*BLACK, 255), (*INKS[0], 255), (*INKS[1], 255)])[FULL] * INKED[..., None]
    Image.fromarray(layer).save(tmp_path / "ink.png")
    for mask in (
        declaring(tmp_path / "a.tif", on(255, FULL).astype("u1"), 255),
        declaring(tmp_path / "b.tif", on(-9999, FULL).astype("f4"), -9999),
        np.ma.masked_array(FULL, ~INKED),
        on(np.nan, FULL),
        tmp_path / "ink.png",
    ):
        assert_array_equal(read(mask)[0], on(NONE, FULL))


def test_a_declaration_that_the_strokes_do_not_use_settles_nothing(tmp_path):
    opaque = np.uint8([(*colour, 255) for colour in (BLACK, *INKS)])[STROKES]
    Image.fromarray(opaque).save(tmp_path / "a.png")
    assert_array_equal(read(tmp_path / "a.png")[0], on(NONE))
    with pytest.raises(FlowtexError, match="--unlabelled 0, or give --unlabelled none"):
        read(inherited := declaring(tmp_path / "a.tif", STROKES, 255))
    assert_array_equal(read(inherited, names="a,b,c")[0], on(NONE))
    assert_array_equal(read(declaring(tmp_path / "b.tif", FULL, 255))[0], FULL)


def test_the_option_overrules_a_declared_zero(tmp_path):
    path = declaring(tmp_path / "a.tif", FULL, 0)
    assert list(read(path)[1]) == [1, 2]
    assert_array_equal(read(path, unlabelled="none")[0], FULL)
    assert list(read(path, unlabelled=2)[1]) == [0, 1]


@pytest.mark.parametrize("ground,shade", [(BLACK, "black"), (WHITE, "white")])
def test_a_palette_whose_ground_is_not_zero(tmp_path, ground, shade):
    picture = Image.fromarray(np.uint8([1, 0, 2, 3])[STROKES])
    picture.putpalette(np.ravel([INKS[0], ground, *INKS[1:]]).tolist())
    picture.save(tmp_path / "a.png")
    with pytest.raises(FlowtexError, match=f"index is 1.*--unlabelled {shade}"):
        read(tmp_path / "a.png", names="a,b,c")
    ids, classes = read(tmp_path / "a.png", unlabelled=shade)
    assert list(classes) == [0, 2, 3]
    assert_array_equal(ids != NONE, INKED)


def test_thin_strokes_on_white_are_not_taken_for_blur(tmp_path):
    lines = np.full((40, 40), 255, np.uint8)
    lines[2:20:3] = np.arange(1, 7)[:, None]
    Image.fromarray(lines).save(tmp_path / "a.png")
    assert list(read(tmp_path / "a.png", unlabelled=255)[1]) == [1, 2, 3, 4, 5, 6]


def test_the_suites_need_no_option(shared):
    for name in "drive/dense", "drive/train", "multitex/train", "landsat/test", "scenes/test":
        pairs, names = pairs_and_classes(shared / "suites" / f"{name}.csv", None)
        _, legend = open_labels([(labels, None) for _, labels in pairs], names=names)
        assert legend == names.classes
