import pytest

from flowtex.errors import FlowtexError
from flowtex.io.class_list import read_classes
from flowtex.io.pairs import read_pairs


@pytest.fixture
def write(tmp_path):
    (tmp_path / "mes photos").mkdir()
    for name in "mes photos/été, 1.png", "mask.png":
        (tmp_path / name).touch()

    def write(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        'image,labels\n"mes photos/été, 1.png",mask.png',
        '\ufeffImage , LABELS\r\n"mes photos\\été, 1.png", .\\mask.png \r\n,\r\n\r\n',
        "labels;notes;image\rmask.png;a, b;mes photos/été, 1.png\r",
        "sep=;\n\nimage;labels\n;\nmes photos/été, 1.png;mask.png\n",
        "Training set\t\nimage\tlabels\nmes photos/été, 1.png\tmask.png\n",
    ],
)
def test_pairs_as_spreadsheets_save_them(tmp_path, write, text):
    expected = tmp_path / "mes photos/été, 1.png", tmp_path / "mask.png"
    assert read_pairs(write(text)) == [tuple(str(path.resolve()) for path in expected)]


def test_urls_and_absolute_paths_are_kept(tmp_path, write):
    pair = "s3://bucket/a.tif", str((tmp_path / "mask.png").resolve())
    assert read_pairs(write("image,labels\n" + ",".join(pair))) == [pair]


@pytest.mark.parametrize(
    "text,message",
    [
        ("", ":1: .*header 'image,labels'"),
        ("mask.png,mask.png", ":1: .*header 'image,labels'"),
        ("image,labels,labels\n", ":1: keep one column"),
        ("image,labels\n\n", ": it lists no pairs"),
        ("image,labels\n\nmask.png\n", ":3: 'labels' is empty"),
        ("image,labels\nmask.png,mask.png\nmask.png,gone.png", ":3: there is no file 'gone.png'"),
        ("image,labels\nmask.png," + "a" * 5000, ":2: there is no file"),
        ("image,labels\nmask.png," + "a" * 200_000, ":2: field larger"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_name_their_line(write, text, message):
    with pytest.raises(FlowtexError, match=rf"list\.csv{message}"):
        read_pairs(write(text))


@pytest.mark.parametrize("reader", [read_pairs, read_classes])
def test_unreadable_files(tmp_path, write, reader):
    with pytest.raises(FlowtexError, match=r"list\.csv:2: .*CSV UTF-8"):
        reader(write("image,labels\nété.png,mask.png", "cp1252"))
    with pytest.raises(FlowtexError, match="No such file"):
        reader(tmp_path / "gone.csv")
