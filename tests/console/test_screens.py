"""Each screen does its job in Chromium, served from the built package."""

import asyncio
import re

from playwright.async_api import expect

from app.sandbox import manifests
from tests.support import drains, restores
from tests.support.cleanups import names, reaper_config, reaper_where
from tests.support.restores import expiring
from tests.support.waiting import eventually

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp;'
ZONE = "topology.kubernetes.io/zone"
# The button that deletes appears where Cancel has just been.
NOTE_WHAT_A_CLICK_WOULD_HIT = """() => new MutationObserver(() => {
  const button = document.querySelector("button.danger");
  const box = button?.getBoundingClientRect();
  if (box) window.wasHitAtOnce ??= document.elementFromPoint(box.x + 9, box.y + 9) === button;
}).observe(document.body, {childList: true, subtree: true})"""
# As with Escape and Enter in quick succession: the first dialog's `close` event comes after the second has opened.
CLOSE_AND_ASK_AGAIN_IN_ONE_FRAME = """(button) => new Promise((resolve) => {
  const dialog = document.querySelector("dialog");
  dialog.addEventListener("close", resolve);
  dialog.requestClose();
  button.click();
  requestAnimationFrame(() => requestAnimationFrame(resolve));
})"""


async def test_nodes_are_found_drained_and_maintained(cluster, sandbox, spawn, installed, open_console):
    zones = ("east", "east", "west")
    stuck, first, second = [await cluster.add_node(labels={ZONE: zone}) for zone in zones]
    on_one_node = {"nodeSelector": {"kubernetes.io/hostname": stuck}}
    await cluster.run(manifests.deployment("ledger", spec=on_one_node))
    await cluster.run(manifests.pdb("ledger", min_available=1))
    api = await spawn(env=installed, cluster_name="prod")
    console = await open_console(f"{api.url}/ui#token={sandbox.token()}")
    page = console.page
    await console.shows("Nothing is stuck")
    assert sandbox.token() not in page.url

    def tile(node):
        return console.button(re.compile(f"^{node}:"))

    # The map: a filter has an address, and a selection can be made with the keyboard.
    await console.follow("Nodes")
    await console.field("Name or zone").fill("west")
    await page.reload()
    await expect(page.get_by_role("region", name="west").get_by_role("button")).to_have_count(1)
    await expect(tile(first)).to_have_count(0)
    await console.field("Name or zone").fill(cluster.id)
    await tile(stuck).focus()
    for key in ("ArrowRight", "Space"):
        await page.keyboard.press(key)
    await console.press("Cordon")
    await console.field("Reason").fill(MARKUP)
    await console.press("Cordon 1 node on prod")
    await console.shows(f"Cordoned by admin: {MARKUP}")
    assert await drains.is_cordoned(cluster, first) and not await console.main.locator("img, b").count()
    await console.press(re.compile("^cordoned"))
    await expect(tile(stuck)).to_have_count(0)
    await page.go_back()
    await expect(tile(stuck)).to_have_count(1)
    await tile(first).click()
    await console.press("Uncordon")
    await console.press("Uncordon 1 node on prod")
    await expect(tile(first)).to_have_accessible_name(f"{first}: ready, 0 pods")
    assert not await drains.is_cordoned(cluster, first)

    # A drain: its plan, then its blocker and the cure, here and in the overview.
    await tile(stuck).click()
    await console.press("Plan a drain")
    await console.shows("The plan is blocked")
    await console.field("Reason").fill(MARKUP)
    assert not await drains.is_cordoned(cluster, stuck)
    await console.press("Evict 1 pod from 1 node on prod")
    await console.shows("What holds it", "needs a person", "Add a replica", MARKUP)
    drain = console.id
    await console.follow("Blockers")
    team = page.locator("section", has=page.get_by_role("heading", name=cluster.namespace))
    await team.get_by_role("button", name="Copy the list").click()
    await console.button("Copied").wait_for()
    assert f"- Deployment {cluster.namespace}/ledger: The budget" in await page.evaluate(
        "navigator.clipboard.readText()"
    )
    await console.follow("Overview")
    await console.shows("Needs attention", "blocked")
    await console.follow(f"Drain of {stuck}")
    await console.press("Cancel")
    await console.press("Cancel the drain")
    await console.shows("Cancelled by")
    await drains.ended(api, {"id": drain}, "cancelled")
    assert not await drains.is_cordoned(cluster, stuck)

    # A maintenance: pause, release, resume, and the rest.
    await console.follow("Nodes")
    for node in (first, second):
        await tile(node).click()
    await console.press("Plan a maintenance")
    await console.field("Action").select_option("none")
    await console.button("Take out 2 nodes with the action none on prod").wait_for()
    await page.go_back()
    await console.press("Take out 2 nodes on prod")
    await console.button("Release").wait_for()
    await console.press("Pause")
    await console.shows("Paused by")
    await console.press("Release")
    await page.keyboard.press("Escape")
    await expect(console.button("Release")).to_be_focused()
    await page.keyboard.press("Enter")
    await console.button("Release").evaluate(CLOSE_AND_ASK_AGAIN_IN_ONE_FRAME)
    await console.press(f"Release {first} on prod")
    await console.shows("1 of 2")
    await console.press("Resume")
    await console.press("Take out 1 node on prod")
    await console.press("Release")
    await console.press(f"Release {second} on prod")
    await console.shows("2 of 2", "Took")
    assert (await api.get(f"/v1/maintenances/{console.id}")).json()["state"] == "succeeded"
    assert not await drains.is_cordoned(cluster, first) and not await drains.is_cordoned(cluster, second)


async def test_a_rule_is_previewed_applied_and_taken_back(cluster, sandbox, spawn, installed, open_console):
    await cluster.add_node()
    marked = {"caretaker.internal/expires": MARKUP}
    sized = {"name": "main", "image": manifests.IMAGE, "resources": {"requests": {"cpu": "250m"}}}
    labels = {"app.kubernetes.io/instance": "shop"}
    await cluster.create_all(
        [expiring(manifests.config_map("old", {"a": "b"})), manifests.config_map("odd", annotations=marked)]
    )
    rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": [cluster.namespace], "maxDeletions": 0}
    config = reaper_config(rule)
    config["reapers"] += reaper_config(restores.ttl(cluster.namespace, "secrets"), name="secrets")["reapers"]
    api, _ = await asyncio.gather(
        spawn(env=installed, cluster_name="prod", config=config),
        cluster.run(manifests.deployment("shop", 2, labels=labels, spec={"containers": [sized]})),
    )
    console = await open_console(f"{api.url}/ui/#token={sandbox.token()}")

    await console.shows("halted", "more than maxDeletions")
    await console.follow("Reaper reaper")
    await console.shows("old", "would delete")
    await console.press("Pause")
    await reaper_where(api, lambda reaper: reaper["pausedBy"] == "admin")

    await console.follow("Cleanups")
    await console.press("Write a rule")
    await console.field("Rule").select_option("ttl")
    await console.field("Namespaces").fill(cluster.namespace)
    await console.field("Kinds").fill("configmaps")
    await console.page.get_by_text("More fields").click()
    await console.field("Undo for").fill("soon")
    await console.press("Preview")
    await expect(console.page.get_by_role("alert")).to_contain_text("undoFor")
    await console.field("Undo for").fill("1d")
    await console.page.evaluate(NOTE_WHAT_A_CLICK_WOULD_HIT)
    await console.press("Preview")
    await console.shows("would delete", "<img src=x")
    assert {"old", "odd"} <= await names(cluster, "ConfigMap") and not await console.main.locator(
        "img"
    ).count()
    await console.press("Delete 1 object on prod")
    assert await console.page.evaluate("window.wasHitAtOnce") is False
    await console.follow("See it in the history")
    assert {"old", "odd"} & await names(cluster, "ConfigMap") == {"odd"}

    await console.field("Name$").fill("another")
    await console.shows("Nothing was removed")
    await console.field("Name$").fill("old")
    await expect(console.page.get_by_role("listitem", name=re.compile(": 1 removal$"))).to_have_count(1)
    await console.press("Preview restore")
    await console.shows("would restore")
    assert "old" not in await names(cluster, "ConfigMap")
    answer_may_come = asyncio.Event()

    async def answer_late(route):
        response = await route.fetch()
        await answer_may_come.wait()
        await route.fulfill(response=response)

    await console.page.route("**/v1/restores", answer_late, times=1)
    await console.press("Restore 1 object on prod")

    async def is_back():
        return "old" in await names(cluster, "ConfigMap")

    await eventually(is_back)
    assert (await cluster.get("ConfigMap", "old"))["data"] == {"a": "b"}

    # A late answer does not pull a person away from the screen that they have gone to.
    await console.page.goto(f"{api.url}/ui/#/reapers/secrets")
    await expect(console.button("Pause")).to_be_disabled()
    answer_may_come.set()

    # A question follows the data, and a restore keeps to what its preview showed.
    await console.press("Pause")
    await console.press("Resume")
    await console.button("Resume on prod").wait_for()
    await cluster.create(expiring(restores.secret("seen")))
    await console.press("Resume, and delete 1 object on prod")
    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 1, "secrets")
    preview = await restores.restore(api, dry_run=True, reaper="secrets", since="2020-01-01T00:00:00Z")
    await cluster.create(expiring(restores.secret("unseen")))
    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 2, "secrets")
    await console.page.goto(f"{api.url}/ui/#/restores/{preview['id']}")
    await console.press("Restore 1 object on prod")
    await console.shows("restored 1", "Took")
    assert await names(cluster, "Secret") == {"seen"}

    await console.follow("Apps")
    await console.follow(cluster.namespace)
    await console.shows("CPU requested500m", "2 of 2 ready")
    await console.follow("shop")
    await console.shows("Deployment shop", "No incidents")
    pod = (await cluster.list("Pod"))[0]
    ending = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": manifests.timestamp(), "message": MARKUP}
    status = pod["status"]["containerStatuses"][0] | {"restartCount": 1, "lastState": {"terminated": ending}}
    await cluster.patch_status(pod, {"containerStatuses": [status]})
    await console.shows("OOMKilled")
