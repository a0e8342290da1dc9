"""Write the HTML report on a table of objects, from one image, a stack or a batch."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from flowtex.api.tables import objects_behind
from flowtex.api.writing import tables_by_frame
from flowtex.graph.graph import Ref
from flowtex.io.image import Class, Legend
from flowtex.io.sinks.palette import hex_colour, name_of
from flowtex.io.sinks.rows import Rows
from flowtex.io.units import SYMBOLS
from flowtex.run.job import Job
from flowtex.run.run import Run
from flowtex.version import VERSION
from flowtex.view import distributions, files
from flowtex.view.distributions import Distribution, charted, diameter_chart, rounded
from flowtex.view.objects import PLAIN, Illustration, Scene

EXTREMES = 8
"""How many of the largest objects are shown, and how many of the smallest."""
MOST_SCENES = 48
"""No more images or frames than this are drawn. They are spread evenly over all of them."""
_SIDE, _SIDE_IF_MANY = 1100, 540
_PICTURE_BYTES = 150_000_000
_MOST_CLASSES, _MOST_CHARTS, _MOST_ROWS, _ROWS_OF_OBJECTS = 20, 9, 200, 10
_ALL = "objects"


class Extreme(NamedTuple):
    """This shows one of the largest or smallest objects. The lowest `key` is the most extreme."""

    key: float
    picture: Illustration
    lines: list[str]


class FrameSummary(NamedTuple):
    name: str
    objects: int
    on_edge: int
    median: str
    pictures: list[Illustration]


@dataclass
class TableReport:
    """A report collects its content run by run, and never holds more than one run's table.

    It shows the first output that is a table. `images` is how many runs are expected.
    """

    images: int = 1
    _facts: dict[str, Any] = field(default_factory=dict)
    _frames: list[FrameSummary] = field(default_factory=list)
    _rows: list[dict[str, str]] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _colours: dict[str, str] = field(default_factory=dict)
    _charts: dict[str, Distribution] = field(default_factory=dict)
    _largest: list[Extreme] = field(default_factory=list)
    _smallest: list[Extreme] = field(default_factory=list)
    _all_rows: int = 0

    def add(self, run: Run) -> None:
        """Add a run that has been executed, while its tiles are still held."""
        graph, image = run.plan.graph, files.bare_name(run.jobs[0].main.info.name)
        names = list(filter(graph.is_table, run.plan.outputs))
        name = next((each for each in names if objects_behind(run.jobs[0], each)), names[0])
        what = image if self.images == 1 else f"{self.images:,} images"
        self._facts = {"title": f"{Path(graph.name).name} on {what}", "graph": graph, "name": name}
        run.session.make_room(_PICTURE_BYTES)
        frames = self.images * len(run.jobs)
        for place, job, (table, legend) in tables_by_frame(run, name):
            self._add_rows(({"image": image} if self.images > 1 else {}) | place, table, legend)
            if behind := objects_behind(job, name):
                rows, numbers = behind
                title = " ".join(
                    [image, *(f"{k}={v}" for k, v in place.items() if "time" not in k)]
                )
                own = run.value_of(job, rows)
                self._add_scene(title, Scene(job, numbers, own, _legend_of(job, rows, own)), frames)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        charts = {title: each.chart() for title, each in self._charts.items()}
        page = files.template("tables.html").render(
            **self._facts,
            version=VERSION,
            frames=self._frames,
            counts=self._counts,
            colours=self._colours,
            charts={title: chart for title, chart in charts.items() if chart},
            chart_size=(distributions.WIDTH, distributions.HEIGHT),
            extremes={"largest": self._largest, "smallest": self._smallest},
            header=list(dict.fromkeys(name for row in self._rows for name in row)),
            rows=self._rows,
            all_rows=self._all_rows,
        )
        files.save(path, page.encode(), overwrite=overwrite)

    def _add_rows(self, leading: dict[str, Any], table: xr.Dataset, legend: Legend) -> None:
        ((dim, count),) = table.sizes.items()
        room = (_ROWS_OF_OBJECTS if "id" in table else _MOST_ROWS) - len(self._rows)
        columns = Rows.of(table.isel({dim: slice(room)}), legend).columns
        for cells in zip(*columns.values(), strict=True):
            row = leading | dict(zip(columns, cells, strict=True))
            self._rows.append({name: _cell(value) for name, value in row.items()})
        self._all_rows += count

    def _add_scene(self, title: str, scene: Scene, frames: int) -> None:
        table, legend = scene.table, scene.legend
        classes, whole = table["class"].data * bool(legend), ~table["on_edge"].data
        for label in dict.fromkeys([*legend, *np.unique(classes).tolist()]):
            group = name_of(label, legend) if label else "no class" if legend else _ALL
            plain = "#" + bytes(PLAIN).hex()
            self._colours.setdefault(group, hex_colour(label, legend) if legend else plain)
            self._counts[group] += int((own := classes == label).sum())
            for heading, column in _charted_columns(scene).items():
                chart = self._charts.setdefault(heading, Distribution())
                chart.add(group, charted(table, column)[own])
        diameters, source = table["diameter"].data, title if frames > 1 else ""
        self._add_extremes(self._largest, source, scene, -diameters)
        self._add_extremes(self._smallest, source, scene, np.where(whole, diameters, np.inf))
        drawn = len(self._frames) % -(-frames // MOST_SCENES) == 0
        pictures = scene.views(_SIDE if frames == 1 else _SIDE_IF_MANY) if drawn else []
        median = f"{sizes.deciles[1]} {_unit(table)}" if (sizes := diameter_chart(table)) else ""
        self._frames.append(FrameSummary(title, len(whole), (~whole).sum(), median, pictures))

    def _add_extremes(
        self, kept: list[Extreme], title: str, scene: Scene, keys: np.ndarray
    ) -> None:
        """Merge the objects with the lowest finite keys into `kept`, drawing only those added."""
        for row in np.argsort(keys, kind="stable")[:EXTREMES].tolist():
            if keys[row] >= (kept[-1].key if len(kept) == EXTREMES else np.inf):
                break
            own = scene.table.isel(row=row)
            label, unit = int(own["class"]), _unit(scene.table)
            lines = [
                f"{rounded(float(own['diameter']))} {unit} across",
                f"id {int(own['id'])}"
                + f", {name_of(label, scene.legend)}" * (label in scene.legend),
                *(["on the edge"] if own["on_edge"] else []),
                *([title] if title else []),
            ]
            kept.append(Extreme(keys[row], scene.thumbnail(row), lines))
            kept[:] = sorted(kept, key=lambda each: each.key)[:EXTREMES]


def _legend_of(job: Job, rows: Ref, table: xr.Dataset) -> Legend:
    """Return the classes that colour the objects. There are none if `class` only numbers them."""
    if legend := job.legend_of(rows):
        return legend if len(legend) <= _MOST_CLASSES else {}
    ids = np.unique(table["class"].data).tolist()
    are_classes = len(ids) < table.sizes["row"] and 1 < len(ids) <= _MOST_CLASSES
    return {label: Class(str(label)) for label in ids} if are_classes else {}


def _charted_columns(scene: Scene) -> dict[str, str]:
    """Return the columns to chart, by heading: sizes, any that a setting names, and means."""
    table = scene.table
    if not table.sizes["row"]:
        return {}
    unit, (size, power) = _unit(table), ("volume", "³") if "volume" in table else ("area", "²")
    headings = {f"diameter ({unit})": "diameter", f"{size} ({unit}{power})": size}
    words = set(re.findall(r"\w+", str(list(scene.job.plan.graph.params.values())).lower()))
    numbers = [str(name) for name in table if table[name].dtype.kind == "f"]
    others = [name for name in numbers if re.sub(r"\W+", "_", name).lower() in words]
    others += [name for name in numbers if name.startswith(("mean_", "confidence"))]
    headings |= {name: name for name in others if name not in ("diameter", size)}
    return dict(list(headings.items())[:_MOST_CHARTS])


def _unit(table: xr.Dataset) -> str:
    unit = str(table["unit"].data)
    return {**SYMBOLS, "pixel": "px"}.get(unit, unit)


def _cell(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(number := float(value)):
        return ""
    return rounded(number) if abs(number) >= 1000 else f"{number:.4g}"
