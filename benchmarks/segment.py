"""Score `segment` with its defaults: mosaics, the suites, seeds, odd images and real ones.

The mosaics are of the half of the textures that it was not tuned on. Scores are matched accuracy.
"""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import mosaics
import numpy as np
from mosaics import Mosaic, Textures
from skimage import data, feature, filters
from sklearn.cluster import KMeans
from suites import MOSAICS, class_count, command_line, matched_accuracy, pairs, print_table

import flowtex
from flowtex.scores import Confusion

REAL = ("superalloy", "uhcs", "nuclei", "glas")
COVERS = {"houses": 1, "grass": 4, "water": 5}
"""The aerial scene's truth has these ids."""


class Outcome(NamedTuple):
    table: Confusion
    warned: bool
    confidence: tuple[np.ndarray, np.ndarray]
    """These are the confidences of some right pixels, and of some wrong ones."""

    @property
    def score(self) -> float:
        return matched_accuracy([self.table])

    @property
    def right_count(self) -> bool:
        return len(self.table.predicted) == len(self.table.truth)


def segmented(case: Mosaic, given: bool, seed: int = 0) -> Outcome:
    params = {"classes": class_count(case.truth) if given else None, "seed": seed}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", flowtex.FlowtexWarning)
        result = flowtex.load("segment", params).run(case.image, cache=False, workers=1).compute()
    table = Confusion.of(result.labels.data, case.truth)
    matched = np.zeros(result.labels.data.max() + 1, int)
    for found, true in table.matching().items():
        matched[found] = true
    right = (matched[result.labels.data] == case.truth)[::8, ::8]
    confidence = result.confidence.data[::8, ::8]
    warned = any(each.category is flowtex.FlowtexWarning for each in caught)
    return Outcome(table, warned, (confidence[right], confidence[~right]))


def mean_score(outcomes: Iterable[Outcome]) -> float:
    return float(np.mean([each.score for each in outcomes]))


def count_of(flags: Iterable[bool]) -> str:
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def hard_mosaics(suites: Path, textures: Textures, number: int) -> None:
    cases = [mosaics.mosaic(textures, seed) for seed in range(number)]
    runs = {given: [segmented(case, given) for case in cases] for given in (True, False)}
    print_table(
        f"{number} hard mosaics: matched accuracy, %",
        ["Count", "All", "Colour", "Grey", "Wrong pixels", "Right count"],
        (
            [
                "given" if given else "chosen",
                *(mean_score(part) for part in (run, run[::2], run[1::2])),
                f"{100 - mean_score(run):.2f}",
                count_of(each.right_count for each in run),
            ]
            for given, run in runs.items()
        ),
    )

    def doubt(run: list[Outcome]) -> list[object]:
        right, wrong = map(np.concatenate, zip(*(each.confidence for each in run), strict=True))
        poor, good = [e for e in run if e.score < 90], [e for e in run if e.score >= 97]
        warned = (count_of(each.warned for each in part) for part in (poor, good))
        return [*warned, f"{right.mean():.2f}", f"{wrong.mean():.2f}"]

    print_table(
        "Doubt on those mosaics",
        ["Warned, under 90%", "Warned, over 97%", "Confidence if right", "If wrong"],
        [doubt(runs[True] + runs[False])],
    )


def other_borders(suites: Path, textures: Textures, number: int) -> None:
    """The hard mosaics' borders are long, clean cuts, which real regions seldom have."""

    def row(name: str, **kind: object) -> list[object]:
        cases = [mosaics.mosaic(textures, 400 + n, 2 + n // 2 % 6, **kind) for n in range(24)]
        scores = (mean_score(segmented(case, given) for case in cases) for given in (True, False))
        return [name, *scores]

    print_table(
        "24 mosaics of 2 to 7 textures: matched accuracy, %",
        ["Regions", "Count given", "Chosen"],
        [
            row("Fading into each other over 16 px", fade=16),
            row("Many, 60 to 100 px wide", layout=mosaics.patchwork_regions),
        ],
    )


def tidy_suites(suites: Path, textures: Textures, number: int) -> None:
    def row(name: str, given: list[Outcome], chosen: list[Outcome]) -> list[object]:
        return [
            name,
            mean_score(given),
            mean_score(chosen),
            count_of(e.right_count for e in chosen),
        ]

    def scored(name: str, given: bool) -> list[Outcome]:
        return [segmented(Mosaic(*pair), given) for pair in pairs(suites / name)]

    def rows() -> Iterator[list[object]]:
        all_given, all_chosen = [], []
        for name in MOSAICS:
            given, chosen = scored(name, True), scored(name, False)
            all_given += given
            all_chosen += chosen
            yield row(name, given, chosen)
        yield row("mean of the seven", all_given, all_chosen)
        yield row("outex-5", scored("outex-5", True), scored("outex-5", False))

    header = ["Suite", "Count given", "Count chosen", "Right count"]
    print_table("The suites: matched accuracy, %", header, rows())


def walls() -> Mosaic:
    """scikit-image's brick, grass and gravel, each in two places."""
    y, x = np.indices((512, 512))
    truth = (1 + (x // 171 + y // 256) % 3).astype(np.uint8)
    return Mosaic(np.choose(truth - 1, [data.brick(), data.grass(), data.gravel()]), truth)


def seeds(suites: Path, textures: Textures, number: int) -> None:
    def by_seed(case: Mosaic, given: bool) -> list[float]:
        return [segmented(case, given, seed=seed).score for seed in range(10)]

    def by_crop(case: Mosaic, given: bool) -> list[float]:
        """Crop by up to a patch of the survey if the image is large, so that others are kept."""
        cuts = (0, 3, 5) if len(case.truth) == mosaics.SIDE else (0, 83, 173)
        return [segmented(Mosaic(*(a[n:, n:] for a in case)), given).score for n in cuts]

    def rows() -> Iterator[list[object]]:
        yield ["Brick, grass and gravel, count given, %", segmented(walls(), True).score]
        for name, scored, side in (
            ("Ten seeds", by_seed, 2048),
            ("Three crops", by_crop, 2048),
            ("Three crops", by_crop, 512),
        ):
            cases = (mosaics.mosaic(textures, 100 + n, 3 + n, side=side) for n in range(10))
            spans = [np.ptp(scored(case, given=n % 4 < 2)) for n, case in enumerate(cases)]
            close = count_of(span <= 2 for span in spans)
            yield [f"{name} lie within 2 points, {side} px", f"{close}; at most {max(spans):.1f}"]

    print_table("Chance", ["Measure", "Result"], rows())


def odd_images(suites: Path, textures: Textures, number: int) -> None:
    def whole(images: Iterable[np.ndarray]) -> str:
        cases = (Mosaic(image, np.ones(image.shape[:2], np.uint8)) for image in images)
        return count_of(segmented(case, given=False).right_count for case in cases)

    def rows() -> Iterator[list[object]]:
        singles = (mosaics.mosaic(textures, 200 + n, count=1, plain=0).image for n in range(30))
        yield ["Single textures that stay whole", whole(singles)]
        random = np.random.default_rng(0)
        noises = (
            draw((side, side, *bands))
            for draw in (random.random, random.standard_normal)
            for side, bands in ((128, ()), (512, ()), (512, (3,)), (1024, ()))
        )
        yield ["Images of noise that stay whole", whole(noises)]
        flats = [mosaics.mosaic(textures, 300 + n, 2 + n // 2 % 4, plain=1) for n in range(12)]
        outcomes = [segmented(case, given=False) for case in flats]
        yield ["Mosaics of flat regions, count chosen, %", mean_score(outcomes)]
        yield ["Of those, with the right count", count_of(each.right_count for each in outcomes)]
        (image, truth), (y, x) = walls(), np.indices((512, 512))
        coast = np.maximum(50 * np.sin(y / 90) * np.cos(x / 70), 0)
        case = Mosaic(np.dstack([image / 255, coast]).astype(np.float32), truth)
        yield ["Brick, grass and gravel beside a band of height, %", segmented(case, True).score]

    print_table("One texture, or none", ["Measure", "Result"], rows())


def rare_texture(suites: Path, textures: Textures, number: int) -> None:
    def overlap(seed: int) -> float:
        """The rare texture's intersection over union with the segment that has most of it."""
        image, truth = mosaics.with_rare_texture(textures, seed)
        pipeline = flowtex.load("segment", {"classes": 4 if seed % 2 else None})
        labels = pipeline.run(image, ["labels"], cache=False, workers=1).labels.to_numpy()
        rare = truth == truth.max()
        found = labels == np.bincount(labels[rare]).argmax()
        return 100 * np.count_nonzero(found & rare) / np.count_nonzero(found | rare)

    overlaps = np.array([overlap(seed) for seed in range(20)])
    print_table(
        "A texture on 0.7% of 6144 x 6144 pixels, the count given for every other placement",
        ["Found (IoU over 80%)", "Least IoU, %", "Median IoU, %"],
        [[count_of(overlaps > 80), overlaps.min(), np.median(overlaps)]],
    )


def real_images(suites: Path, textures: Textures, number: int) -> None:
    def k_means(image: np.ndarray, count: int) -> np.ndarray:
        stack = feature.multiscale_basic_features(
            np.atleast_3d(image), sigma_min=1, sigma_max=8, workers=1, channel_axis=2
        )
        table = stack.reshape(-1, stack.shape[2])
        table = (table - table.mean(axis=0)) / table.std(axis=0)
        model = KMeans(count, n_init=3, random_state=0).fit(table[::23])
        return 1 + model.predict(table).reshape(image.shape[:2])

    def multi_otsu(image: np.ndarray, count: int) -> np.ndarray:
        smooth = filters.gaussian(np.atleast_3d(image).mean(axis=2), 1)
        return 1 + np.digitize(smooth, filters.threshold_multiotsu(smooth, count, nbins=128))

    def ours(image: np.ndarray, count: int) -> np.ndarray:
        pipeline = flowtex.load("segment", {"classes": count})
        return pipeline.run(image, ["labels"], cache=False, workers=1).labels.to_numpy()

    def row(name: str) -> list[object]:
        figures: list[object] = [name]
        for method in (ours, k_means, multi_otsu):
            tables = [
                Confusion.of(method(image, class_count(truth)), truth).matched()
                for image, truth in pairs(suites / name)
            ]
            mean_iou = 100 * np.mean([table.mean_iou for table in tables])
            figures.append(f"{matched_accuracy(tables):.1f} ({mean_iou:.1f})")
        return figures

    print_table(
        "Real images, count given: matched accuracy (and mean IoU), %",
        ["Suite", "segment", "k-means", "multi-Otsu"],
        map(row, REAL),
    )


def aerial_scene(suites: Path, textures: Textures, number: int) -> None:
    """Score the scene with the count chosen. Each segment counts as the class it has most of."""
    ((image, truth),) = pairs(suites / "aerial")

    def rows() -> Iterator[list[object]]:
        first = None
        for seed in range(10):
            result = flowtex.load("segment", {"seed": seed}).run(image, cache=False, workers=1)
            labels, confidence = result.compute()[["labels", "confidence"]].values()
            first = labels.data if first is None else first
            table = Confusion.of(labels.data, truth)
            majority = table.truth[table.counts.argmax(axis=0)]
            named = table.renamed(
                dict(zip(table.predicted.tolist(), majority.tolist(), strict=True))
            )
            yield [
                str(seed),
                str(labels.data.max()),
                *(100 * named.iou[cover] for cover in COVERS.values()),
                f"{confidence.data.mean():.2f}",
                matched_accuracy([Confusion.of(labels.data, first)]),
            ]

    header = ["Seed", "Segments", *COVERS, "Mean confidence", "Agreement with seed 0"]
    print_table("The aerial scene: IoU, %", header, rows())


PARTS = {
    "mosaics": hard_mosaics,
    "borders": other_borders,
    "suites": tidy_suites,
    "seeds": seeds,
    "odd": odd_images,
    "rare": rare_texture,
    "real": real_images,
    "aerial": aerial_scene,
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--mosaics", type=int, default=72, help="how many hard mosaics")
    parser.add_argument("--half", choices=["tuning", "report"], default="report")
    given = parser.parse_args()
    textures = Textures.of(given.suites, given.half)
    warnings.simplefilter("ignore", flowtex.FlowtexWarning)
    for name in given.only:
        PARTS[name](given.suites, textures, given.mosaics)


if __name__ == "__main__":
    main()
