import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Chromium. Playwright occupies the thread's event loop, so it must not outlive a test module."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
