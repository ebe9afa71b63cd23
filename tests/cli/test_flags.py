"""Which request a command line becomes."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from app import __version__
from app.cli.main import cli


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--force", {"force": True}),
        ("--force=true", {"force": True}),
        ("--force=false", {"force": False}),
        ("--force --force=0", {"force": False}),
        ("--ignore-daemonsets", {"ignoreDaemonSets": True}),
        ("--ignore-daemonsets=False", {"ignoreDaemonSets": False}),
        ("--delete-emptydir-data=t", {"deleteEmptyDirData": True}),
        ("--disable-eviction", {"disableEviction": True}),
        ("--grace-period=0", {"gracePeriodSeconds": 0}),
        ("--grace-period -1", {"gracePeriodSeconds": -1}),
        ("--timeout=1h30m", {"timeout": "1h30m"}),
        ("--give-up-after=90s", {"giveUpAfter": "90s"}),
        ("--timeout 0", {"timeout": 0}),
        ("--timeout 1.5", {"timeout": 1.5}),
        ("--pod-selector='app in (a,b),tier!=db'", {"podSelector": "app in (a,b),tier!=db"}),
        ("--pod-selector=", {}),
        ("--skip-wait-for-delete-timeout=60", {"skipWaitForDeleteTimeout": 60}),
        ("--skip-wait-for-delete-timeout=0", {}),
        ("--chunk-size=500", {}),
        ("--surge --wait-for-replacements=false", {"surge": True, "waitForReplacements": False}),
        ("--wait-for-volume-detach", {"waitForVolumeDetach": True}),
        ("--wait-for-jobs --wait-for-pods=a=b", {"waitForJobs": True, "waitForPods": "a=b"}),
        ("--honor-do-not-disrupt --deadline 110", {"honorDoNotDisrupt": True, "deadline": 110}),
        ("--reason --force=true", {"reason": "--force=true"}),
        ("--reason --dry-run", {"reason": "--dry-run"}),
        ("--uncordon-on-failure --max-parallel-nodes 2", {"uncordonOnFailure": True, "maxParallelNodes": 2}),
        ("node/b nodes/c no/d Node/a", {"nodes": ["a", "b", "c", "d"]}),
        ("-- b", {"nodes": ["a", "b"]}),
    ],
)
def test_drain_sends_only_the_fields_that_were_set(scripted, flags, fields):
    scripted.run("drain", "a", *shlex.split(flags))
    [request] = scripted.requests
    assert (request.path, request.body) == ("/v1/drains", {"nodes": ["a"], **fields})
    assert request.headers["Authorization"] == "Bearer secret"
    assert request.headers["Idempotency-Key"]


@pytest.mark.parametrize("flags", ["-l a=b", "-l=a=b", "-la=b", "--selector a=b", "--selector=a=b"])
def test_every_spelling_of_the_selector_is_read_alike(scripted, flags):
    scripted.run("drain", *flags.split())
    assert scripted.requests[0].body == {"nodeSelector": "a=b"}


@pytest.mark.parametrize(
    ("flag", "path"),
    [
        ("--dry-run", "/v1/drains/plan"),
        ("--dry-run=client", "/v1/drains/plan"),
        ("--dry-run=server", "/v1/drains/plan"),
        ("--dry-run=true", "/v1/drains/plan"),
        ("--dry-run=none", "/v1/drains"),
        ("--dry-run=false", "/v1/drains"),
    ],
)
def test_dry_run_asks_for_the_plan_and_leaves_the_next_word_alone(scripted, flag, path):
    scripted.run("drain", flag, "a")
    assert [(request.path, request.body) for request in scripted.requests] == [(path, {"nodes": ["a"]})]


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("-n b,c -n=d", {"namespaces": ["a", "b", "c", "d"]}),
        ("-l x=y --older-than 1h", {"selector": "x=y", "olderThan": "1h"}),
        ("--set maxDeletions=5 --set 'kinds=[a, b]'", {"maxDeletions": 5, "kinds": ["a", "b"]}),
        ("--set selector=x=y --set matchFor=5m", {"selector": "x=y", "matchFor": "5m"}),
        ("--kind cm,deploy --where '!a: [b]'", {"kinds": ["cm", "deploy"], "where": "!a: [b]"}),
        ("--jmespath true --age-from a", {"jmespath": "true", "ageFrom": "a"}),
        ("--keep-last 0 --group-by a", {"keepLast": 0, "groupBy": "a"}),
        ("--default-ttl 90 --count-from a/b", {"defaultTtl": 90, "countFrom": "a/b"}),
        ("--set 'selector=!keep'", {"selector": "!keep"}),
        ("--set 'selector=! keep'", {"selector": "! keep"}),
    ],
)
def test_cleanup_previews_the_rule_that_the_flags_describe(scripted, flags, fields):
    scripted.run("cleanup", "finishedPods", "-n", "a", *shlex.split(flags))
    rule = {"type": "finishedPods", "namespaces": ["a"], **fields}
    assert scripted.requests[0].body == {"rule": rule, "dryRun": True}


@pytest.mark.parametrize(("flag", "dry_run"), [("--apply", False), ("--apply=false", True)])
def test_only_apply_turns_the_dry_run_off(scripted, flag, dry_run):
    scripted.run("cleanup", "--reaper", "old", flag)
    assert scripted.requests[0].body == {"reaper": "old", "dryRun": dry_run}


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("drain", 2, "either node names or --selector"),
        ("drain a -l x=y", 2, "either node names or --selector"),
        ("drain pod/a", 2, "'pod/a' is not a node's name"),
        ("drain a --force=maybe", 2, "neither true nor false"),
        ("drain a --dry-run=later", 2, "not none, client or server"),
        ("drain a --dry-run=", 2, "not none, client or server"),
        ("drain a --context prod --url http://127.0.0.1:1", 2, "a kubeconfig chooses the service"),
        ("drain a --context=", 2, "is empty"),
        ("drain a --as-group admins", 2, "needs --as"),
        ("drain a --as-service-account upgrader", 2, "not NAMESPACE/NAME"),
        ("cordon", 2, "either node names or --selector"),
        ("cordon -l ''", 1, "would select every node"),
        ("cleanup finishedPods -A -n ci", 2, "may only exclude"),
        ("pause old-pods", 2, "not reaper/NAME"),
        ("release drain-abc a", 2, "not a maintenance's id"),
        ("maintain a --window Saturday", 2, "Sat 23:00-05:00 Europe/Berlin"),
        ("maintain a --window 'Sa 23:00-05:00'", 2, "'Sa' is not a day"),
        ("get drians", 2, "did you mean drains"),
        ("get reapers --node a", 2, "--node does not go with reapers"),
        ("drain a --idempotency-key é", 2, "ASCII"),
        ("cordon a ../drains", 2, "is not a node's name"),
        ("cleanup", 2, "exactly one"),
        ("cleanup finishedPods --reaper old", 2, "exactly one"),
        ("cleanup --reaper old -n ci", 2, "go only with TYPE"),
        ("cleanup finishedPods --set olderThan", 2, "not FIELD=VALUE"),
        ("cleanup finishedPods -l a --set selector=b", 2, "given twice"),
        ("cleanup finishedPods -n ci -l ''", 2, "selector is empty"),
        ("cleanup finishedPods -n ci --set selector=", 2, "selector is empty"),
        ("cleanup --apply-preview drain-abc", 2, "not a cleanup's id"),
        ("cleanup -f no-such-rule.yaml", 1, "Cannot read no-such-rule.yaml"),
        ("status --follow", 2, "needs an operation's id"),
        ("cancel abc123", 1, "not an id such as"),
        ("status --url 127.0.0.1:1", 1, "not an address"),
        ("status --token 'two words'", 1, "The token holds"),
        ("status --ca-file no-such.pem", 1, "Cannot read certificates from no-such.pem"),
    ],
)
def test_bad_command_line_is_explained_and_sends_nothing(scripted, line, status, says):
    result = scripted.run(*shlex.split(line))
    assert (result.exit_code, scripted.requests) == (status, [])
    assert says in result.stderr


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "must hold one rule"),
        (b"reapers: []", "must hold one rule"),
        (b"type: finishedPods\nselector:", "selector is empty"),
        (b"type: finishedPods\nselector: ! keep", "put quotes around"),
        (b"type: [", "as a rule"),
        (b"type: \xff", "as a rule"),
        (b"type: finishedPods\nselector: a\nselector: b", "'selector' is repeated"),
    ],
)
def test_bad_rule_file_is_explained_and_sends_nothing(scripted, tmp_path, content, says):
    (tmp_path / "rule.yaml").write_bytes(content)
    result = scripted.run("cleanup", "-f", str(tmp_path / "rule.yaml"))
    assert (result.exit_code, scripted.requests) == (1, [])
    assert says in result.stderr


def test_version_is_the_packages(scripted):
    assert scripted.run("--version").stdout == f"caretaker {__version__}\n"


def test_help_waits_for_no_slow_import():
    code = "import sys, app.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    slow = {"app.main", "app.sandbox", "fastapi", "pydantic", "aiohttp", "httpx", "rich", "yaml"}
    assert not slow & set(modules.split())


def test_every_long_flag_is_in_lower_case():
    """Typer spells a flag as its metavar if the two differ only in case."""
    commands = typer.main.get_command(cli).commands.values()
    flags = [flag for command in commands for param in command.params for flag in param.opts]
    assert [flag for flag in flags if flag.startswith("--") and flag != flag.lower()] == []
