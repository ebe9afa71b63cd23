import json
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from jsonschema import Draft202012Validator
from playwright.async_api import async_playwright, expect

from app.sandbox import manifests
from tests.browser import launch_options

ROOT = Path(__file__).parents[2]


def test_every_json_answer_has_an_example_that_fits_its_schema():
    document = json.loads((ROOT / "openapi/openapi.json").read_text())
    bodies = {
        operation["operationId"]: body
        for path in document["paths"].values()
        for operation in path.values()
        for status, response in operation["responses"].items()
        if status.startswith("2") and (body := response.get("content", {}).get("application/json"))
    }
    assert set(yaml.safe_load((ROOT / "app/api/examples.yaml").read_text())) == set(bodies)
    for name, body in bodies.items():
        validator = Draft202012Validator(body["schema"] | {"components": document["components"]})
        assert [
            f"{each.json_path}: {each.message}" for each in validator.iter_errors(body["example"])
        ] == [], name
        fields = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]["properties"]
        assert set(body["example"]) <= set(fields), name


async def test_example_drain_runs_from_swagger_ui_without_the_internet(cluster, sandbox, serve):
    await cluster.create(manifests.node("worker-2"))
    await cluster.run(manifests.deployment("web", 2))
    assert len(await cluster.pods_on("worker-2")) == 2
    api = await serve()
    foreign, script_errors = [], []

    async def keep_to_the_service(route):
        if urlsplit(route.request.url).netloc == urlsplit(api.url).netloc:
            await route.continue_()
        else:
            foreign.append(route.request.url)
            await route.abort()

    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(**launch_options()) as browser,
    ):
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: script_errors.append(error))
        await page.route("**/*", keep_to_the_service)
        await page.goto(f"{api.url}/docs")

        await page.get_by_role("button", name="Authorize", exact=True).click()
        dialog = page.locator(".modal-ux")
        await dialog.locator("input").fill(sandbox.token())
        await dialog.locator("button.authorize").click()
        await dialog.locator("button.btn-done").click()
        await page.reload()  # the token outlasts this, and is not left where another tab could read it
        assert (await page.context.storage_state())["origins"] == []

        operation = page.locator(".opblock-post", has=page.locator('[data-path="/v1/drains"]'))
        await operation.locator(".opblock-summary-control").click()
        await operation.locator(".try-out__btn").first.wait_for()
        await expect(operation.locator(".responses-table")).to_contain_text('"requestedBy": "alice"')
        if await (try_it := operation.get_by_role("button", name="Try it out")).count():
            await try_it.click()
        async with page.expect_response(f"{api.url}/v1/drains") as answered:
            await operation.get_by_role("button", name="Execute").click()
        response = await answered.value
        assert response.status == 202, await response.text()
        drain = json.loads(await response.text())
        await expect(operation.locator(".live-responses-table")).to_contain_text(drain["id"], timeout=60_000)

    assert (await api.get(f"/v1/drains/{drain['id']}?wait=60s")).json()["state"] == "succeeded"
    assert (await cluster.get("Node", "worker-2"))["spec"]["unschedulable"]
    assert await cluster.pods_on("worker-2") == []
    assert foreign == []
    assert script_errors == []
