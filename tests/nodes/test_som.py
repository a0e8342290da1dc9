import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

from flowtex import FlowtexError
from flowtex.scores import Confusion
from flowtex_nodes.learners.nearest import nearest
from flowtex_nodes.som.groups import group_units, memberships
from flowtex_nodes.som.labels import labelled_map
from flowtex_nodes.som.maps import batch_som, best_matching_unit, hexagons


def raster(points):
    """(sample, feature) as a raster of one row."""
    return xr.DataArray(np.float32(points).T[:, None], dims=("feature", "y", "x"))


def row(labels):
    return xr.DataArray(np.uint16(labels)[None], dims=("y", "x"))


def blobs(count, seed=0, each=200, depth=7):
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(count), each)
    centres = random.normal(size=(count, depth))
    return centres[truth] + 0.1 * random.normal(size=(len(truth), depth)), truth + 1


def plain_som(points, columns, rows, epochs, radius):
    """Kohonen's batch rule as the book writes it, for a map at least as wide as it is high."""
    position = hexagons(columns, rows)
    _, singular, axes = np.linalg.svd(points - points.mean(0), full_matrices=False)
    axes = [a * np.sign(a[abs(a).argmax()]) * s for a, s in zip(axes[:2], singular, strict=False)]
    spread = 2 * position / position.max(0) - 1
    codebook = points.mean(0) + spread @ axes / len(points) ** 0.5
    for sigma in np.linspace((position.max() + 1) / 3, radius, epochs):
        winners = cdist(points, codebook).argmin(1)
        pull = np.exp(-cdist(position, position[winners], "sqeuclidean") / (2 * sigma**2))
        codebook = pull @ points / pull.sum(1, keepdims=True)
    return codebook


@pytest.mark.parametrize("seed", range(3))
def test_training_matches_the_plain_rule(seed):
    points, _ = blobs(6, seed)
    som = batch_som(raster(points), columns=5, rows=4)
    np.testing.assert_allclose(som["codebook"], plain_som(points, 5, 4, 15, 0.4), atol=1e-4)
    assert som["hits"].sum() == len(points)


def test_map_fits_as_closely_as_minisoms_and_picks_the_same_winners():
    minisom = pytest.importorskip("minisom")
    points = np.random.default_rng(0).random((600, 3)) * [3, 2, 0.2]
    theirs = minisom.MiniSom(5, 4, 3, sigma=1.5, topology="hexagonal", random_seed=0)
    theirs.train(points, 3000, random_order=True)
    their_error = theirs.quantization_error(points)
    som = batch_som(raster(points), columns=5, rows=4)
    theirs.get_weights()[:] = som["codebook"].data.reshape(5, 4, 3)
    assert theirs.quantization_error(points) <= their_error
    winners = [np.ravel_multi_index(theirs.winner(point), (5, 4)) + 1 for point in points]
    np.testing.assert_array_equal(best_matching_unit(raster(points), som)[0], winners)


def test_neighbours_on_the_map_are_neighbours_in_the_data():
    points = np.random.default_rng(0).random((3000, 2)) * [3, 2]
    som = batch_som(raster(points), columns=8, rows=6)
    first, second = cdist(points, som["codebook"]).argsort(1)[:, :2].T
    position = som["position"].data
    assert (np.linalg.norm(position[first] - position[second], axis=1) < 1.01).mean() > 0.97


def test_u_matrix_is_high_between_clusters():
    som = batch_som(raster(blobs(2)[0]), columns=8, rows=1)
    assert som["u_matrix"].data.argmax() in (3, 4)


@pytest.mark.parametrize("seed", range(12))
def test_nearest_is_the_nearest_wherever_the_data_and_the_pixel_lie(seed):
    random = np.random.default_rng(seed)
    depth, count, samples = random.integers(1, [20, 30, 400])
    table, vectors = (
        np.float32(30_000 + random.normal(size=size)) for size in [(depth, samples), (count, depth)]
    )
    found, distances = nearest(table, vectors), cdist(table.T, vectors)
    np.testing.assert_allclose(distances[np.arange(samples), found], distances.min(1), atol=1e-4)
    np.testing.assert_array_equal(nearest(table[:, ::-1], vectors), found[::-1])


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50, 1)), np.eye(3)])
@pytest.mark.parametrize("classes", [None, 1, 5])
def test_too_little_data_still_gives_segments(points, classes):
    som = batch_som(raster(points), columns=20, rows=2, radius=0.01)
    assert np.isfinite(som["codebook"]).all()
    members = memberships(
        best_matching_unit(raster(points), som), group_units(som, classes=classes)
    )
    assert (members.sum("class") == 1).all()
    assert members.any(("y", "x")).sum() <= len(np.unique(points, axis=0))


def test_other_features_than_the_maps_are_refused():
    with pytest.raises(FlowtexError, match="trained on 3 features, but is given 2"):
        best_matching_unit(raster(np.eye(2)), batch_som(raster(np.eye(3))))


@pytest.mark.parametrize("count", [2, 5, 9])
@pytest.mark.parametrize("told", [True, False])
def test_grouping_finds_the_clusters(count, told):
    points, truth = blobs(count, seed=count, depth=20)
    som = batch_som(raster(points))
    groups = group_units(som, classes=count if told else None)
    found = memberships(best_matching_unit(raster(points), som), groups).idxmax("class")
    assert Confusion.of(found[0], truth).matched().accuracy == 1


def test_grouping_is_as_tight_as_scikit_learns_and_numbered_by_size():
    from sklearn.cluster import KMeans

    som = batch_som(raster(np.random.default_rng(0).exponential(size=(3000, 4))))
    codebook, hits = som["codebook"].data, som["hits"].data
    segment = group_units(som, classes=6)["segment"].data - 1
    centres = np.array([np.average(codebook, 0, hits * (segment == k)) for k in range(6)])
    theirs = KMeans(6, n_init=10, random_state=0).fit(codebook, sample_weight=hits).inertia_
    assert hits @ np.square(codebook - centres[segment]).sum(1) <= 1.01 * theirs
    assert (np.diff(np.bincount(segment, hits)) <= 0).all()


def test_more_segments_than_units_are_refused():
    with pytest.raises(FlowtexError, match="4 units cannot make 5 segments"):
        group_units(batch_som(raster(np.eye(3)), columns=2, rows=2), classes=5)


def labelled(points, labels, side, **params):
    features = raster(points)
    som = batch_som(features, columns=side, rows=side)
    units = best_matching_unit(features, som)
    return units, labelled_map.fit(features, units, row(labels), som, **params)


def test_units_give_the_frequencies_of_their_labels():
    points = np.random.default_rng(0).random((900, 2))
    labels = np.random.default_rng(1).choice([3, 7, 200], 900)
    units, value = labelled(points, labels, 3, purity=0)
    scores = labelled_map(raster(points), units, value)
    assert scores["class"].data.tolist() == [3, 7, 200]
    for pixel in range(0, 900, 50):
        same = labels[units.data[0] == units.data[0, pixel]]
        np.testing.assert_allclose(scores[:, 0, pixel], [np.mean(same == c) for c in (3, 7, 200)])


def test_child_maps_part_classes_that_share_a_unit():
    points, labels = blobs(9)

    def accuracy(purity):
        units, value = labelled(points, labels, 2, purity=purity)
        scores = labelled_map(raster(points), units, value)
        np.testing.assert_allclose(scores.sum("class"), 1, atol=1e-6)
        return (scores.idxmax("class")[0] == labels).mean()

    assert accuracy(0) < 0.5
    assert accuracy(0.9) == 1


def test_a_unit_without_samples_speaks_as_its_nearest_one():
    _, value = labelled([[0.0], [1.0]], [1, 2], 5)
    clear = abs(value["codebook"].data[:, 0] - 0.5) > 0.1
    expected = 1 + (value["codebook"].data[:, 0] > 0.5)
    np.testing.assert_array_equal(value["probability"].idxmax("class")[clear], expected[clear])
