import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the repository does not ship."""
    if not (folder := os.environ.get("FORGE_TEST_DATA")):
        pytest.skip("FORGE_TEST_DATA is not set")
    return Path(folder)
