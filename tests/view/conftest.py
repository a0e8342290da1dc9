import json

import pytest

HOSTILE = '<script>window.hacked = 1</script> "$x$" & {{ 7 * 7 }}'


@pytest.fixture(scope="session")
def hostile():
    """Text that a page, a diagram or a template could take for its own syntax."""
    return HOSTILE


@pytest.fixture(scope="session")
def energy_graph(tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "energy.yaml"
    path.write_text(f"""
flowtex: 1
description: {json.dumps(HOSTILE)}
params: {{level: 0.5, note: {json.dumps(HOSTILE)}}}
inputs: [image]
nodes:
  unit: {{use: normalise, in: image}}
  grey: {{use: luminance, in: unit}}
  bank: {{use: gabor_energy, in: grey, with: {{wavelengths: [4, 8], orientations: 3}}}}
  end: {{use: threshold, in: grey, with: {{level: $level}}}}
  unused: {{use: hsi, in: unit}}
outputs:
  labels: end
  energy: bank
""")
    return path
