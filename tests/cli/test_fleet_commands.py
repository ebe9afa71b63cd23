"""`maintain`, `get`, `pause` and their like, against the service."""

import json
import re
import shlex

import pytest
import yaml
from typer.main import get_command

from app.cli.completion import complete
from app.cli.main import cli
from app.sandbox import manifests
from tests.support.cleanups import reaper_config
from tests.support.drains import is_cordoned


async def test_a_maintenance_is_planned_followed_paused_released_and_listed(cluster, serve, launch, here):
    nodes = [await cluster.add_node(labels={"zone": zone}) for zone in "ab"]
    await cluster.run(manifests.deployment("web"))
    config = reaper_config({"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"})
    config["triggers"] = [{"name": "sick", "when": {"label": "sick=yes"}, "maintenance": {"action": "none"}}]
    api = await serve(config=config)

    async def run(line, status=0):
        return await here(api, *shlex.split(line), status=status)

    roll = f"maintain -l {cluster.selector} --by zone --max-unavailable 50% --timeout 5m"
    plan = await run(f"{roll} --window 'Mon-Sun 0:00-24:00 Europe/Berlin' --dry-run")
    assert re.search(rf"ORDER +NODE +GROUP +VERDICT\n1 +({'|'.join(nodes)}) +[ab] +ready", plan)

    command = await launch(*roll.split(), api=api)
    await command.prints(" acting")
    id, first = re.search(r"release (\S+) NODE.*node/(\S+) acting", command.stdout, re.S).groups()
    (second,) = set(nodes) - {first}
    assert await run(f"pause {id}") == f"maintenance/{id} paused\n"
    assert re.search(rf"{id} +paused +0/2 +manual +admin +\d+[sm]", await run("get maintenances"))
    assert re.search(
        rf"{first} +Ready,SchedulingDisabled +0 +{id}", await run(f"get nodes -l {cluster.selector}")
    )
    await run(f"release {id} {first}")
    await run(f"resume maintenance {id}")
    await command.prints(f"node/{second} acting")
    await run(f"release maintenance/{id} node/{second}")
    await command.ends()
    assert f"{id} succeeded 2/2" in command.stdout
    assert f"node/{first} succeeded" in await run(f"status {id}")

    (drain,) = json.loads(await run(f"get drains --node {first} --state succeeded -o json"))["items"]
    assert yaml.safe_load(await run(f"get drain/{drain['id']} -o yaml")) == drain
    assert re.search(
        rf"BLOCKERS.*\n{drain['id']} +succeeded +{first}", await run(f"get drain {drain['id']} -o wide")
    )
    assert await run("get drains --state failed") == ""
    await run("pause reaper/reaper")
    assert re.search(r"reaper +finishedPods +paused .* admin", await run("get reapers -o wide"))
    assert re.search(r"sick +unarmed +0 +0/", await run("get triggers sick -o wide"))
    await run("cleanup --reaper reaper")
    assert re.search(r"cleanup-\w+ +succeeded +finishedPods +yes", await run("get cleanups -o wide"))

    await run(f"cordon -l {cluster.selector} --dry-run")
    assert [await is_cordoned(cluster, node) for node in nodes] == [False, False]
    await run(f"cordon -l {cluster.selector}")
    await run(f"uncordon -l {cluster.selector},zone=a")
    assert [await is_cordoned(cluster, node) for node in nodes] == [False, True]
    await run("cordon -l zone=nowhere", status=1)


def test_maintain_sends_only_what_was_given(scripted):
    windows = [
        "--window",
        "Sat 23:00-05:00 Europe/Berlin",
        "--window=fri-Monday,Wed 1:00-2:00",
        "--window=01:00-02:00",
    ]
    scripted.run("maintain", "a", "--max-unavailable=2", "--action=reboot", "--surge", *windows)
    assert scripted.requests[0].body == {
        "nodes": ["a"],
        "maxUnavailable": 2,
        "action": "reboot",
        "drain": {"surge": True},
        "windows": [
            {"days": ["Sat"], "from": "23:00", "to": "05:00", "timeZone": "Europe/Berlin"},
            {"days": ["Fri", "Sat", "Sun", "Mon", "Wed"], "from": "01:00", "to": "02:00"},
            {"from": "01:00", "to": "02:00"},
        ],
    }


def test_all_namespaces_is_a_glob_that_exclusions_narrow(scripted):
    scripted.run("cleanup", "finishedPods", "-A", "-n", "!prod")
    assert scripted.requests[0].body["rule"]["namespaces"] == ["*", "!prod"]


def test_watch_prints_only_changes_and_outlasts_an_outage(scripted):
    def page(pods):
        rest = {"ready": True, "cordoned": False, "drain": None}
        return 200, {
            "items": [{"name": "a", "podCount": 1, **rest}, {"name": "b", "podCount": pods, **rest}],
            "next": None,
        }

    scripted.answers += [page(2), page(2), *[None] * 10, page(3)]
    result = scripted.run("get", "nodes", "--watch")
    assert [line.split()[::2] for line in result.stdout.splitlines()] == [
        ["NAME", "PODS"],
        ["a", "1"],
        ["b", "2"],
        ["b", "3"],
    ]
    assert result.stderr.count("Lost contact") == 1


def test_rules_are_listed_without_a_cluster(scripted):
    assert re.search(r"\nttl +namespaces,kinds +Objects whose", scripted.run("get", "rules").stdout)
    assert scripted.requests == []


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["dr"], ["drain"]),
        (["--context", "a", "unc"], ["uncordon"]),
        (["drain", "--sur"], ["--surge"]),
        (["get", "-o", "w"], ["wide"]),
        (["get", "--output=y"], ["yaml"]),
        (["get", "-o", "wide", "tri"], ["triggers"]),
        (["get", "drains", ""], []),
        (["cleanup", "finishedP"], ["finishedPods"]),
        (["drain", ""], []),
    ],
)
def test_completion_offers_what_may_come_next(words, offered, capsys):
    complete(get_command(cli), words, "caretaker")
    assert capsys.readouterr().out.split() == [*offered, ":4"]
