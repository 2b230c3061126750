import pytest

from tests.web.browsing import chromium


# Playwright keeps an event loop running on this thread, which must be gone before another module's tests begin.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running
