"""A job's outputs on their way into files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from flowtex.api.tables import objects_of, reader_of, table_of
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io import sinks
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.result import Reader, ResultInfo
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Spec
from flowtex.run.forecast import Forecast
from flowtex.run.job import Job
from flowtex.run.passes import Pass, passes_of
from flowtex.run.session import Session
from flowtex.version import VERSION

OUTPUT = "{output}"


def described(
    plan: Plan, name: str, spec: Spec, legend: Legend, image: ImageInfo, region: Box
) -> ResultInfo:
    box = region.coarsened(spec.stride)
    return ResultInfo(
        name=name,
        dims=spec.dims,
        shape=(*spec.sizes, *box.shape),
        dtype=spec.dtype,
        coords={str(n): (str(c.dims[0]), c.values) for n, c in spec.coords.variables.items()},
        placement=image.placement.of(box, spec.stride),
        cut_from=(image.placement.of(image.box, spec.stride), box),
        legend=legend,
        region=region,
        stride=spec.stride,
        provenance=_provenance(plan),
    )


@lru_cache(maxsize=8)
def _provenance(plan: Plan) -> dict[str, Any]:
    graph = plan.graph
    facts = {"version": VERSION, "name": Path(graph.name).name, "params": dict(graph.params)}
    return facts | {"graph": graph.as_data()}


def result_of(job: Job, name: str) -> tuple[ResultInfo, Reader]:
    """An output's region, and the means to read it once the job's passes have run."""
    ref = job.plan.outputs[name]
    info = described(job.plan, name, job.specs[ref], job.legend_of(ref), job.main.info, job.region)
    corner = job.region.coarsened(job.specs[ref].stride)

    def read(box: Box) -> np.ndarray:
        return job.read(ref, box.moved(corner.top, corner.left))

    return info, read


def outlines_of(job: Job, name: str) -> tuple[ResultInfo, Reader] | None:
    """The numbered objects that a table's rows stand for, if there are any."""
    if not (ref := objects_of(job, name)):
        return None
    info = described(job.plan, name, job.specs[ref], {}, job.main.info, job.region)
    return info, reader_of(job, ref)


@dataclass(frozen=True)
class Destinations:
    """The files that a job's outputs go to, checked before any work."""

    job: Job
    files: Mapping[str, list[str]]
    needs: Mapping[Path, sinks.Needs]
    overwrite: bool

    @classmethod
    def checked(cls, job: Job, out: str | Path | None, *, overwrite: bool) -> Self:
        """With no `out`, as if for a TIFF in the working folder."""
        files, needs = files_for(out or f"the {OUTPUT}", job.plan.outputs), {}
        refuse_replacing(job.files, *(files if out else ()))
        for path, names in files.items():
            if tables := [name for name in names if job.plan.outputs[name] not in job.specs]:
                if len(names) > 1:
                    raise FlowtexError(
                        f"{path}: '{tables[0]}' is a table. Put {OUTPUT} in the name."
                    )
                if out:
                    sinks.check_table(path, outlines_of(job, *names), overwrite=overwrite)
                continue
            infos = [result_of(job, name)[0] for name in names]
            if not out:
                needs[Path(path)] = sinks.FORMATS[".tif"].needs(infos[0].outward())
            elif len(infos) == 1:
                needs[Path(path)] = sinks.check(path, infos[0], overwrite=overwrite)
            else:
                needs[Path(path)] = sinks.check_together(path, infos, overwrite=overwrite)
        return cls(job, files, needs, overwrite)

    def forecast(self, session: Session) -> Forecast:
        """Of the job's passes, and then of writing."""
        passes = [*passes_of(self.job), *map(self._writing, self.needs)]
        return session.forecast(self.job, passes, self.needs)

    def write(self, session: Session, ahead: Forecast) -> None:
        job, overwrite = self.job, self.overwrite
        job.check_unchanged(thorough=True)
        # A sink's threads may each have to make a damaged tile again.
        workers = ahead.budget.at_once(ahead.peak)
        for path, names in self.files.items():
            with session.progress.task(f"writing {path}", 1) as done:
                if Path(path) not in self.needs:
                    table, facts = table_of(job, *names), _provenance(job.plan)
                    outlines = outlines_of(job, *names)
                    sinks.write_table(path, *table, outlines, overwrite=overwrite, provenance=facts)
                elif len(results := [result_of(job, name) for name in names]) == 1:
                    session.make_room(self._writing(Path(path)).peak)
                    sinks.write(path, *results[0], overwrite=overwrite, workers=workers)
                else:
                    sinks.write_together(path, results, overwrite=overwrite, workers=workers)
                done()

    def _writing(self, path: Path) -> Pass:
        plan, whole, largest = self.job.plan, self.job.main.info.box, 0.0
        for ref in plan.stages.keys() & plan.outputs.values():
            tile = Box(0, 0, plan.stages[ref].tile, plan.stages[ref].tile) & whole
            largest = max(largest, plan.specs[ref].pixel_bytes * tile.area)
        way_out = "" if path.suffix in (".tif", ".zarr") else "Write a .tif or .zarr"
        peak = self.needs[path].memory + int(3 * largest)
        return Pass(f"writing {path.name}", None, 1, peak, way_out=way_out)


def files_for(out: str | Path, outputs: Iterable[str]) -> dict[str, list[str]]:
    """The outputs that go to each file."""
    files: dict[str, list[str]] = {}
    for name in outputs:
        files.setdefault(str(out).replace(OUTPUT, name), []).append(name)
    return files


def refuse_replacing(inputs: Iterable[Path], *outputs: str | Path) -> None:
    """No option lets an output be, hold or lie within what it is made from."""
    paths = {path.resolve() for path in inputs}
    folders = {folder: path for path in paths for folder in path.parents}
    files = {_inode(path): path for path in paths}
    for output in outputs:
        target = Path(output).expanduser().resolve()
        same = files.get(_inode(target)) if target.exists() else None
        if path := same or folders.get(target) or next(iter(paths & set(target.parents)), None):
            raise FlowtexError(
                f"{output}: this would write over the input {path}. Use another name."
            )


def _inode(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino
