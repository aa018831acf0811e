import pytest
from support.browsers import start_browser


@pytest.fixture(scope="session")
def get_browser_page(tmp_path_factory):
    """A function that returns the page of a named browser, which is started on first use."""
    pages = {}

    def get_page(name):
        if name not in pages:
            pages[name] = start_browser(name, tmp_path_factory.mktemp(name))
        return pages[name] or pytest.skip(f"needs {name} on PATH")

    yield get_page
    for page in filter(None, pages.values()):
        page.close()


@pytest.fixture
def page(get_browser_page):
    return get_browser_page("chromium")


@pytest.fixture(params=["chromium", "firefox"])
def any_page(get_browser_page, request):
    return get_browser_page(request.param)
