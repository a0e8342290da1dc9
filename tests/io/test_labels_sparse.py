import numpy as np
import pytest
from scipy import sparse

from flowtex.errors import FlowtexError
from flowtex.io.class_list import class_list
from flowtex.io.labels import open_labels
from flowtex.io.labels.sparse import from_large


def opened(labels, **options):
    (source,), legend = open_labels([(labels, None)], **options)
    return source.read(source.info.box).pixels[0], legend


@pytest.fixture
def large():
    labels = np.zeros((4100, 4200), np.int16)
    labels[250:260, 4190:], labels[-3:, 500:520] = 1, 7
    return labels


@pytest.mark.parametrize("kind", [sparse.lil_array, sparse.csr_matrix, sparse.dok_array])
def test_a_sparse_array_is_its_dense_one(kind):
    random = np.random.default_rng(0)
    labels = random.integers(1, 400, (300, 700)) * (random.random((300, 700)) < 0.01)
    np.testing.assert_array_equal(opened(kind(labels))[0], labels)


def test_its_zero_is_never_a_class():
    assert list(opened(sparse.eye_array(20, dtype=int))[1]) == [1]
    assert not opened(sparse.lil_array((20, 20)))[0].any()


@pytest.mark.parametrize("value", [-1, 0.5, 70_000, np.nan])
def test_it_holds_only_ids(value):
    with pytest.raises(FlowtexError, match="whole numbers"):
        opened(sparse.coo_array(np.array([[0, value]])))


@pytest.mark.parametrize("names", [None, list("abcdefg")])
def test_plain_strokes_in_a_large_mask_read_as_the_mask_does(large, names):
    found = opened(from_large(large, class_list(names)), names=names)
    expected = opened(large, names=names)
    np.testing.assert_array_equal(found[0], expected[0])
    assert found[1] == expected[1]


@pytest.mark.parametrize("second", [1, 255, -1])
def test_a_large_mask_that_the_rules_may_read_otherwise_is_left_to_them(large, second):
    large[large == 7] = second
    assert from_large(large, class_list(None)) is None
