"""Label, look, correct: a graph that is fitted again and again on the same images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import xarray as xr

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes
from flowtex.learn.findings import Training

if TYPE_CHECKING:
    from flowtex.api.pipeline import Pipeline


class Interactive:
    """What `Pipeline.interactive` gives. Call it from one thread at a time."""

    def __init__(
        self, pipeline: "Pipeline", images: Sequence[Any], options: dict[str, Any]
    ) -> None:
        self._pipeline, self._images, self._options = pipeline, images, options
        self._fitted: Pipeline | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._fitted = None

    def prepare(
        self, roi: Any = None, *, image: int = 0, plane: Mapping[str, int] | None = None
    ) -> None:
        """Compute a crop's features ahead of any labels."""

    def fit(self, labels: Any, *, classes: Classes = None) -> Self:
        given = labels if isinstance(labels, list | tuple) else [labels]
        pairs = [pair for pair in zip(self._images, given, strict=True) if pair[1] is not None]
        fresh = type(self._pipeline)(self._pipeline.model)
        self._fitted = fresh.train(pairs, classes=classes, **self._options)
        return self

    def predict(
        self,
        roi: Any = None,
        output: str | Sequence[str] | None = None,
        *,
        image: int = 0,
        plane: Mapping[str, int] | None = None,
    ) -> Any:
        options = self._options | {"roi": roi} | ({"plane": plane} if plane else {})
        names = self._pipeline.output_names(output)
        found: xr.Dataset = self.train().run(self._images[image], names, **options).compute()
        return found if isinstance(output, list | tuple) else next(iter(found.values()))

    def score(self) -> Training:
        found = self.train().training
        assert found
        return found

    def train(self) -> "Pipeline":
        if self._fitted is None:
            raise FlowtexError("there are no labels yet. Call `fit` first.")
        return self._fitted

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        self.train().save(path, overwrite=overwrite)
