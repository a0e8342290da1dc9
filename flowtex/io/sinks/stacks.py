"""Map a stack's axes to time and depth, for the formats that know no other axes."""

from flowtex.io.image import Axis
from flowtex.io.result import ResultInfo


def time_and_depth(info: ResultInfo) -> dict[str, Axis]:
    """Return the axes as `t` and then `z`. An unnamed axis becomes `z`, unless that is taken."""
    found = {axis.role: axis for axis in info.stack if axis.role}
    free = [role for role in "zt" if role not in found]
    found |= dict(zip(free, (axis for axis in info.stack[::-1] if not axis.role), strict=False))
    return {role: found[role] for role in "tz" if role in found}


def unless_time_and_depth(info: ResultInfo) -> str | None:
    if len(time_and_depth(info)) == len(info.stack):
        return None
    names = ", ".join(axis.name for axis in info.stack)
    return f"this format stacks planes by time and depth alone, and these lie along {names}"
