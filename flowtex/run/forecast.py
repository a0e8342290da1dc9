"""Forecasting the memory and disk that some passes take, and refusing those that will not fit."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import ImageInfo
from flowtex.io.sinks import Needs
from flowtex.plan import cost
from flowtex.plan.steps import Step
from flowtex.run.budget import Budget
from flowtex.run.job import Job
from flowtex.run.passes import Pass
from flowtex.summary import Summary, as_html, as_text, table


@dataclass(frozen=True, repr=False)
class Forecast:
    job: Job
    passes: Sequence[Pass]
    budget: Budget
    remote: bool
    """Whether tasks run on workers that have memory limits of their own."""
    outputs: Mapping[Path, Needs] = field(default_factory=dict)

    @property
    def image(self) -> ImageInfo:
        return self.job.main.info

    @property
    def cache_disk(self) -> int:
        return sum(each.disk for each in self.passes)

    @property
    def memory(self) -> int:
        """The peak of the whole run, the store's memory tier included."""
        needs = [self._needs(each) for each in self._remaining] or [self.budget.base]
        return max(needed + self.budget.for_tiles(needed) for needed in needs)

    def summary(self, *, steps: bool = False) -> Summary:
        """Return the passes and their totals. With `steps`, each step's grid and halo is listed."""
        info = self.image
        size = f"{info.width:,} x {info.height:,} pixels"
        size += f", {len(info.channels)}-channel {info.dtype.name}"
        size += "".join(f", {axis.size:,} planes along {axis.name}" for axis in info.stack)
        titles = "pass|>tile|>halo|>redundant|>tasks|>cached|>memory|>at once|>disk"
        working = (each for each in self.passes if each.tasks and each.peak)
        totals = [
            f"peak memory: {size_text(self.memory)} of {size_text(self.budget.memory)} allowed",
            f"cache disk: {size_text(self.cache_disk)}",
        ]
        usual = sum(needs.disk for needs in self.outputs.values())
        if most := sum(needs.most_disk or needs.disk for needs in self.outputs.values()):
            smooth = f" (about {size_text(usual)} if the regions are smooth)" * (most > usual)
            totals.append(f"output disk: at most {size_text(most)}{smooth}")
        if self.job.skippable:
            totals.append("plain background: any that is found will be skipped (see --every-pixel)")
        rows = [row for each in working for row in self._rows(each, steps)]
        passes = table(titles.split("|"), rows)
        return [f"{self.job.plan.graph.name} on {info.name}: {size}", "", passes, "", *totals]

    def _rows(self, each: Pass, steps: bool) -> list[tuple[object, ...]]:
        def sides(side: int, depth: int) -> str:
            return f"{depth}x{side}x{side}" if self.job.plan.in_volume else str(side)

        at_once = min(self.budget.at_once(each.peak, each.held), each.tasks)
        counts = (f"{each.tasks:,}", f"{each.cached:,}", size_text(each.peak + each.held), at_once)
        disk, program = size_text(each.disk) if each.disk else "", each.program
        if not (each.size and program):
            return [(each.title, "", "", "", *counts, disk)]
        halo = sides(*cost.reach(program, self.job.specs, each.size))
        # The raster of a node's windows has spare cells, which nothing computes.
        repeated = max(cost.redundancy(program, self.job.specs, each.size, self.job.shape) - 1, 0)
        rows: list[tuple[object, ...]] = [
            (each.title, sides(*each.size), halo, f"{repeated:.0%}", *counts, disk),
            *(self._windows_row(step) for step in program.steps if step.makes_windows),
        ]
        for step in (step for step in program.steps if step.node and steps):
            halo = sides(step.halo * step.grid, step.along_z.halo * step.z.grid)
            rows.append((f"  {step.name}, on a grid of {sides(*step.cell)}", "", halo, *[""] * 6))
        return rows

    def _windows_row(self, step: Step) -> tuple[object, ...]:
        """Return the row that tells of a node's fixed windows, in image pixels."""
        side, depth = step.window_cell
        lattice, cropped = step.lattice_on(self.job.shape), step.halo * step.grid
        axes = [(lattice.y, side, cropped), (lattice.x, side, cropped)]
        if lattice.z.size > 1:
            axes.insert(0, (lattice.z, depth, step.z.halo * step.z.grid))
        count = math.prod(len(axis.indices) for axis in lattice)
        size = " x ".join(str(axis.size * cell + 2 * crop) for axis, cell, crop in axes)
        title = f"  {count:,} window{'s' * (count > 1)} of {size}"
        if lattice.x.overlap:
            title += f", overlapping by {lattice.x.overlap * side}"
        computed = math.prod(sum(len(a.made(n)) for n in a.indices) / a.length for a in lattice)
        return title, "", lattice.x.margin * side + cropped, f"{computed - 1:.0%}", *[""] * 5

    def __repr__(self) -> str:
        return as_text(self.summary())

    def _repr_html_(self) -> str:
        return as_html(self.summary())

    def check(self) -> None:
        self.check_memory()
        written = {path: needs.disk for path, needs in self.outputs.items()}
        _check_disk({self.job.cache.root: self.cache_disk, **written})

    def check_memory(self) -> None:
        if (needed := self.memory) <= self.budget.memory:
            return
        worst = max(self._remaining, key=self._needs, default=None)
        worst = worst if self.budget.base < self.budget.memory else None
        cause = f" for {worst.title}" if worst else ""
        way_out = f"{worst.way_out}, or raise" if worst and worst.way_out else "Raise"
        raise FlowtexError(
            f"{self.image.name}: this job needs {size_text(needed * 1.005)} of memory{cause}, and "
            f"may use {size_text(self.budget.memory)}. {way_out} --memory."
        )

    @property
    def _remaining(self) -> list[Pass]:
        """The passes that have work left for this machine."""
        todo = (each for each in self.passes if each.cached < each.tasks)
        return [each for each in todo if not (self.remote and each.size)]

    def _needs(self, each: Pass) -> int:
        return self.budget.needs(each.peak, each.tasks - each.cached, each.held)


def _check_disk(needs: Mapping[Path, int]) -> None:
    """Refuse a job whose cache and outputs, some perhaps on the same disk, will not fit."""
    disks: dict[int, tuple[Path, int]] = {}
    for path, size in needs.items():
        folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
        device = folder.stat().st_dev
        disks[device] = (folder, size + disks.get(device, (folder, 0))[1])
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free):
            raise FlowtexError(
                f"this job needs {size_text(size)} on the disk of {folder}, where "
                f"{size_text(free)} are free. Make room (`flowtex cache clear` may help), move the "
                "output or --cache to another disk, or take a part with --roi."
            )
