import pytest

from flowtex.errors import FlowtexError
from flowtex.io.class_list import class_list
from flowtex.io.image import Class


@pytest.fixture
def read(tmp_path):
    def read(text, ids=(1, 2)):
        (tmp_path / "classes.txt").write_bytes(text.encode())
        classes = class_list(tmp_path / "classes.txt").naming(set(ids))
        return {label: each.name for label, each in classes.items()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "forêt\nbare soil",
        "\ufeffforêt \r\nbare soil\r\n\r\n",
        "forêt\rbare soil\r",
        '"forêt",,\n"bare soil",,\n,,\n',
        "Class\nforêt\nbare soil\n",
        "class_name\nforêt\nbare soil\n",
        "# Land cover\n\nforêt\nbare soil\n",
        "Land cover:\nforêt\nbare soil\n",
        "unlabelled\nforêt\nbare soil\n",
        "1 forêt\n2 bare soil\n",
        "2: bare soil\n1: forêt\n",
        "1. forêt\n2. bare soil\n",
        "Survey of 2019\n\nid,cover\n1,forêt\n2,bare soil\n",
        'sep=;\nid;name\n0;Unlabeled\n"1";"forêt"\n"2";"bare soil"\n',
        "Notes;Class;Value\nchecked;forêt;1,0\n;;\nno;bare soil;2,0\n",
        "name,r,g,b\nforêt,0,128,0\nbare soil,90,60,0\n",
        "id,name,color\n1.0,forêt,#008000\n2.0,bare soil,\n",
        "cover\tcode\nforêt\t1\nbare soil\t2\n",
    ],
)
def test_a_list_as_people_type_it(read, text):
    assert read(text) == {1: "forêt", 2: "bare soil"}


@pytest.mark.parametrize(
    "names",
    [
        ["class 1", "class 2"],
        ["class A", "class B"],
        ["1+", "2+"],
        ["3 mm gravel", "sand"],
        ["first class road", "track"],
        ["sand, wet", "sand, dry"],
    ],
    ids=str,
)
def test_names_that_only_look_like_a_heading_or_an_id(read, names):
    assert read("\n".join(names)) == dict(enumerate(names, 1))


def test_a_blank_line_skips_an_id_that_the_labels_lack(read):
    assert read("a\n\nb\n", [1, 3]) == {1: "a", 3: "b"}


@pytest.mark.parametrize(
    "ids,named", [([0, 1, 2], [0, 1, 2]), ([0, 2], [0, 1, 2]), ([0, 128, 255], [0, 128, 255])]
)
def test_the_first_name_is_that_of_a_class_zero(read, ids, named):
    assert read("a\nb\nc", ids) == dict(zip(named, "abc", strict=True))


def test_ids_and_colours():
    listed = class_list("0 sea #0000ff, 11 crops")
    assert listed.naming({0, 11}) == {0: Class("sea", (0, 0, 255)), 11: Class("crops")}


@pytest.mark.parametrize(
    "text,ids,message",
    [
        ("a\nb\nA", [1], ":3: 'A' is already"),
        ("for\u00eat\nfore\u0302t", [1], ":2: .* is already"),
        ("1 a\n1 b", [1], ":2: the id 1 is already 'a'"),
        ("\n", [1], "empty"),
        pytest.param("a\nb" + " " * 10**6 + "c", [1], ":2: this line has over", id="long"),
        ("1 a\n2 b\nc", [1], ":3: 'c' has no id"),
        ("id,name\n1,a\n,b", [1], ":3: 'id' is '', not a whole number"),
        ("a,b,c", [1], "a line of its own"),
        ("a\n\nb\n\nc", [1, 2, 3], "id 2, and its line is blank"),
        ("\na\nb", [1, 2], "id 1, and its line is blank"),
        ("label\na\nb", [1, 2, 3], "'label' looks like a heading"),
        ("a\nb", [0, 1, 2], "0 is a class"),
        ("a\nb", [10, 20], "line n names id n"),
    ],
)
def test_lists_that_cannot_be_meant(read, text, ids, message):
    with pytest.raises(FlowtexError, match=message):
        read(text, ids)
