"""What people with few rights see, and what a lost token or connection does."""

import json
import re

import httpx
from playwright.async_api import expect

from app.sandbox import manifests
from tests.cli.conftest import launch  # noqa: F401
from tests.helm.chart import Helm
from tests.support import cleanups, drains
from tests.support.callers import API, RBAC, Caller
from tests.support.restores import expiring


async def token_of(cluster, name, rules, *, namespaced=False):
    await cluster.create(manifests.manifest("v1", "ServiceAccount", name))
    user, kind = f"system:serviceaccount:{cluster.namespace}:{name}", "Role" if namespaced else "ClusterRole"
    role = cluster.unique(name)
    await cluster.create(manifests.manifest(f"{RBAC}/v1", kind, role, rules=rules))
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "User", "name": user}],
    }
    await cluster.create(manifests.manifest(f"{RBAC}/v1", f"{kind}Binding", role, **binding))
    return await cluster.service_account_token(name)


def may(verbs, resources, group=API):
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


async def test_a_viewer_gets_no_button_that_fails_and_a_team_gets_its_own_page(
    cluster, sandbox, serve, open_console, tmp_path
):
    chart = Helm(sandbox.binary("helm"), sandbox.kubeconfig, tmp_path).render()
    viewer = await token_of(cluster, "viewer", chart["ClusterRole", "caretaker-viewer"]["rules"])
    teams_rights = [
        *chart["ClusterRole", "caretaker-team"]["rules"],
        *chart["ClusterRole", "caretaker-team-history"]["rules"],
        may(["get", "list", "delete"], ["configmaps"], ""),
    ]
    team = await token_of(cluster, "team", teams_rights, namespaced=True)
    node = await cluster.add_node()
    await cluster.create_all(expiring(manifests.config_map(name)) for name in ("first", "second"))
    rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": [cluster.namespace]}
    api = await serve(config=cleanups.reaper_config(rule, armed=False), cluster_name="prod")
    preview = await cleanups.preview(api, rule)
    maintenance = (
        await cleanups.submit(api, "/v1/maintenances", json={"nodes": [node], "action": "manual"})
    ).json()

    console = await open_console(f"{api.url}/ui/")
    await console.field("Kubernetes token").fill(viewer)
    await console.press("Sign in")
    await console.shows("Someone must release")
    for address, text, buttons in [
        (f"maintenances/{maintenance['id']}", "waits for its release", []),
        (
            f"nodes?selected={node}",
            "1 node selected",
            ["Select all shown", "Plan a drain", "Plan a maintenance", "Clear"],
        ),
        (f"plan/maintenance?nodes={node}", "The plan is", []),
        (f"cleanups/{preview['id']}", "would delete", []),
        ("cleanups", "reports only", []),
        ("reapers/reaper", "would delete", []),
    ]:
        await console.page.goto(f"{api.url}/ui/#/{address}")
        await console.shows(text)
        assert await console.buttons() == buttons, address

    # Whatever a pasted link holds is in view, and can be corrected.
    await console.page.goto(f"{api.url}/ui/#/plan/maintenance?nodes={node}&action=none+")
    await expect(console.field("Action")).to_have_value("none ")
    await console.page.goto(f"{api.url}/ui/#/blockers?ns=Bad!")
    await console.page.reload()
    await console.shows("'Bad!' is not a name")
    await console.field("Namespace").fill(cluster.namespace)
    await console.page.keyboard.press("Enter")
    await console.shows(f"Nothing in {cluster.namespace} would stop an upgrade")

    console = await open_console(f"{api.url}/ui/#token={team}")
    await expect(console.field("Namespace")).to_have_value(cluster.namespace)
    await console.shows("Nothing is stuck")
    links = console.page.get_by_role("navigation").get_by_role("link")
    await expect(links).to_have_text(["Overview", "Cleanups", "History"])
    await console.page.goto(f"{api.url}/ui/#/cleanups/new?type=ttl&kinds=configmaps&namespaces=default")
    await console.press("Preview")
    await expect(console.page.get_by_role("alert")).to_contain_text("may not create cleanups")
    await expect(console.field("Kinds")).to_have_value("configmaps")
    await console.field("Namespaces").fill(cluster.namespace)
    await console.press("Preview")
    await console.press("Delete 2 objects on prod")
    await console.follow("See it in the history")
    await console.shows("first", "second")
    await console.page.goto(f"{api.url}/ui/#/maintenances/{maintenance['id']}")
    await console.shows("You may not see this")
    await api.post(f"/v1/maintenances/{maintenance['id']}/cancel")


async def test_a_lost_token_or_connection_is_explained_and_loses_nothing(
    cluster, sandbox, serve, open_console
):
    token = await token_of(cluster, "operator", [may(["get", "list", "update"], ["nodes"])])
    node = await cluster.add_node()
    api = await serve(auth_cache_ttl=0.2)
    console = await open_console(f"{api.url}/ui/#token={token}")
    await console.follow("Nodes")
    await console.press(re.compile(f"^{node}:"))
    await console.press("Cordon")
    await console.field("Reason").fill("disk errors")

    # The API server remembers a good token for a while, so the tab's own is spoilt instead.
    await console.page.evaluate("sessionStorage.setItem('caretaker-token', 'expired')")
    await expect(console.page.get_by_role("alert")).to_contain_text("It may have expired")
    await console.field("Kubernetes token").fill(token)
    await console.press("Sign in")
    await expect(console.field("Kubernetes token")).to_have_count(0)

    await api.stop()
    await console.shows("The connection is lost", node)
    await console.press(re.compile("^Cordon 1 node"))
    await expect(console.page.get_by_role("dialog").get_by_role("alert")).to_contain_text("does not answer")
    await serve(listen=api.url.removeprefix("http://"))
    await console.page.locator(".live").wait_for()
    await console.press(re.compile("^Cordon 1 node"))
    await console.shows(": disk errors")
    assert await drains.is_cordoned(cluster, node)


async def test_the_command_serves_only_whoever_has_its_link(cluster, sandbox, api, launch, open_console):  # noqa: F811
    command = await launch("ui", "--no-browser", "-ojson", api=api)
    await command.prints("Ctrl-C")
    link = json.loads(command.stdout)["url"]
    home, _, secret = link.partition("/ui/#token=")
    assert secret != sandbox.token()
    console = await open_console(link)
    await expect(console.page.get_by_role("complementary")).to_contain_text("admin")
    await console.follow("Cleanups")
    await console.shows("There are no reapers")

    async with httpx.AsyncClient(base_url=home, trust_env=False, verify=False) as other:
        signed = {"Authorization": f"Bearer {secret}"}
        for headers, status in [
            ({}, 401),
            ({"Authorization": "Bearer guess"}, 401),
            (signed | {"Host": "rebound.example:80"}, 403),
            (signed, 200),
        ]:
            assert (await other.get("/v1/status", headers=headers)).status_code == status, headers
        for server in (other, api):
            assert "default-src 'none'" in (await server.get("/ui/")).headers["Content-Security-Policy"]
    assert (await api.get("/ui/%2e%2e/__init__.py")).status_code == 404

    # Any token may ask for its own rights. One in a namespace counts only for routes that can keep to it.
    assert (await api.get("/v1/caller", headers={"Authorization": "Bearer wrong"})).status_code == 401
    caller = await Caller.new(cluster)
    await caller.allow("get", f"status.{API}")
    for resource in ("nodes", "apps"):
        await caller.allow("list", f"{resource}.{API}", namespace=cluster.namespace)
    me = (await api.get(f"/v1/caller?namespace={cluster.namespace}", headers=caller.headers)).json()
    assert (me["rights"], me["namespaceRights"], me["actions"]) == (
        {"status": ["get"]},
        {"apps": ["list"]},
        [],
    )
