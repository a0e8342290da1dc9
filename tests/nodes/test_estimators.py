"""`forest` and `sklearn_classifier`, against scikit-learn itself."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
import xarray as xr
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import flowtex
from flowtex import FlowtexError
from flowtex.builder import Input, build, nodes
from flowtex_nodes.learners.estimators import forest, sklearn_classifier
from flowtex_nodes.learners.trees import mean_votes, stored_trees


def job(seed, shape=(20, 30), classes=(2, 5, 9)):
    """Return `(feature, y, x)` features, and labels that they partly tell."""
    random = np.random.default_rng(seed)
    labels = random.choice(classes, shape)
    features = np.float32(random.normal(labels / 3, 1, (4, *shape)))
    return xr.DataArray(features, dims=("feature", "y", "x")), xr.DataArray(labels, dims=("y", "x"))


def table(features):
    return np.reshape(features.data, (len(features), -1)).T


def stored(fitted):
    trees = [tree.tree_ for tree in fitted.estimators_]
    return stored_trees(trees, fitted.n_features_in_, fitted.classes_)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (3, 70), (8, 8), (9, 3), (37, 141)])
@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_stored_trees_give_what_predict_proba_does(kind, shape):
    seed = sum(shape) % 5
    features, labels = job(seed)
    fitted = kind(7, min_samples_leaf=1 + seed, random_state=seed)
    fitted.fit(table(features), labels.data.ravel())
    others = job(seed + 10, shape)[0]
    # Half of the values lie on a threshold, where the rounding to float32 could show.
    edges = np.random.default_rng(0).choice(fitted.estimators_[0].tree_.threshold, others.shape)
    others.data[..., ::2] = edges[..., ::2]
    found = mean_votes(others.data, stored(fitted)).reshape(3, -1).T
    np.testing.assert_allclose(found, fitted.predict_proba(table(others)), atol=1e-6)


def test_the_node_is_scikit_learns_forest():
    features, labels = job(0)
    fitted = RandomForestClassifier(5, max_depth=4, class_weight="balanced", random_state=3)
    expected = fitted.fit(table(features), labels.data.ravel()).predict_proba(table(features))
    found = forest(features, labels=labels, trees=5, depth=4, seed=3)
    np.testing.assert_allclose(table(found), expected, atol=1e-6)
    assert found["class"].values.tolist() == [2, 5, 9]


def test_a_forest_learns_from_features_that_are_not_numbers():
    features, labels = job(0)
    features.data[:, labels.data == 2] = np.nan
    found = forest(features, labels=labels, trees=5).idxmax("class")
    np.testing.assert_array_equal(found == 2, labels == 2)


@pytest.mark.parametrize("name", ["roots", "feature", "left", "first vote", "voted"])
def test_damaged_trees_are_refused(name):
    features, labels = job(0)
    trees = stored(RandomForestClassifier(2).fit(table(features), labels.data.ravel()))
    trees[name].data[:] += 10**6
    with pytest.raises(FlowtexError, match="damaged"):
        mean_votes(features.data, trees)


@pytest.mark.parametrize(
    "written, same",
    [
        ("LogisticRegression", LogisticRegression()),
        ({"KNeighborsClassifier": {"n_neighbors": 3}}, KNeighborsClassifier(3)),
        (
            ["StandardScaler", {"SVC": {"C": 3, "class_weight": {"2": 4}}}],
            make_pipeline(
                StandardScaler(),
                CalibratedClassifierCV(SVC(C=3, class_weight={2: 4}), ensemble=False),
            ),
        ),
    ],
)
def test_a_stored_classifier_gives_what_predict_proba_does(written, same):
    (features, labels), others = job(0), job(1, (40, 33))[0]
    value = sklearn_classifier.fit(features, labels, estimator=written)
    expected = same.fit(table(features), labels.data.ravel()).predict_proba(table(others))
    np.testing.assert_allclose(table(sklearn_classifier(others, value)), expected, atol=1e-4)


def graph_of(learner, **settings):
    features = nodes.stack(smooth=nodes.gaussian(Input(), sigma=2))
    scores = learner(features, Input("labels"), samples=200, **settings)
    return flowtex.load(build({"labels": nodes.argmax(scores), "scores": scores}))


@pytest.mark.parametrize(
    "estimator, message",
    [
        ("LogisticRegresion", "Try LogisticRegression"),
        ("os.system", "as scikit-learn names its class"),
        ("LinearRegression", "not a classifier"),
        ({"SVC": {"gama": 1}}, "Did you mean 'gamma'"),
        ("VotingClassifier", "needs the setting 'estimators'"),
        (SVC, r"write SVC\(\)"),
        ({"SVC": 3}, "as a mapping"),
        (make_pipeline(SVC(), memory="pickles"), "no setting 'memory'"),
        (KNeighborsClassifier(weights=np.exp), "holds only numbers"),
        (make_pipeline(StandardScaler(), SVC()).fit([[0], [1]], [1, 2]), "already fitted"),
    ],
)
def test_a_wrong_estimator_is_refused_before_any_pixel_is_read(estimator, message):
    with pytest.raises(FlowtexError, match=message):
        graph_of(nodes.sklearn_classifier, estimator=estimator).check()


def test_load_takes_an_estimator_as_a_parameter():
    graph = build(nodes.sklearn_classifier(nodes.stack(bands=Input()), Input("labels"), name="fit"))
    use = flowtex.load(graph, {"fit.estimator": SVC(C=2)}).graph.uses["fit"]
    assert use.params["estimator"] == {"SVC": {"C": 2}}


def test_an_estimator_that_changes_when_it_is_stored_is_refused(monkeypatch):
    usual = LogisticRegression.predict_proba
    monkeypatch.setattr(LogisticRegression, "predict_proba", lambda *both: usual(*both)[:, ::-1])
    features, labels = job(0)
    with pytest.raises(FlowtexError, match="answers otherwise"):
        sklearn_classifier(features, labels=labels)


def test_models_are_data_that_run_without_scikit_learn_in_any_tile(mosaic, tmp_path):
    estimator = make_pipeline(StandardScaler(), SVC(C=2))
    graphs = (
        graph_of(nodes.forest, trees=9),
        graph_of(nodes.sklearn_classifier, estimator=estimator),
    )
    for number, graph in enumerate(graphs):
        graph.train([mosaic], holdout=False).save(path := tmp_path / f"{number}.ftx")
        assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(path).namelist())
        whole, tiled = (flowtex.load(path).run(mosaic[0], tile=t, cache=False) for t in (None, 50))
        xr.testing.assert_equal(whole.compute(), tiled.compute())
        assert np.mean(whole.labels.values == mosaic[1]) > 0.97
    program = (
        "import sys; sys.modules.update(sklearn=None, skl2onnx=None); import flowtex, numpy\n"
        "for n in 0, 1: flowtex.load(f'{n}.ftx').run(numpy.zeros((9, 9, 3), 'uint8')).compute()"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
