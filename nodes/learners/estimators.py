"""Learners that scikit-learn fits. What they learn is stored as data, and applied without it."""

import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from importlib.util import find_spec
from inspect import Parameter, signature
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field
from threadpoolctl import threadpool_limits

from flowtex import (
    Features,
    FeatureSamples,
    FlowtexError,
    LabelSamples,
    Scores,
    Seed,
    Value,
    learner,
    node,
    rewrap,
    suggest,
)

from ..networks.runtime import open_session
from .trees import MOST_TREES, mean_votes, stored_trees

SampleCount = Annotated[int, Field(ge=1, le=1_000_000)]
BATCH = 1024
"""ONNX Runtime always gets this many pixels, as its rounding may depend on their number."""
MOST_DISAGREEING, DISAGREEMENT = 0.01, 0.05
"""A converted estimator is refused if over this share of its answers are off by this much."""


def _check_installed(*packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise FlowtexError(
            "training it needs scikit-learn and skl2onnx. In flowtex's folder, run: "
            "pip install '.[sklearn]'"
        )


def _scores(features: xr.DataArray, data: np.ndarray, learned: xr.Dataset) -> xr.DataArray:
    return rewrap(features, data, ("class", "y", "x"), {"class": learned.variables["class"].data})


@learner(
    samples=lambda samples: samples, trial={"trees": 1}, preview={"trees": 20, "samples": 1000}
)
def _fit_forest(
    features: FeatureSamples,
    labels: LabelSamples,
    *,
    trees: Annotated[int, Field(ge=1, le=MOST_TREES)] = 100,
    depth: Annotated[int, Field(ge=1)] | None = None,
    leaf_samples: Annotated[int, Field(ge=1)] = 1,
    samples: SampleCount = 4000,
    seed: Seed = 0,
) -> Value:
    _check_installed("sklearn")
    from sklearn.ensemble import RandomForestClassifier

    fitted = RandomForestClassifier(
        trees,
        max_depth=depth,
        min_samples_leaf=leaf_samples,
        class_weight="balanced",
        random_state=seed,
    )
    # In the stored trees NaN is never at most a threshold, so it is learned as the largest number.
    fitted.fit(np.nan_to_num(features.data.T, nan=1e30, posinf=1e30, neginf=-1e30), labels.data)
    grown = [tree.tree_ for tree in fitted.estimators_]
    return stored_trees(grown, len(features), fitted.classes_)


@node(fit=_fit_forest, scratch=1, cost=40)
def forest(features: Features, grown: Value) -> Scores:
    """Give class probabilities from a random forest that is fitted to `labels`.

    scikit-learn grows the trees, so training needs the extra `sklearn`. A model holds them as plain
    arrays, and gives what `predict_proba` would. Every class weighs the same, however much of it is
    labelled. The features need no scaling.

    trees
        How many trees vote.
    depth
        The most splits from a root to a leaf. By default there is no limit.
    leaf_samples
        The fewest samples that a leaf may hold. More give smoother and smaller trees.
    samples
        How many pixels of each class to learn from.
    seed
        It picks each tree's samples and the features that it tries.
    """
    return _scores(features, mean_votes(features.data, grown), grown)


def _built(written: Any, seed: int) -> Any:
    """Return a setting, with an estimator in place of each `{ClassName: settings}` in it."""
    if isinstance(written, list):
        items = [_built(each, seed) for each in written]
        is_named_step = len(items) > 1 and isinstance(items[0], str) and hasattr(items[1], "fit")
        return tuple(items) if is_named_step else items
    if not isinstance(written, Mapping):
        return written
    if len(written) != 1 or not (name := next(iter(written)))[:1].isupper():
        # A graph's keys are text, but those of `class_weight` must be ids.
        return {int(key) if key.isdecimal() else key: value for key, value in written.items()}
    if name not in (known := _estimators()):
        nearest = get_close_matches(name, known, n=1) or ["LogisticRegression"]
        raise FlowtexError(f"scikit-learn has no estimator '{name}'. Try {nearest[0]}.")
    settings, allowed = written[name] or {}, _settings_of(known[name])
    if not isinstance(settings, Mapping):
        raise FlowtexError(f"write its settings as a mapping: {{{name}: {{name: value}}}}")
    for key in settings.keys() - allowed:
        raise FlowtexError(f"{name} has no setting '{key}' here. {suggest(key, allowed)}")
    given = {key: _built(value, seed) for key, value in settings.items()}
    if "random_state" in allowed and given.get("random_state") is None:
        given["random_state"] = seed
    if "n_jobs" in allowed:  # Threads would change the order of sums.
        given.pop("n_jobs", None)
    for key in (key for key, each in allowed.items() if each.default is each.empty):
        if key not in given:
            raise FlowtexError(f"{name} needs the setting '{key}': {{{name}: {{{key}: ...}}}}")
    return known[name](**given)


@lru_cache(1)
def _estimators() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators())


def _settings_of(kind: type) -> dict[str, Parameter]:
    """Return what a graph may set. `memory` is left out, as it names a folder of pickles."""
    return {name: each for name, each in signature(kind).parameters.items() if name != "memory"}


def _classifier(written: Any, seed: int) -> Any:
    """Return the unfitted classifier that the parameter `estimator` describes."""
    from sklearn.base import is_classifier
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.pipeline import Pipeline, make_pipeline

    listed = written if isinstance(written, list) else [written]
    steps = [_built({each: {}} if isinstance(each, str) else each, seed) for each in listed]
    if not (steps and all(hasattr(step, "fit") for step in steps)):
        raise FlowtexError(
            "write the estimator as scikit-learn names its class, such as SVC or {SVC: {C: 10}}"
        )
    if isinstance(steps[-1], Pipeline):
        steps[-1:] = [step for _, step in steps[-1].steps]
    if not is_classifier(steps[-1]):
        raise FlowtexError(f"{type(steps[-1]).__name__} is not a classifier")
    if not hasattr(steps[-1], "predict_proba"):
        steps[-1] = CalibratedClassifierCV(steps[-1], ensemble=False)
    return make_pipeline(*steps) if steps[1:] else steps[0]


def _stored(fitted: Any, table: np.ndarray) -> xr.Dataset:
    """Return a fitted classifier as a value that holds it in ONNX.

    `table` is `(sample, feature)`. On those samples, the value must answer as the classifier does.
    """
    from skl2onnx import to_onnx

    table, name = np.asarray(table[: 4 * BATCH], np.float32), type(fitted).__name__
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            converted = to_onnx(fitted, table[:1], name="estimator", options={"zipmap": False})
        data = np.frombuffer(converted.SerializeToString(), np.uint8)
        value = xr.Dataset({"onnx": ("byte", data)}, {"class": fitted.classes_})
        answers = _predicted(table.T, value).T
    except Exception as error:  # skl2onnx raises several kinds, with pages of advice.
        cause = str(error).splitlines()[0][:200]
        raise FlowtexError(f"skl2onnx cannot turn {name} into data: {cause}") from None
    errors = np.abs(answers - fitted.predict_proba(table)).max(axis=1)
    if (share := np.mean(~(errors < DISAGREEMENT))) > MOST_DISAGREEING:
        raise FlowtexError(
            f"as skl2onnx stores it, {name} answers otherwise for {share:.0%} of the samples. "
            "Choose another estimator or, if the features are large numbers, put StandardScaler "
            "in front of it."
        )
    return value


_session = lru_cache(4)(open_session)


def _predicted(table: np.ndarray, stored: xr.Dataset) -> np.ndarray:
    """Return `(class, sample)` probabilities for a `(feature, sample)` table."""
    session = _session(stored.variables["onnx"].data.tobytes())
    (given,), probabilities = session.get_inputs(), session.get_outputs()[1].name
    if len(table) != given.shape[1]:
        raise FlowtexError(f"it was fitted on {given.shape[1]} features, but is given {len(table)}")
    batch = np.zeros((BATCH, len(table)), np.float32)
    out = np.empty((stored.sizes["class"], table.shape[1]), np.float32)
    for start in range(0, table.shape[1], BATCH):
        count = min(BATCH, table.shape[1] - start)
        batch[:count] = table[:, start : start + count].T
        (found,) = session.run([probabilities], {given.name: batch})
        out[:, start : start + count] = found[:count].T
    return out


@learner(samples=lambda samples: samples, trial={"samples": 0}, preview={"samples": 500})
def _fit_classifier(
    features: FeatureSamples,
    labels: LabelSamples,
    *,
    estimator: str | dict[str, Any] | list[Any] = "LogisticRegression",
    samples: SampleCount = 2000,
    seed: Seed = 0,
) -> Value:
    _check_installed("sklearn", "skl2onnx")
    made, table = _classifier(estimator, seed), np.ascontiguousarray(features.data.T)
    classes = np.unique(labels.data)
    if (
        not samples or len(classes) == 1
    ):  # Planning gives dummy data, on which many estimators fail.
        return xr.Dataset(coords={"class": classes})
    try:
        with warnings.catch_warnings(record=True) as caught, threadpool_limits(1, "openmp"):
            warnings.simplefilter("always", UserWarning)
            made.fit(table, labels.data.astype(np.int64))  # skl2onnx takes no other type of id.
    except (ValueError, TypeError, np.linalg.LinAlgError) as error:
        raise FlowtexError(f"scikit-learn could not fit it: {error}") from None
    value = _stored(made, table)
    if doubts := [each.message for each in caught if issubclass(each.category, UserWarning)]:
        value.attrs["notice"] = f"scikit-learn warns: {str(doubts[0]).splitlines()[0]}"
    return value


@node(fit=_fit_classifier, cost=100, extra="onnx")
def sklearn_classifier(features: Features, fitted: Value) -> Scores:
    """Give class probabilities from a scikit-learn classifier that is fitted to `labels`.

    Training needs the extra `sklearn`. A model holds the fitted classifier in ONNX and never as a
    pickle, so applying it needs only the extra `onnx`. A classifier with no `predict_proba`, such
    as `SVC`, is wrapped in `CalibratedClassifierCV`. For a random forest, `forest` is faster.

    estimator
        The name of a class, as in `SVC`, or the name with its settings, as in `{SVC: {C: 10}}`. A
        list of them, such as `[StandardScaler, SVC]`, is a pipeline. In Python it may be the
        estimator itself.
    samples
        How many pixels of each class to learn from.
    seed
        The `random_state` of each estimator that is given none.
    """
    if "onnx" in fitted:
        data = _predicted(features.data.reshape(len(features), -1), fitted)
    else:
        data = np.full((count := fitted.sizes["class"], features[0].size), np.float32(1 / count))
    return _scores(features, data.reshape(-1, *features.shape[1:]), fitted)
