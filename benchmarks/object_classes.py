"""`classify-objects` on generated or real jobs, against a forest on scikit-image's `regionprops`.

In a generated job, three kinds of object differ in one way and vary at random in all the others. In
a real job, the objects are the regions of a suite's full masks, and their classes are those of the
masks. A few objects of each kind are clicked, and all the objects of other images are scored.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
from jobs import read
from scipy import ndimage
from skimage import measure, segmentation
from sklearn.ensemble import RandomForestClassifier
from suites import print_table

import flowtex

SIDE, SPACING, KINDS = 768, 36, 3
JOBS = ["size", "elongation", "lobes", "brightness", "colour", "grain", "rim", "halo", "mixed"]
JOBS += ["crowding"]
REAL = {"superalloy": (2, 3), "vnc3d": (1, 3, 4, 5), "naip": (2, 3, 4, 5, 6)}
"""The classes of each suite that form objects. Of the stack `vnc3d`, every fifth plane is used."""
FEWEST_PIXELS = 10
PEER = [
    *("area", "perimeter", "eccentricity", "solidity", "extent", "feret_diameter_max"),
    *("axis_major_length", "axis_minor_length", "moments_hu"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
]
Scene = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A scene is an image, its numbered objects, and the class of each object."""


def places_and_kinds(job: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    places = np.mgrid[24 : SIDE - 24 : SPACING, 24 : SIDE - 24 : SPACING].reshape(2, -1).T
    if job != "crowding":
        return places + random.uniform(-6, 6, places.shape), random.integers(0, KINDS, len(places))
    kinds = places[:, 1] * KINDS // SIDE
    kept = random.random(len(places)) < np.take([1, 0.5, 0.2], kinds)
    return (places + random.uniform(-6, 6, places.shape))[kept], kinds[kept]


def scene(job: str, seed: int) -> Scene:
    random = np.random.default_rng([seed, JOBS.index(job)])
    places, kinds = places_and_kinds(job, random)
    light = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), 60)
    image = np.full((SIDE, SIDE, 3), 190.0) + 8 * (light / light.std())[..., None]
    numbers, (y, x) = np.zeros((SIDE, SIDE), np.uint16), np.mgrid[-18:19, -18:19]
    for number, (place, kind) in enumerate(zip(places.astype(int), kinds, strict=True), 1):

        def trait(name: str, kind: int = kind) -> float:
            """Return about -1, 0 or 1 if the kinds differ in this trait, and else only noise."""
            if job == "mixed" and name in ("size", "brightness", "grain", "elongation"):
                return random.normal(0.8 * (kind - 1), 0.6)
            return random.normal(kind - 1, 0.25) if name == job else random.normal(0, 0.5)

        angle = np.arctan2(y, x) + random.uniform(0, 2 * np.pi)
        stretch = np.exp(0.22 + 0.16 * trait("elongation"))
        outline = (11 + 2 * trait("size")) * (1 + 0.08 * (1 + trait("lobes")) * np.cos(5 * angle))
        radius = (
            np.hypot(y, x) * np.hypot(np.cos(angle) / stretch, np.sin(angle) * stretch) / outline
        )
        grain = ndimage.gaussian_filter(random.normal(size=y.shape), 2 ** (0.8 * trait("grain")))
        shade = 18 * trait("brightness") + 25 * trait("rim") * (radius**2 - 0.5)
        shade += 10 * np.exp(random.normal(0, 0.25)) * grain / grain.std()
        colour = np.array([110, 80, 130]) + np.array([12, 0, -12]) * trait("colour")
        box = np.s_[place[0] - 18 : place[0] + 19, place[1] - 18 : place[1] + 19]
        free = numbers[box] == 0
        image[box][free & (radius < 1.45)] += np.array([0, -14, -14]) * (1 + trait("halo"))
        image[box][free & (radius < 1)] = colour + shade[free & (radius < 1), None]
        numbers[box][free & (radius < 1)] = number
    image = ndimage.gaussian_filter(image, (0.5, 0.5, 0)) + random.normal(0, 3, image.shape)
    return image.clip(0, 255).astype(np.uint8), numbers, kinds + 1


def real_scenes(suite: Path, split: str) -> list[Scene]:
    """Take as objects the connected regions of some classes in a suite's published masks."""
    found = []
    for image, mask in read(suite, split):
        planes = zip(image[::5, ..., None], mask[::5], strict=True) if mask.ndim == 3 else None
        for pixels, classes in planes or [(image, mask)]:
            regions = measure.label(classes * np.isin(classes, REAL[suite.name]), connectivity=1)
            regions[np.bincount(regions.ravel())[regions] < FEWEST_PIXELS] = 0
            numbers = segmentation.relabel_sequential(regions)[0].astype(np.uint16)
            kinds = ndimage.maximum(classes, numbers, range(1, numbers.max() + 1))
            found.append((pixels, numbers, np.array(kinds, int)))
    return found


def clicked(scenes: list[Scene], count: int, seed: int) -> list[np.ndarray]:
    """Return each scene's labels. Together they have a pixel on `count` objects of each kind."""
    random, labels = np.random.default_rng(seed), [np.zeros(e[1].shape, np.uint8) for e in scenes]
    kinds = np.concat([own for _, _, own in scenes])
    objects = [
        (n, number + 1) for n, (_, _, own) in enumerate(scenes) for number in range(len(own))
    ]
    for kind in np.unique(kinds):
        for index in random.permutation(np.flatnonzero(kinds == kind))[:count]:
            n, number = objects[index]
            labels[n].flat[random.choice(np.flatnonzero(scenes[n][1] == number))] = kind
    return labels


def regionprops(image: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.column_stack(list(measure.regionprops_table(numbers, image, PEER).values()))


def mean_recall(found: np.ndarray, truth: np.ndarray) -> float:
    return 100 * np.mean([np.mean(found[truth == kind] == kind) for kind in np.unique(truth)])


def scores(
    training: list[Scene], test: list[Scene], seeds: list[int], clicks: list[int]
) -> np.ndarray:
    """Return the forest's, our and the printed mean recall, as `(seed, clicks, score)`."""
    known, unknown = ([regionprops(*each[:2]) for each in scenes] for scenes in (training, test))
    truth, found = np.concat([kinds for _, _, kinds in test]), []
    options = {"axes": "yxc", "workers": 1}
    for seed, count in itertools.product(seeds, clicks):
        pairs, examples, kinds = [], [], []
        labelled = zip(training, clicked(training, count, seed), known, strict=True)
        for (image, numbers, _), labels, features in (each for each in labelled if each[1].any()):
            pairs.append((image, labels, {"objects": numbers}))
            examples.append(features[numbers[labels > 0] - 1])
            kinds.append(labels[labels > 0])
        model = flowtex.load("classify-objects", {"numbered": True})
        model.train(pairs, unlabelled=0, **options)
        ours = [model.table(e[0], inputs={"objects": e[1]}, **options)["class"] for e in test]
        forest = RandomForestClassifier(random_state=seed).fit(
            np.concat(examples), np.concat(kinds)
        )
        answers = forest.predict(np.concat(unknown)), np.concat(ours)
        recalls = [mean_recall(each, truth) for each in answers]
        found.append([*recalls, 100 * model.training.held_out.mean_recall])
    return np.reshape(found, (len(seeds), len(clicks), -1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="?", type=Path, help="score the real jobs in this folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--clicks", nargs="+", type=int, default=[5, 15])
    given = parser.parse_args()
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    found = {}
    for job in REAL if given.suites else JOBS:
        if given.suites:
            training, test = (real_scenes(given.suites / job, each) for each in ("dense", "test"))
            counts = np.bincount(np.concat([kinds for _, _, kinds in test]))[list(REAL[job])]
            found[f"{job} ({', '.join(map(str, counts))} objects)"] = scores(
                training, test, given.seeds, given.clicks
            )
        else:
            pairs = (([scene(job, 2 * s)], [scene(job, 2 * s + 1)], [s]) for s in given.seeds)
            found[job] = np.concat([scores(*each, given.clicks) for each in pairs])
    found["mean"] = np.mean(list(found.values()), 0)
    header = ["Job", "Forest on regionprops", "classify-objects", "Printed score"]
    for index, count in enumerate(given.clicks):
        rows = [[job, *each.mean(0)[index]] for job, each in found.items()]
        print_table(f"Mean recall, with {count} clicks a class", header, rows)


if __name__ == "__main__":
    main()
