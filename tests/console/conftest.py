import re
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from tests.browser import launch_options
from tests.compatibility.first_release import environment

ROOT = Path(__file__).parents[2]
PATIENCE_MS = 45_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The environment in which `app` is the content of our wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return environment(folder)


class Console:
    """One tab. Elements are found as a person with a screen reader would find them."""

    def __init__(self, page):
        self.page = page
        self.main = page.get_by_role("main")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=isinstance(name, str))

    def field(self, label):
        return self.page.get_by_label(re.compile(f"^{label}"))

    async def press(self, name):
        await self.button(name).click()

    async def follow(self, name):
        await self.page.get_by_role("link", name=name, exact=True).first.click()

    async def shows(self, *texts):
        for text in texts:
            await expect(self.main).to_contain_text(text)

    async def buttons(self):
        await self.page.locator(".live").wait_for()
        await self.page.locator(".loading").wait_for(state="detached")
        return await self.main.locator("button:not([aria-pressed])").all_inner_texts()

    @property
    def id(self):
        return urlsplit(self.page.url).fragment.partition("?")[0].rpartition("/")[2]


@pytest.fixture
async def open_console():
    """Fails the test if a script fails, breaks the page's policy, or asks another host for anything."""
    faults = []

    async def open_console(url):
        context = await browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        page = await context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        home = urlsplit(url).netloc
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: urlsplit(sent.url).netloc == home or faults.append(sent.url))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        await page.goto(url)
        return Console(page)

    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(**launch_options()) as browser,
    ):
        yield open_console
    assert faults == []
