"""What a list of passes will take, and the refusal of one that will not fit."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from flowtex.contract.window import Size
from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import ImageInfo
from flowtex.io.sinks import Needs
from flowtex.plan import cost
from flowtex.plan.steps import Step
from flowtex.run.budget import Budget
from flowtex.run.job import Job
from flowtex.run.passes import Pass


class Tiling(NamedTuple):
    halo: Size
    """The widest halo, in image pixels and in planes."""
    redundancy: float
    """Numbers computed, over those that are kept."""
    steps: list[Step]


@dataclass(frozen=True)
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
    def peak(self) -> int:
        """The bytes that the largest task takes."""
        return max((each.peak for each in self.passes), default=0)

    @property
    def cache_disk(self) -> int:
        return sum(each.disk for each in self.passes)

    @property
    def memory(self) -> int:
        """The peak of the whole run, the store's memory tier included."""
        needs = [self._needs(each) for each in self._ahead] or [self.budget.base]
        return max(needed + self.budget.for_tiles(needed) for needed in needs)

    def tiling(self, each: Pass) -> Tiling | None:
        """Return what halos cost a pass that runs a program."""
        if not (each.size and (program := each.program)):
            return None
        reach = cost.reach(program, self.job.specs)
        halo = Size(*map(max, (0, 0), *(reach[ref] for ref in program.sources)))
        redundancy = cost.redundancy(program, self.job.specs, each.size, self.job.shape)
        return Tiling(halo, redundancy, [step for step in program.steps if step.node])

    def __repr__(self) -> str:
        titles = ", ".join(dict.fromkeys(each.title for each in self.passes if each.tasks))
        sizes = f"{size_text(self.memory)} of memory and {size_text(self.cache_disk)} of cache"
        return f"<flowtex plan for {self.image.name}: {titles}; {sizes}>"

    def check(self) -> None:
        self.check_memory()
        written = {path: needs.disk for path, needs in self.outputs.items()}
        _check_disk({self.job.cache.root: self.cache_disk, **written})

    def check_memory(self) -> None:
        if (needed := self.memory) <= self.budget.memory:
            return
        worst = max(self._ahead, key=self._needs, default=None)
        worst = worst if self.budget.base < self.budget.memory else None
        cause = f" for {worst.title}" if worst else ""
        way_out = f"{worst.way_out}, or raise" if worst and worst.way_out else "Raise"
        raise FlowtexError(
            f"{self.image.name}: this job needs {size_text(needed * 1.005)} of memory{cause}, and "
            f"may use {size_text(self.budget.memory)}. {way_out} --memory."
        )

    @property
    def _ahead(self) -> list[Pass]:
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
