"""A job's outputs on their way into files."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from flowtex.api.binding import find_plane
from flowtex.api.tables import objects_behind, objects_of, parcels_of, reader_of, table_of, times_at
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.io import sinks
from flowtex.io.image import ImageInfo, Legend, Stack, planes_of
from flowtex.io.result import Reader, ResultInfo, one_below_another
from flowtex.io.sinks.counts import is_counts
from flowtex.io.sinks.gathered import Gathered, gathering
from flowtex.io.sinks.parcels import write_parcels
from flowtex.io.sinks.publish import check_place
from flowtex.io.volume import depth_axis, frame_axes
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Spec
from flowtex.run.job import Job
from flowtex.run.passes import Pass
from flowtex.run.run import Run, has_data
from flowtex.version import VERSION

OUTPUT = "{output}"
_SHAPES = ".geojson", ".gpkg"
_ONE_PLANE = ".png", *_SHAPES
_NO_OBJECTS = "it has no objects."

Out = str | Path | Sequence[str | Path]
Files = dict[str, list[str]]
"""This maps each file to the names of the outputs that go into it."""


def result_info(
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
        cut_from=(image.placement.of(image.box.plane, spec.stride), box),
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


def result_of(job: Job, name: str, z: int = 0) -> tuple[ResultInfo, Reader]:
    """Return an output's region on the plane `z` of its own grid, and the means to read it."""
    ref, region = job.plan.outputs[name], job.region.plane
    info = result_info(job.plan, name, job.specs[ref], job.legend_of(ref), job.main.info, region)
    return replace(info, numbered=job.is_numbered(ref)), _reader(job, ref, z)


def _reader(job: Job, ref: Ref, z: int) -> Reader:
    def read(box: Box) -> np.ndarray:
        corner = job.region.coarsened(job.specs[ref].stride)
        box = box.moved(corner.top, corner.left)
        return (
            job.read(ref, box.through(z, z + 1))[..., 0, :, :]
            if job.plan.in_volume
            else job.read(ref, box)
        )

    return read


def outlines_of(job: Job, name: str) -> tuple[ResultInfo, Reader] | None:
    """Return the numbered objects that a table's rows stand for, if there are any."""
    if job.plan.in_volume or not (ref := objects_of(job, name)):
        return None
    info = result_info(job.plan, name, job.specs[ref], {}, job.main.info, job.region)
    return info, reader_of(job, ref)


def axes_of(image: ImageInfo, spec: Spec) -> Stack:
    """Return the axes of a stack of results, whose planes may be coarser than the image's."""
    depth, joined = spec.cell.depth, depth_axis(image)
    if depth == 1 or not (joined and joined.step):
        return image.stack
    coarse = replace(joined, size=cells(joined.size, depth), step=joined.step * depth, listed=None)
    return tuple(coarse if axis is joined else axis for axis in image.stack)


def stacked_result(jobs: Sequence[Job], name: str) -> tuple[ResultInfo, Reader]:
    """Return an output on all the planes of an image, and the means to read it."""
    (info, read), ref = result_of(jobs[0], name), jobs[0].plan.outputs[name]
    if not (axes := axes_of(jobs[0].main.info, jobs[0].specs[ref])):
        return info, read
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
    planes = [_reader(job, ref, z) for job, z in (find_plane(jobs, at) for at in planes_of(axes))]
    return info, one_below_another(planes, info.shape[-2])


def tables_by_frame(
    run: Run, name: str
) -> Iterator[tuple[dict[str, Any], Job, tuple[xr.Dataset, Legend]]]:
    """Yield the position, the job and the table of each picture or volume that has any data.

    The position of a table of counts includes the frame's time. If the tables are of objects and
    no frame has any, the user is warned.
    """
    ref, axes, objects = run.plan.outputs[name], frame_axes(run.jobs[0].main.info), 0
    for place, job in zip(planes_of(axes), run.jobs, strict=True):
        if len(run.jobs) == 1 or has_data(job):
            table = run.value_of(job, ref)
            times = times_at(place, axes) if is_counts(table) else {}
            objects += int(table["count"].sum()) if is_counts(table) else max(table.sizes.values())
            yield place | times, job, table_of(job, name, table)
    if not objects and objects_behind(job, name) and _NO_OBJECTS not in run.tally.notices:
        run.tally.notices.append(_NO_OBJECTS)
        run.session.progress.warn(f"{job.main.info.name}: {_NO_OBJECTS}")


@dataclass(frozen=True)
class Destinations:
    """The files that the outputs of an image or a stack go to, checked before any work."""

    jobs: Sequence[Job]
    files: Mapping[str, list[str]]
    needs: Mapping[Path, sinks.Needs]
    overwrite: bool

    @classmethod
    def checked(cls, jobs: Sequence[Job], files: Files | None, *, overwrite: bool) -> Self:
        """Check the files. If there are none, count as for a TIFF in the working folder."""
        job, out, needs = jobs[0], files is not None, {}
        files = files or files_for(f"the {OUTPUT}", list(job.plan.outputs))
        refuse_replacing(job.files, *(files if out else ()))
        for path, names in files.items():
            if out and job.main.info.stack and path.lower().endswith(_ONE_PLANE):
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
                if parcels_of(job, names[0], path):
                    check_place(path, sinks.FORMATS[".gpkg"].tail, overwrite=overwrite)
                elif out:
                    memory = sinks.check_table(path, outlines_of(job, *names), overwrite=overwrite)
                    needs[Path(path)] = sinks.Needs(memory, 0)
                continue
            infos = [
                (result_of(job, n) if is_csv(path) else stacked_result(jobs, n))[0] for n in names
            ]
            has_labels = "labels" in job.plan.graph.outputs
            if has_labels and not infos[0].labels and path.lower().endswith(_SHAPES):
                raise FlowtexError(
                    f"{path}: this format outlines labels, and '{names[0]}' holds numbers. "
                    "Give --output labels, or write .tif or .zarr."
                )
            if not out:
                each = sinks.FORMATS[".tif"].needs(infos[0].outward())
            elif len(infos) == 1:
                each = sinks.check(path, infos[0], overwrite=overwrite)
            else:
                each = sinks.check_together(path, infos, overwrite=overwrite)
            needs[Path(path)] = replace(each, disk=each.disk * len(jobs) * len(job.main.planes))
        return cls(jobs, files, needs, overwrite)

    def passes(self, run: Run, batch: Mapping[str, Gathered]) -> list[Pass]:
        """List the run's passes, and then those that write the files.

        The tables of a `batch` get this image's rows, in place of a file of its own.
        """
        listed, plan, whole = run.passes(), run.plan, self.jobs[0].main.info.box.plane
        peak, largest = max((each.peak for each in listed), default=0), 0.0
        for ref in plan.stages.keys() & plan.outputs.values():
            chunk = next(whole.tiles(plan.stages[ref].tile.side))
            largest = max(largest, plan.specs[ref].pixel_bytes * chunk.area)
        for path in self.files:
            needs = self.needs.get(Path(path))
            own = needs.memory + int(3 * largest) if needs else 0
            write = partial(self._write, run, path, batch.get(path), own, peak)
            way_out = "" if path.endswith((".tif", ".zarr")) else "Write a .tif or .zarr"
            listed.append(Pass(f"writing {Path(path).name}", write, 1, own, way_out=way_out))
        return listed

    def _write(self, run: Run, path: str, shared: Gathered | None, own: int, peak: int) -> None:
        run.jobs[0].check_unchanged(thorough=True)
        session, image = run.session, self.jobs[0].main.info
        with session.task(f"writing {path}", 1) as done, ExitStack() as opened:
            session.make_room(own)
            table, first = shared, {"image": image.name} if shared else {}
            if not table and image.stack and is_csv(path):
                table = opened.enter_context(gathering(path, overwrite=self.overwrite))
            for place, write in self._parts(run, path, bool(table), peak):
                with table.part(first | place) if table else nullcontext(path) as part:
                    write(part, overwrite=self.overwrite or bool(table))
            done()

    def _parts(
        self, run: Run, path: str, apart: bool, peak: int
    ) -> Iterator[tuple[dict[str, int], Callable[..., None]]]:
        """Yield functions that write one file or, if `apart`, each one frame's rows of a table."""
        names, job = self.files[path], run.jobs[0]
        ref, budget = run.plan.outputs[names[0]], run.session.budget
        workers = budget.at_once(peak)  # A sink's threads may each have to make a tile again.
        if zones := parcels_of(job, names[0], path):
            areas = run.value_of(job, ref), job.legend_of(ref), zones
            yield {}, _bound(write_parcels, *areas, provenance=_provenance(run.plan))
        elif ref not in run.plan.specs:
            spare = (budget.memory - budget.needs(peak, 1)) // 2  # Tiles get the other half.
            for place, job, (table, legend) in tables_by_frame(run, *names):
                if outlines := outlines_of(job, *names):
                    outlines = replace(outlines[0], spare_memory=spare), outlines[1]
                given = table, legend, outlines
                yield place, _bound(sinks.write_table, *given, provenance=_provenance(run.plan))
        elif apart:
            for place in planes_of(axes_of(run.jobs[0].main.info, run.plan.specs[ref])):
                job, z = find_plane(run.jobs, place)
                yield place, _bound(sinks.write, *result_of(job, names[0], z), workers=workers)
        elif len(results := [stacked_result(run.jobs, name) for name in names]) == 1:
            yield {}, _bound(sinks.write, *results[0], workers=workers)
        else:
            yield {}, _bound(sinks.write_together, results, workers=workers)


def _bound(write: Callable[..., Any], *arguments: Any, **keywords: Any) -> Callable[..., None]:
    """Return a sink's function with all but the path, which comes first, and `overwrite`."""
    return lambda path, overwrite: write(path, *arguments, overwrite=overwrite, **keywords)


def holds_rows(path: str) -> bool:
    """Tell whether a file's format holds rows, with or without outlines, and not pixels."""
    return path.lower().endswith((".csv", ".geojson", ".gpkg"))


def is_csv(path: str) -> bool:
    return path.lower().endswith(".csv")


def files_for(out: Out, outputs: Sequence[str]) -> Files:
    """Return the outputs for each file. Several names take one output, or the outputs in turn."""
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
