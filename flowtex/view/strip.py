"""Join rows of captioned pictures into one picture."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GAP, _CAPTION, _TITLE = 8, 26, 34
_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")

Panels = Mapping[str, np.ndarray]
"""This maps captions to RGB pictures, which all have one shape."""


def strips(rows: Mapping[str, Panels], side: int) -> np.ndarray:
    """Draw each row under its title, with its pictures `side` pixels wide."""
    bold = ImageFont.truetype(_FONTS / "DejaVuSans-Bold.ttf", 17)
    plain = ImageFont.truetype(_FONTS / "DejaVuSans.ttf", 15)
    shapes = [next(iter(panels.values())).shape for panels in rows.values()]
    heights = [round(side * height / width) for height, width, _ in shapes]
    width = max(map(len, rows.values())) * (side + _GAP) + _GAP
    page = Image.new("RGB", (width, sum(heights) + len(rows) * (_TITLE + _CAPTION)), "white")
    draw, top = ImageDraw.Draw(page), 0
    for (title, panels), height in zip(rows.items(), heights, strict=True):
        draw.text((_GAP, top + _GAP), title, "#1d2530", bold)
        top += _TITLE
        for column, (caption, colours) in enumerate(panels.items()):
            left = _GAP + column * (side + _GAP)
            shown = Image.fromarray(colours).resize((side, height), Image.Resampling.LANCZOS)
            page.paste(shown, (left, top))
            draw.text((left, top + height + 3), caption, "#566170", plain)
        top += height + _CAPTION
    return np.asarray(page)
