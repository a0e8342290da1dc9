import os
import shutil
import subprocess
import sys
from pathlib import Path

import flowtex_nodes


def test_kernels_compile_in_a_read_only_install_with_no_home(tmp_path):
    """A file stands where each folder would be made, since permissions do not stop root."""
    package = tmp_path / "flowtex_nodes"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(flowtex_nodes.__file__).parent, package, ignore=skipped)
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    nowhere = str(package / "__pycache__")
    settings = os.environ | {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    code = "import flowtex_nodes.filters.passes as kernels; print(kernels.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=settings)
    assert str(package) in printed.decode()
