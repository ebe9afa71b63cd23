"""Finds a Chromium for the browser tests. `python -m tests.browser` installs one if there is none."""

import os
import shutil
import subprocess
import sys

from playwright.sync_api import Error, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_ADVICE = """\
The browser tests need Chromium, and none could be found or installed.
Install it with your system's package manager, or set CHROMIUM to the path of Chromium or Chrome.
To run the other tests: .venv/bin/pytest -n 3 --ignore tests/api/test_swagger.py --ignore tests/console"""


def launch_options():
    """Without an executable's path, Playwright starts the browser that it installed itself."""
    found = next(filter(None, map(shutil.which, _NAMES)), None)
    return {
        "executable_path": os.environ.get("CHROMIUM") or found,
        "args": ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
    }


def _launch_failure():
    try:
        with sync_playwright() as playwright:
            playwright.chromium.launch(**launch_options()).close()
    except Error as error:
        return error.message.splitlines()[0]
    return None


def _installers():
    yield [[sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        yield [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", "chromium"]]


def main():
    failure = _launch_failure()
    if failure and os.environ.get("CHROMIUM"):
        sys.exit(f"The browser that CHROMIUM names does not start: {failure}")
    for commands in _installers():
        if failure and all(subprocess.run(command).returncode == 0 for command in commands):
            failure = _launch_failure()
    if failure:
        sys.exit(f"{failure}\n\n{_ADVICE}")


if __name__ == "__main__":
    main()
