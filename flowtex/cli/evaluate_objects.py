"""`flowtex evaluate` for numbered objects: how many of the true ones were found."""

import json
import math
from collections.abc import Iterator, Sequence

from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo
from flowtex.io.labels import check_by_plane, masked, open_region
from flowtex.io.labels.objects import check_shows_depth, open_objects
from flowtex.io.labels.sets import at_plane
from flowtex.io.volume import planes_by_frame
from flowtex.scores import ObjectScore, Overlaps, object_overlaps

_FACTS = ("f1", "precision", "recall", "count_error", "mean_iou", "true", "found", "matched")


def score_objects(
    predicted: str, truth: str, planes: Sequence[ImageInfo], options: Options, as_json: bool
) -> None:
    """Print the score of a result, whose `planes` are a volume unless they are kept apart."""

    frames = planes_by_frame(planes[0], not options.by_plane)
    if in_volume := len(frames[0]) > 1:
        check_shows_depth(truth)
    if planes[1:]:
        check_by_plane(truth, planes[0], options.reading)
    score = ObjectScore()
    for frame in frames:
        parts = (part for n in frame for part in _overlaps(predicted, truth, planes[n], options))
        score += ObjectScore.of_overlaps(parts)
    if not score.true:
        raise FlowtexError(f"{truth}: it outlines no object, so there is nothing to score.")
    if score.true <= len(frames) < score.found and not score.matched:
        raise FlowtexError(
            f"{truth}: all its objects have one number, as in a mask. Number them first, with "
            f"`flowtex run measure {truth} --output numbers -o numbers.tif`."
        )
    if as_json:
        facts = {name: getattr(score, name) for name in _FACTS}
        print(json.dumps({n: None if math.isnan(v) else v for n, v in facts.items()}, indent=2))
        return
    _show(score)
    if in_volume:
        print("\nThe planes are scored as a volume. If each has its own numbers, add --by-plane.")


def _overlaps(predicted: str, truth: str, plane: ImageInfo, options: Options) -> Iterator[Overlaps]:

    reading, has_mask = options.reading, options.mask is not None
    ours, theirs = (open_objects(e, plane, reading, masked=has_mask) for e in (predicted, truth))
    if has_mask:
        region = open_region(options.mask, plane, at_plane(plane, reading))
        ours, theirs = masked(ours, region), masked(theirs, region)
    return object_overlaps(ours, theirs)


def _show(score: ObjectScore) -> None:
    print(f"F1         {score.f1:.2%} of objects, matched at an IoU over 0.5")
    print(f"count      {score.found:,} for {score.true:,} true ones ({score.count_error:+.1%})")
    print(f"recall     {score.recall:.2%}, with {score.true - score.matched:,} missed")
    if score.found:
        print(f"precision  {score.precision:.2%}, with {score.found - score.matched:,} false")
    if score.matched:
        print(f"mean IoU   {score.mean_iou:.2%} of the matched ones")
