"""The console's map of a large cluster, in Chromium."""

import asyncio
import time

from playwright.async_api import async_playwright

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks.results import Row
from tests.benchmarks.scene import caretaker
from tests.browser import launch_options

NODES = 5000
# From a keystroke until the frame that shows its result has been drawn.
TYPE_AND_PAINT = """async (text) => {
  const [input, began] = [document.querySelector("input[type=search]"), performance.now()];
  input.value = text;
  input.dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - began;
}"""


def node(number):
    labels = {"topology.kubernetes.io/zone": f"zone-{'abc'[number % 3]}"}
    made = manifests.node(f"node-{number}", ready=number % 499 > 0, labels=labels)
    return made | {"spec": made.get("spec", {}) | {"unschedulable": number % 97 == 0}}


async def large_map(repeats):
    row = Row(f"The console's map of {NODES:,} nodes")
    with Sandbox() as sandbox:
        async with sandbox.client() as client:
            await client.create_all(map(node, range(NODES)))
        async with (
            caretaker(sandbox) as api,
            async_playwright() as playwright,
            await playwright.chromium.launch(**launch_options()) as browser,
        ):
            for _ in range(repeats):
                page = await browser.new_page()
                await page.goto(f"{api.url}/healthz")
                await page.evaluate(
                    "token => sessionStorage.setItem('caretaker-token', token)", sandbox.token()
                )
                await asyncio.sleep(1.5)
                began = time.perf_counter()
                await page.goto(f"{api.url}/ui/#/nodes")
                await page.wait_for_selector(f"[data-node=node-{NODES - 1}]")
                await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
                row.add("seconds until it is drawn", time.perf_counter() - began)
                keystrokes = ("n", "node-1", "node-12", "node-123", "node-12", "node-1", "", "zone-b", "")
                row.add(
                    "slowest keystroke, ms", max([await page.evaluate(TYPE_AND_PAINT, k) for k in keystrokes])
                )
                await page.close()
    row.at_most("seconds until it is drawn", row.median("seconds until it is drawn"), 2)
    row.at_most("slowest keystroke, ms", row.median("slowest keystroke, ms"), 200)
    return [row]
