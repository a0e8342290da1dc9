"""Functions for `migrate`, which upgrade the values that older models stored for today's nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr


def shares_of_0_2(stored: xr.Dataset, params: Mapping[str, Any]) -> xr.Dataset:
    """Give `class_shares` the gain and offsets under which it computes what it did in 0.2.0.

    That release scaled the evidence alone by the gain, and added `lone` to the log odds of a class
    with a single stroke.
    """
    if "covered" not in stored:
        return stored
    gain, power = max(float(stored["covered"]), 0.35), params["power"]
    offset = np.log(stored["share"].clip(params["floor"])) / gain
    bonus = params["lone"] * stored["lone"] / gain
    # The node adds max(power * offset, -lead). With a power of 0, only `lead` can carry the bonus.
    lead = xr.full_like(bonus, np.inf) if power else -bonus
    offset += bonus / power if power else 0
    return xr.Dataset({"share": stored["share"], "offset": offset, "lead": lead, "gain": gain})
