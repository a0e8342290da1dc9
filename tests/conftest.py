import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of benchmark suites and sample files, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the sample images in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def _keep_out_of_the_users_cache(tmp_path_factory):
    os.environ["FLOWTEX_CACHE"] = str(tmp_path_factory.mktemp("cache"))
