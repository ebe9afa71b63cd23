"""The configuration file, its schema, its examples and `caretaker check-config`."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from app.cli.main import cli
from app.config import ConfigError, check_config, load_config
from app.config.schema import config_schema
from tests.support.cleanups import reaper_config, reaper_where

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "schema/config.schema.json").read_text())
EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))
CLEAN = """\
reapers:
  - name: old-pods
    armed: false
    rule:
      type: finishedPods
      namespaces: [ci]
      olderThan: 1h
      selector: app=web
      maxDeletions: 10
"""
TTL = "reapers:\n- name: a\n  rule:\n    type: ttl\n    namespaces: [ci]\n    kinds: [%s]\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (file := tmp_path / "config.yaml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return file

    return save


def fits_schema(file):
    return Draft202012Validator(SCHEMA).is_valid(yaml.safe_load(file.read_bytes()))


def run(file, *flags):
    return CliRunner().invoke(cli, ["check-config", str(file), *flags], catch_exceptions=False)


def test_schema_is_valid_and_matches_the_model():
    Draft202012Validator.check_schema(SCHEMA)
    assert config_schema() == SCHEMA, "run 'make openapi'"


def test_there_is_an_example_for_each_kind_of_cluster():
    assert {"ci", "eno", "fission", "rainbond"} <= {file.stem for file in EXAMPLES}


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_example_is_valid_and_not_armed(file, saved):
    config, warnings = check_config(file)
    assert fits_schema(file) and not warnings
    assert not any(reaper.armed for reaper in config.reapers)
    printed = run(file, "-ojson").stdout
    assert fits_schema(saved(printed)) and run(saved(printed), "-ojson").stdout == printed


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        "# café\n---\n" + CLEAN.replace("\n", "  # why\n\n") + "...\n",
        CLEAN.replace("10", '"10"').replace("false", '"false"').replace("1h", '"3600"'),
        CLEAN.replace("1h", "3600"),
        "x-base: &base {namespaces: [ci], maxDeletions: 99}\n"
        + CLEAN.replace("namespaces: [ci]", "<<: *base"),
        json.dumps(yaml.safe_load(CLEAN)),
    ],
    ids=["bom", "utf16", "utf16be", "crlf", "comments", "quoted", "seconds", "merged", "json"],
)
def test_file_as_people_save_it_reads_like_a_clean_one(saved, content):
    assert load_config(saved(content)) == load_config(saved(CLEAN))
    assert fits_schema(saved(content))


@pytest.mark.parametrize(
    "content", ["", "\ufeff", "# none\n", "---\n", "{}", "[]", "reapers:", "reapers: []"]
)
def test_empty_file_or_list_has_no_reapers(saved, content):
    assert load_config(saved(content)).reapers == [] and fits_schema(saved(content))


@pytest.mark.parametrize("empty", ["", "null", '""'])
def test_emptied_selector_or_list_of_apps_means_none_but_an_emptied_label_is_refused(saved, empty):
    file = saved(f"apps:\n  selector: {empty}\n  probeNetworks: {empty}\n  ensureStorageClasses: {empty}\n")
    assert load_config(file) == load_config(None) and fits_schema(file)
    classes = "apps:\n  ensureStorageClasses:\n  - name: fast\n    provisioner: example.com/disk\n"
    file = saved(f"{classes}    parameters: {empty}\n    mountOptions: {empty}\n")
    assert fits_schema(file) and load_config(file) == load_config(saved(classes))
    file = saved(f"apps:\n  idLabel: {empty}\n")
    assert ":2: apps.idLabel" in run(file).stderr and not fits_schema(file)


def test_names_that_look_like_other_values_stay_as_written(saved):
    file = saved(CLEAN.replace("[ci]", "[no, 007, 1e3]"))
    assert load_config(file).reapers[0].rule.namespaces == ["no", "007", "1e3"] and fits_schema(file)


@pytest.mark.parametrize(
    ("right", "wrong", "place", "cause"),
    [
        ("reapers", "reeper", "1: reeper", "'reapers'"),
        ("olderThan", "olderThen", "7: reapers[0].rule.olderThen", "'olderThan'"),
        ("1h", "6M", "7: reapers[0].rule.olderThan", "'6M' is not a duration"),
        ("1h", "-5", "7: reapers[0].rule.olderThan", "not a duration"),
        ("finishedPods", "finishedPod", "4: reapers[0].rule", "'finishedPods'"),
        ("10", "many", "9: reapers[0].rule.maxDeletions", "integer"),
        ("10", "", "9: reapers[0].rule.maxDeletions", "integer"),
        ("[ci]", "[]", "6: reapers[0].rule.namespaces", "at least 1"),
        ("false", "", "3: reapers[0].armed", "boolean"),
        *(
            ("app=web", blank, "8: reapers[0].rule.selector", "could widen the rule")
            for blank in ("", "null", "# app=web")
        ),
        *(
            ("app=web", blank, "8: reapers[0].rule.selector", "would select everything")
            for blank in ('""', '" "')
        ),
    ],
)
def test_mistake_is_named_by_the_loader_and_refused_by_the_schema(saved, right, wrong, place, cause):
    file = saved(CLEAN.replace(right, wrong))
    result = run(file)
    assert result.exit_code == 1 and f"{file}:{place}: " in result.stderr and cause in result.stderr
    assert not fits_schema(file)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN.replace("app=web", "app in web"), r":8: reapers\[0\].rule.selector: .*cannot be read"),
        (CLEAN + "      selector: a=b\n", ":10: the key 'selector' is repeated; it is also on line 8"),
        (CLEAN.replace("app=web", "!keep"), ":8: .*put quotes around"),
        (CLEAN.replace("app=web", "! keep"), ":8: .*put quotes around"),
        (CLEAN.replace("[ci]", "[*-ci]"), ":6: .*put quotes around"),
        (CLEAN.replace("    armed", "\tarmed"), ":3: .*not tabs"),
        (CLEAN.replace("type: ", "type:\xa0"), "line 5 has a no-break space"),
        (f"```yaml\n{CLEAN}```\n", ":1: .*remove the ``` lines"),
        (CLEAN + "---\n" + CLEAN, ":11: a second document"),
        (CLEAN + CLEAN.removeprefix("reapers:\n"), "two reapers are named old-pods"),
    ],
    ids=["selector", "repeated", "tag", "bare-tag", "alias", "tab", "nbsp", "fence", "documents", "names"],
)
def test_what_only_the_loader_can_see_is_named(saved, content, says):
    with pytest.raises(ConfigError, match=says):
        load_config(saved(content))


def test_check_config_shows_the_reapers_with_their_defaults(saved):
    assert "old-pods  finishedPods  2m     no" in run(saved(CLEAN)).stdout
    rule = yaml.safe_load(CLEAN)["reapers"][0]["rule"]
    rule |= {"olderThan": 3600, "matchFor": 0, "keepLast": 0, "phases": ["Succeeded", "Failed"]}
    rule |= {"warnBefore": 0, "undoFor": 0}
    assert json.loads(run(saved(CLEAN), "-ojson").stdout)["reapers"] == [
        {"name": "old-pods", "every": 120, "armed": False, "rule": rule}
    ]


def test_check_config_warns_only_of_a_kind_that_is_neither_built_in_nor_qualified(saved):
    result = run(saved(TTL % "cm, Job, deployment, widgets.example.com, configmapz"), "-ojson")
    assert result.exit_code == 0 and json.loads(result.stdout)["reapers"]
    (warning,) = result.stderr.splitlines()
    assert ":6: reapers[0].rule.kinds[4]: 'configmapz'" in warning and "'configmaps'" in warning

    parent = (TTL % "cm").replace("ttl", "missingParent") + "    parent: {kind: Deploymnt, nameLabel: app}\n"
    (warning,) = check_config(saved(parent))[1]
    assert ":7: reapers[0].rule.parent.kind" in warning and "'deployments'" in warning


async def test_cluster_names_an_unknown_kind_in_the_halt_reason_and_in_a_422(cluster, serve):
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["configmapz"]}
    api = await serve(config=reaper_config(rule))

    reaper = await reaper_where(api, lambda reaper: "'configmapz'" in (reaper["haltReason"] or ""))
    assert "'configmaps'" in reaper["haltReason"]
    refused = await api.post("/v1/cleanups", json={"rule": rule})
    assert refused.status_code == 422 and "'configmapz'" in refused.text and "'configmaps'" in refused.text
