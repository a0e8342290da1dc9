"""How many tasks fit in memory at once."""

from dataclasses import dataclass
from pathlib import Path

import psutil

PROCESS_BYTES = 380_000_000
"""A process with the libraries loaded and its kernels compiled."""
SLACK = 1.3
"""For what the allocator keeps of freed arrays."""
_CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")
]


@dataclass(frozen=True)
class Budget:
    memory: int
    workers: int
    processes: int = 0
    """Worker processes on this machine, each with its own copy of the libraries."""

    @property
    def base(self) -> int:
        return PROCESS_BYTES * (1 + self.processes)

    def at_once(self, peak: int) -> int:
        return max(1, min(self.workers, int((self.memory - self.base) // max(peak * SLACK, 1))))

    def needs(self, peak: int, tasks: int) -> int:
        """The peak of the whole run during a pass of `tasks` tasks."""
        return self.base + int(min(tasks, self.at_once(peak)) * peak * SLACK)


def default_memory() -> int:
    """Half of what is free, within a container's limit."""
    limits = (path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists())
    return min([psutil.virtual_memory().available, *map(int, filter(str.isdigit, limits))]) // 2
