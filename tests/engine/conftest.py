import textwrap
from pathlib import Path

import numpy as np
import pytest
import tifffile

import flowtex

TOY_NODES = Path(__file__).with_name("toy_nodes.py")


@pytest.fixture(scope="session", autouse=True)
def toy_nodes():
    flowtex.load_plugin(TOY_NODES)
    return TOY_NODES


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLOWTEX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def graph():
    """Writes a graph whose nodes start on line 3. Its output is the last node, unless given."""

    def write(nodes, rest="", name="graph.yaml"):
        lines = textwrap.dedent(nodes).strip().splitlines()
        if "outputs" not in rest:
            rest += f"\noutputs: {{out: {lines[-1].partition(':')[0]}}}"
        body = "".join(f"  {line}\n" for line in lines)
        Path(name).write_text(f"flowtex: 1\nnodes:\n{body}{rest.strip()}\n")
        return name

    return write


@pytest.fixture
def noise():
    return np.random.default_rng(0).random((131, 157), np.float32)


@pytest.fixture
def image(noise):
    tifffile.imwrite("image.tif", noise, tile=(32, 32))
    return "image.tif"


@pytest.fixture
def fitted_values(tmp_path):
    """Runs a graph, and gives what each node was fitted to."""

    def run(path, image, params=None, **options):
        jobs = []
        pipeline = flowtex.load(path, params)
        options |= {"cache": False, "then": lambda run: jobs.extend(run.jobs)}
        pipeline.write(image, tmp_path / "fitted.zarr", **options)
        return {jobs[0].plan.steps[r.name].slot.node: v for r, v in jobs[0].values.items()}

    return run
