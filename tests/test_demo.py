import re
import shlex

import numpy as np
from PIL import Image

from flowtex.view import result


def test_the_demo_leaves_pictures_and_commands_that_repeat_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Half the demo's time goes to the reports' stages. CI also runs it in full.
    monkeypatch.setattr(result, "DETAIL", 32)
    code, printed = cli("demo")
    assert code == 0, printed
    folder = tmp_path / "flowtex-demo"
    for name in (
        "som-mosaic",
        "som-tissue",
        "chromartex-mosaic",
        "classify-cup",
        "classify-retina",
    ):
        assert np.ptp(Image.open(folder / f"{name}.png")) > 200
        assert len(np.unique(Image.open(folder / f"{name}-labels.png"))) > 1
    assert (folder / "overview.png").is_file()
    scores = [float(score) for score in re.findall(r"([\d.]+)% right", printed)]
    assert len(scores) == 2 and min(scores) > 85

    command = next(line for line in printed.splitlines() if "tissue-labels" in line)
    before = np.array(Image.open(folder / "som-tissue-labels.png"))
    (folder / "som-tissue-labels.png").unlink()
    assert cli(*shlex.split(command)[1:])[0] == 0
    np.testing.assert_array_equal(Image.open(folder / "som-tissue-labels.png"), before)


def test_the_demo_keeps_a_file_that_is_not_its_own(cli, tmp_path):
    (tmp_path / "overview.png").write_text("mine")
    code, printed = cli("demo", "-o", tmp_path)
    assert code == 2 and "--overwrite" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["overview.png"]
