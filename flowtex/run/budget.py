"""How many tasks fit in memory at once."""

from dataclasses import dataclass
from pathlib import Path

import psutil

PROCESS_BYTES = 380_000_000
"""The memory of an idle process, with the libraries loaded and the kernels compiled."""
SLACK = 1.3
"""This factor allows for what the allocator keeps of freed arrays."""
TIER_BYTES = 192_000_000
_CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")
]


@dataclass(frozen=True)
class Budget:
    memory: int
    workers: int
    processes: int = 0
    """Worker processes on this machine, each with its own copy of the libraries."""
    assets: int = 0
    """The bytes of the assets, and of the planes' headers, that each process holds."""

    @property
    def process(self) -> int:
        return PROCESS_BYTES + self.assets

    @property
    def base(self) -> int:
        return self.process * (1 + self.processes)

    def at_once(self, peak: int, held: int = 0) -> int:
        room = self.memory - self.base - held
        return max(1, min(self.workers, int(room // max(peak * SLACK, 1))))

    def needs(self, peak: int, tasks: int, held: int = 0) -> int:
        """Return the run's peak during a pass of `tasks` tasks, with no tile in memory."""
        return self.base + held + int(min(tasks, self.at_once(peak, held)) * peak * SLACK)

    def for_tiles(self, needed: int) -> int:
        """Return the bytes that the store may keep in memory, if a pass needs `needed` bytes."""
        return min(max(self.memory - needed, 0) // 2, TIER_BYTES)


def default_memory() -> int:
    """Return half of the memory that is free, or half of a container's limit if that is less."""
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists())
    return min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))]) // 2


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss
