"""A job's outputs on their way into files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np

from flowtex.api.tables import objects_of, reader_of, table_of
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io import sinks
from flowtex.io.image import ImageInfo, Legend, planes_of
from flowtex.io.result import Reader, ResultInfo, one_below_another
from flowtex.io.sinks.gathered import Gathered, gathering
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Spec
from flowtex.run import stack
from flowtex.run.forecast import Forecast
from flowtex.run.job import Job
from flowtex.run.passes import Pass
from flowtex.run.session import Session
from flowtex.version import VERSION

OUTPUT = "{output}"
_ONE_PLANE = ".png", ".geojson", ".gpkg"

Out = str | Path | Sequence[str | Path]
Files = dict[str, list[str]]
"""The outputs that go to each."""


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


def stack_of(jobs: Sequence[Job], name: str) -> tuple[ResultInfo, Reader]:
    """As `result_of`, for all the planes of a stack."""
    if len(jobs) == 1:
        return result_of(jobs[0], name)
    (info, _), axes = result_of(jobs[0], name), jobs[0].main.info.stack
    names = [axis.name for axis in axes]
    if both := set(names) & set(info.dims):
        raise FlowtexError(f"'{name}' has an axis '{both.pop()}' of its own. Use --axes.")
    picked = tuple(each for each in info.placement.plane if each[0] not in names)
    info = replace(
        info,
        stack=axes,
        placement=replace(info.placement, plane=picked),
        provenance={**info.provenance, "stack": names},
    )
    return info, one_below_another([result_of(job, name)[1] for job in jobs], info.shape[-2])


def tables_by_plane(jobs: Sequence[Job], name: str) -> Iterator[tuple[dict[str, int], Job]]:
    """Each plane that has rows, with its position, and with its table at hand meanwhile."""
    ref = jobs[0].plan.outputs[name]
    for place, job in zip(planes_of(jobs[0].main.info.stack), jobs, strict=True):
        if ref in job.specs or len(jobs) == 1:
            yield place, job
        elif stack.has_data(job):
            job.values[ref] = stack.value_of(job, ref)
            yield place, job
            del job.values[ref]


@dataclass(frozen=True)
class Destinations:
    """The files that the outputs of an image or a stack go to, checked before any work."""

    jobs: Sequence[Job]
    files: Mapping[str, list[str]]
    needs: Mapping[Path, sinks.Needs]
    overwrite: bool

    @classmethod
    def checked(cls, jobs: Sequence[Job], files: Files | None, *, overwrite: bool) -> Self:
        """With no `files`, as if for a TIFF in the working folder."""
        job, out, needs = jobs[0], files is not None, {}
        files = files or files_for(f"the {OUTPUT}", list(job.plan.outputs))
        refuse_replacing(job.files, *(files if out else ()))
        for path, names in files.items():
            if out and jobs[1:] and path.lower().endswith(_ONE_PLANE):
                example = ",".join(f"{axis.name}=0" for axis in job.main.info.stack)
                raise FlowtexError(
                    f"{path}: this format holds one plane, and {job.main.info.name} is a stack. "
                    f"Write .tif, .zarr or .csv, or pick a plane with --plane {example}."
                )
            if tables := [name for name in names if job.plan.outputs[name] not in job.specs]:
                if len(names) > 1:
                    raise FlowtexError(
                        f"{path}: '{tables[0]}' is a table. Put {OUTPUT} in the name."
                    )
                if out:
                    sinks.check_table(path, outlines_of(job, *names), overwrite=overwrite)
                continue
            infos = [stack_of(jobs[:1] if is_csv(path) else jobs, name)[0] for name in names]
            if not out:
                each = sinks.FORMATS[".tif"].needs(infos[0].outward())
            elif len(infos) == 1:
                each = sinks.check(path, infos[0], overwrite=overwrite)
            else:
                each = sinks.check_together(path, infos, overwrite=overwrite)
            needs[Path(path)] = replace(each, disk=each.disk * len(jobs))
        return cls(jobs, files, needs, overwrite)

    @cached_property
    def passes(self) -> list[tuple[Pass, ...]]:
        return stack.passes_by_plane(self.jobs)

    def forecast(self, session: Session) -> Forecast:
        """Of the jobs' passes, and then of writing."""
        passes = [*stack.summed(self.jobs, self.passes), *map(self._writing, self.needs)]
        return session.forecast(self.jobs[0], passes, self.needs)

    def write(self, session: Session, ahead: Forecast, batch: Mapping[str, Gathered]) -> None:
        """The tables of a `batch` get this image's rows, in place of a file of its own."""
        stack.check_unchanged(self.jobs)
        # A sink's threads may each have to make a damaged tile again.
        workers = ahead.budget.at_once(ahead.peak)
        spare = (ahead.budget.memory - ahead.budget.needs(ahead.peak, 1)) // 2  # Tiles get half.
        for path, names in self.files.items():
            with session.progress.task(f"writing {path}", 1) as done, ExitStack() as opened:
                if Path(path) in self.needs:
                    session.make_room(self._writing(Path(path)).peak)
                if path in batch or (self.jobs[1:] and is_csv(path)):
                    table = batch.get(path)
                    image = {"image": self.jobs[0].main.info.name} if table else {}
                    table = table or opened.enter_context(gathering(path, overwrite=self.overwrite))
                    for place, job in tables_by_plane(self.jobs, *names):
                        with table.part(image | place) as part:
                            _write([job], part, names, True, workers, spare)
                else:
                    _write(self.jobs, path, names, self.overwrite, workers, spare)
                done()

    def _writing(self, path: Path) -> Pass:
        plan, whole, largest = self.jobs[0].plan, self.jobs[0].main.info.box, 0.0
        for ref in plan.stages.keys() & plan.outputs.values():
            tile = Box(0, 0, plan.stages[ref].tile, plan.stages[ref].tile) & whole
            largest = max(largest, plan.specs[ref].pixel_bytes * tile.area)
        way_out = "" if path.suffix in (".tif", ".zarr") else "Write a .tif or .zarr"
        peak = self.needs[path].memory + int(3 * largest)
        return Pass(f"writing {path.name}", None, 1, peak, way_out=way_out)


def _write(
    jobs: Sequence[Job],
    path: str | Path,
    names: list[str],
    overwrite: bool,
    workers: int,
    spare: int,
) -> None:
    job = jobs[0]
    if job.plan.outputs[names[0]] not in job.specs:
        table, facts = table_of(job, *names), _provenance(job.plan)
        if outlines := outlines_of(job, *names):
            outlines = replace(outlines[0], spare_memory=spare), outlines[1]
        sinks.write_table(path, *table, outlines, overwrite=overwrite, provenance=facts)
    elif len(results := [stack_of(jobs, name) for name in names]) == 1:
        info = replace(results[0][0], spare_memory=spare)
        sinks.write(path, info, results[0][1], overwrite=overwrite, workers=workers)
    else:
        sinks.write_together(path, results, overwrite=overwrite, workers=workers)


def is_csv(path: str) -> bool:
    return path.lower().endswith(".csv")


def files_for(out: Out, outputs: Sequence[str]) -> Files:
    """The outputs that go to each file. Several names take one output, or the outputs in turn."""
    paths = [out] if isinstance(out, str | os.PathLike) else list(out)
    if len(paths) != len(outputs) and 1 not in (len(paths), len(outputs)):
        raise FlowtexError(
            f"{len(outputs)} outputs cannot go to {len(paths)} files. Give an -o for each "
            f"--output, or one with {OUTPUT} in its name."
        )
    files: Files = {}
    pairs = (
        zip(paths, outputs, strict=True) if len(paths) == len(outputs) else product(paths, outputs)
    )
    for path, name in dict.fromkeys(pairs):
        files.setdefault(str(path).replace(OUTPUT, name), []).append(name)
    return files


def refuse_replacing(inputs: Iterable[Path], *outputs: str | Path) -> None:
    """Raise if an output is, holds or lies within an input or another output.

    No option overrules this. Outputs that differ only in case are one file on many disks.
    """
    written: dict[Path, str | Path] = {}
    for output in sorted(outputs, key=lambda each: len(_folded(each).parts)):
        place = _folded(output)
        if taken := written.keys() & {place, *place.parents}:
            raise FlowtexError(
                f"{output}: this would write over the output {written[taken.pop()]}. "
                "Give each output a name of its own."
            )
        written[place] = output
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


def _folded(path: str | Path) -> Path:
    return Path(str(Path(path).expanduser().resolve()).casefold())


def _inode(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino
