"""`classify-objects` on generated jobs, against a forest on scikit-image's `regionprops`.

In each job three kinds of object differ in one way, and vary at random in all the others. A few of
each kind are clicked in one image, and all the objects of a second image are scored.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from skimage import measure
from sklearn.ensemble import RandomForestClassifier
from suites import print_table

import flowtex

SIDE, SPACING, KINDS = 768, 36, 3
JOBS = ["size", "elongation", "lobes", "brightness", "colour", "grain", "rim", "halo", "mixed"]
JOBS += ["crowding"]
PEER = [
    *("area", "perimeter", "eccentricity", "solidity", "extent", "feret_diameter_max"),
    *("axis_major_length", "axis_minor_length", "moments_hu"),
    *("intensity_mean", "intensity_std", "intensity_min", "intensity_max"),
]


def places_and_kinds(job: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    places = np.mgrid[24 : SIDE - 24 : SPACING, 24 : SIDE - 24 : SPACING].reshape(2, -1).T
    if job != "crowding":
        return places + random.uniform(-6, 6, places.shape), random.integers(0, KINDS, len(places))
    kinds = places[:, 1] * KINDS // SIDE
    kept = random.random(len(places)) < np.take([1, 0.5, 0.2], kinds)
    return (places + random.uniform(-6, 6, places.shape))[kept], kinds[kept]


def scene(job: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a colour image, its numbered objects, and the class of each from 1."""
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


def clicked(numbers: np.ndarray, kinds: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return labels with one pixel on each of `count` objects of each kind."""
    random, labels = np.random.default_rng(seed), np.zeros(numbers.shape, np.uint8)
    for kind in range(1, KINDS + 1):
        for number in random.permutation(np.flatnonzero(kinds == kind))[:count] + 1:
            labels.flat[random.choice(np.flatnonzero(numbers == number))] = kind
    return labels


def regionprops(image: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.column_stack(list(measure.regionprops_table(numbers, image, PEER).values()))


def mean_recall(found: np.ndarray, truth: np.ndarray) -> float:
    return 100 * np.mean([np.mean(found[truth == kind] == kind) for kind in np.unique(truth)])


def scores(job: str, seed: int, clicks: list[int]) -> Iterator[list[float]]:
    (image, numbers, kinds), (other, others, truth) = (scene(job, 2 * seed + n) for n in (0, 1))
    known, unknown = regionprops(image, numbers), regionprops(other, others)
    for count in clicks:
        labels = clicked(numbers, kinds, count, seed)
        model = flowtex.load("classify-objects", {"numbered": True})
        model.train([(image, labels, {"objects": numbers})], unlabelled=0, workers=1)
        ours = model.table(other, "objects", inputs={"objects": others}, workers=1)["class"]
        rows = numbers[labels > 0] - 1
        forest = RandomForestClassifier(random_state=seed).fit(known[rows], kinds[rows])
        found = mean_recall(forest.predict(unknown), truth), mean_recall(ours.to_numpy(), truth)
        yield [*found, 100 * model.training.held_out.mean_recall]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--clicks", nargs="+", type=int, default=[5, 15])
    given = parser.parse_args()
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    found = np.array([[list(scores(job, s, given.clicks)) for s in given.seeds] for job in JOBS])
    header = ["Kinds differ in", "Forest on regionprops", "classify-objects", "Printed score"]
    for count, means in zip(given.clicks, found.mean(1).swapaxes(0, 1), strict=True):
        rows = [
            [job, *row] for job, row in zip([*JOBS, "mean"], [*means, means.mean(0)], strict=True)
        ]
        print_table(f"Mean recall, with {count} clicks a class", header, rows)


if __name__ == "__main__":
    main()
