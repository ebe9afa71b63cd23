"""What `caretaker blockers` asks, prints and exits with."""

import json

ITEM = {
    "tenant": "shop",
    "workload": "Deployment shop/web",
    "reason": "DisruptionBudget",
    "pods": ["shop/web-1"],
    "nodes": ["worker-1"],
    "objects": ["PodDisruptionBudget shop/web"],
    "message": "Add a replica, relax the budget, or set surge.",
    "group": None,
}


def test_an_empty_report_succeeds(scripted):
    scripted.answers.append((200, {"items": [], "next": None}))
    result = scripted.run("blockers", "-n", "shop")
    assert (result.exit_code, scripted.requests[0].path) == (0, "/v1/blockers?tenant=shop")
    assert "No workload" in result.stdout


def test_every_page_is_shown_by_group_and_the_command_fails(scripted):
    other = ITEM | {"workload": "Deployment shop/cart", "group": "checkout"}
    pages = [(200, {"items": [ITEM], "next": "more"}), (200, {"items": [other], "next": None})]
    scripted.answers += pages * 2

    result = scripted.run("blockers", "--group-by", "team")
    assert (result.exit_code, scripted.requests[1].path) == (1, "/v1/blockers?groupBy=team&cursor=more")
    assert [line for line in result.stdout.splitlines() if line[:1].strip()] == [
        "team=checkout",
        "Deployment shop/cart (DisruptionBudget)",
        "No label team",
        "Deployment shop/web (DisruptionBudget)",
        "2 workloads would block the drain of 1 node.",
    ]
    assert "or set --surge." in result.stdout

    result = scripted.run("blockers", "-o", "json")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"items": [ITEM, other]})
