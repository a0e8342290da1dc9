"""One image on its way through a graph and into a file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xarray as xr

from flowtex.api.binding import job_of, refuse_replacing, result_of
from flowtex.api.opening import Images
from flowtex.api.session import Session, cache_for
from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.graph.graph import Ref
from flowtex.graph.model import Model, Slot
from flowtex.io import sinks
from flowtex.io.image import ImageInfo
from flowtex.io.result import Reader, ResultInfo
from flowtex.plan import seams
from flowtex.plan.execute import Seconds
from flowtex.plan.passes import needs
from flowtex.plan.plan import Plan
from flowtex.plan.probe import Probe
from flowtex.plan.steps import Program
from flowtex.run import estimate
from flowtex.run.budget import Budget
from flowtex.run.cache import Cache
from flowtex.run.estimate import Pass
from flowtex.run.job import Job
from flowtex.run.runner import Runner

Planner = Callable[[Sequence[str]], Plan]


@dataclass(frozen=True)
class Forecast:
    """What a job will take. `flowtex plan` prints it."""

    image: ImageInfo
    passes: list[Pass]
    budget: Budget
    disk: dict[Path, int]
    """By the place that it is written to."""
    remote: bool

    @property
    def peak(self) -> int:
        """Of the largest task."""
        return max(each.peak for each in self.passes)

    @property
    def memory(self) -> int:
        return estimate.peak_memory(self._here, self.budget)

    def check_memory(self) -> None:
        estimate.check_memory(self._here, self.budget, self.image.name)

    def check(self) -> None:
        self.check_memory()
        estimate.check_disk(self.disk)

    @property
    def _here(self) -> list[Pass]:
        return [each for each in self.passes if not (self.remote and each.side)]


@dataclass(frozen=True)
class Destination:
    path: str | Path
    needs: sinks.Needs

    @classmethod
    def checked(
        cls, path: str | Path | None, plan: Plan, model: Model, images: Images, overwrite: bool
    ) -> Self:
        """For the plan's first output. With no `path`, for a TIFF in the working folder."""
        name, ref = next(iter(plan.outputs.items()))
        info = result_of(images, name, plan.specs[ref], model)
        if path is None:
            return cls("the output", sinks.FORMATS[".tif"].needs(info))
        refuse_replacing(images.files, path)
        return cls(path, sinks.check(path, info, overwrite=overwrite))


def forecast(session: Session, job: Job, region: Box, out: Destination | None = None) -> Forecast:
    passes = estimate.passes(job, region)
    disk = {job.cache.root: sum(each.disk for each in passes)}
    if out:
        ref = next(iter(job.plan.outputs.values()))
        spec, side = job.plan.specs[ref], job.plan.stage_of[ref].tile
        chunk = (Box(0, 0, side, side) & job.main.info.box).coarsened(spec.step)
        peak = out.needs.memory + 3 * spec.cell_bytes * chunk.area
        way_out = "Write a .tif or .zarr" if Path(out.path).suffix not in (".tif", ".zarr") else ""
        passes.append(Pass(f"writing {Path(out.path).name}", 1, peak, way_out=way_out))
        disk[Path(out.path)] = out.needs.disk
    peak = max(each.peak for each in passes)
    return Forecast(job.main.info, passes, session.budget(peak), disk, session.remote)


def vet(plan: Plan, model: Model, cache: Cache, image: ImageInfo) -> None:
    """Check each node that is not flowtex's own, the first time that it is used in this way."""
    # A node may compare with a raw value, and then shows its faults only in that range.
    ranges = {"uint8": [255], "bool": [1]}.get(image.dtype.name, [1, 255, 4095, 65535])
    keys = {
        name: digest(
            [plan.digests[name], step.node.fingerprint, ranges],
            [plan.specs[ref].dims for ref in step.inputs.values()],
        )
        for name, step in plan.steps.items()
        if step.node and not step.node.standard
    }
    new = {name for name, key in keys.items() if not cache.has(key)}
    needed = needs(plan.steps, map(Ref, new))
    for brightest in ranges if new else ():
        probe = Probe(seams.trial_images(plan.channels, brightest), plan.frozen(model.learned))
        seams.check_steps(probe, (step for step in plan.steps.values() if step.name in needed), new)
    for name in new:
        cache.save(keys[name], [])


@dataclass(frozen=True)
class Run:
    """Valid while the `started` block that gave it lasts."""

    model: Model
    images: Images
    job: Job
    runner: Runner
    planner: Planner
    workers: int

    def result(self, name: str) -> tuple[ResultInfo, Reader]:
        """Compute an output into the cache, and give the means to read it."""
        ref = self.job.plan.outputs[name]
        region = self.images.region.coarsened(self.job.plan.specs[ref].step)
        self.runner.render(self.job, {ref: region})
        info = result_of(self.images, name, self.job.specs[ref], self.model)
        return info, lambda box: self.job.read(ref, box.moved(region.top, region.left))

    def write(self, name: str, out: str | Path, *, overwrite: bool) -> None:
        info, read = self.result(name)
        for each in self.job.inputs.values():
            each.check_unchanged()
        with self.runner.progress.task(f"writing {out}", 1) as done:
            sinks.write(out, info, read, overwrite=overwrite, workers=self.workers)
            done()

    def peek(self, names: Sequence[str], box: Box) -> dict[str, xr.DataArray]:
        """A small window, in image pixels, of any outputs or inner nodes. It is not cached."""
        plan = self.planner(names)
        job = Job(plan, self.job.inputs, self.job.cache, self.job.trained, dict(self.job.values))
        job.values |= plan.frozen(self.model.learned)
        runner = self.runner.quietly()
        runner.prepare(job)
        runner.resolve(job, plan.outputs.values())
        wanted = {ref: box.coarsened(plan.specs[ref].step) for ref in plan.outputs.values()}
        rasters = job.compute(
            Program.of(plan.steps, wanted), wanted, Seconds(), f"the window {box}"
        )
        return {name: rasters[ref] for name, ref in plan.outputs.items()}

    def values(self) -> dict[Slot, xr.Dataset]:
        """Everything that was learned or gathered for this image's outputs, or in training."""
        steps = [each.step for each in self.job.plan.fittings]
        self.runner.quietly().resolve(self.job, [step.outputs[0] for step in steps])
        return {step.slot: self.job.values[step.outputs[0]] for step in steps}


@contextmanager
def started(
    session: Session,
    model: Model,
    images: Images,
    planner: Planner,
    outputs: Sequence[str],
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Iterator[Run]:
    """Refuse all that can be refused, then open the scheduler."""
    plan = planner(outputs)
    place = None if out is None else Destination.checked(out, plan, model, images, overwrite)
    with cache_for(session.options) as cache:
        job = job_of(images, plan, model, cache)
        ahead = forecast(session, job, images.region, place)
        ahead.check()
        vet(plan, model, cache, images.info)
        with session.runner(cache, plan, images.files, ahead.peak) as runner:
            # A sink's threads may each have to make a damaged tile again.
            yield Run(model, images, job, runner, planner, ahead.budget.at_once(ahead.peak))
