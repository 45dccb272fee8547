import pytest

from tests.support.browser import Viewer, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def viewer(browser, server):
    opened = Viewer(browser, server)
    yield opened
    opened.page.context.close()
    assert not opened.errors and not opened.foreign
