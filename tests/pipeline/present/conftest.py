import pytest


@pytest.fixture(scope="package")
def browser():
    from browsing import chromium

    with chromium() as browser:
        yield browser
