"""`caretaker import kube-janitor`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from app.cli.main import cli
from app.sandbox import manifests
from tests.support.cleanups import ended, outcomes, submit

RULES = str(Path(__file__).with_name("kube-janitor-rules.yaml"))
DEPLOYED = "example.com/deployed-at"
SCRATCH = {"purpose": "scratch"}


def imported(*args, rules=None, status=0):
    given = ["-"] if rules else []
    text = yaml.safe_dump({"rules": rules}) if isinstance(rules, list) else rules
    result = CliRunner().invoke(cli, ["import", "kube-janitor", *given, *args], text, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return (yaml.safe_load(result.stdout) or {}).get("reapers"), result.stderr


def janitor_rule(id, resources, jmespath="metadata.name", ttl="1d"):
    return {"id": id, "resources": resources, "jmespath": jmespath, "ttl": ttl}


def claim(name, **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifests.manifest("v1", "PersistentVolumeClaim", name, spec=spec, **metadata)


def workload(make, name, replicas=0, labels=None, **template_labels):
    made = make(name, replicas)
    made["metadata"]["labels"] = labels or {}
    made["spec"]["template"]["metadata"]["labels"] |= template_labels
    return made


async def test_the_imported_reapers_select_what_kube_janitor_would_three_hours_later(cluster, serve, clock):
    def marked(name, labels=None, **annotations):
        notes = {DEPLOYED if key == "deployed" else f"janitor/{key}": v for key, v in annotations.items()}
        return manifests.config_map(name, labels=labels, annotations=notes)

    lately = manifests.timestamp(datetime.now(UTC) + timedelta(minutes=150))
    excluded, unnamed = await cluster.add_namespace(), await cluster.add_namespace()
    mounting = manifests.pod("mounting")
    mounting["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "mounted"}}]
    with_claims = workload(manifests.statefulset, "db", application="db")
    with_claims["spec"]["volumeClaimTemplates"] = [claim("data")]
    going = [
        marked("ttl-over", ttl="2h"),
        marked("marker-beats-pin", {"pinned": "yes"}, ttl="2h"),
        marked("expired", expires="2020-01-01"),
        marked("scratch", SCRATCH),
        marked("empty-pin", SCRATCH | {"pinned": ""}),
        marked("deployed-before-creation", SCRATCH, deployed="2020-01-01T00:00:00Z"),
        workload(manifests.deployment, "no-application"),
        workload(manifests.statefulset, "zero-is-false"),
        workload(manifests.deployment, "third-rule", labels=SCRATCH, application="web"),
        manifests.manifest("v1", "ServiceAccount", "any-kind", labels=SCRATCH),
        claim("unused"),
    ]
    staying = [
        marked("no-marker"),
        marked("ttl-left", ttl="4h"),
        marked("expires-later", expires="2999-01-01"),
        marked("forever", SCRATCH, ttl="forever"),
        marked("marker-beats-rule", SCRATCH, ttl="1d"),
        marked("unreadable-marker", SCRATCH, ttl="soon"),
        marked("pinned", SCRATCH | {"pinned": "yes"}),
        marked("redeployed", SCRATCH, deployed=lately),
        marked("redeployed-marker", ttl="2h", deployed=lately),
        marked("ttl-from-creation", ttl="4h", deployed="2020-01-01T00:00:00Z"),
        workload(manifests.deployment, "pr-first-rule-wins"),
        workload(manifests.deployment, "has-application", application="web"),
        workload(manifests.statefulset, "scaled-up", 1),
        manifests.manifest("v1", "LimitRange", "excluded-kind", labels=SCRATCH, spec={"limits": []}),
        manifests.config_map("excluded-namespace", namespace=excluded, labels=SCRATCH),
        manifests.config_map("unnamed-namespace", namespace=unnamed, labels=SCRATCH),
        *(mounting, claim("mounted"), with_claims, claim("data-db-0")),
        claim("redeployed-claim", annotations={DEPLOYED: lately}),
        marked("empty-deployment-time", SCRATCH, deployed=""),
        claim("claim-forever", annotations={"janitor/ttl": "forever"}),
    ]
    await cluster.create_all(going + staying)
    expired = await cluster.add_namespace(annotations={"janitor/ttl": "1h"})
    reapers, _ = imported(
        RULES,
        f"--include-namespaces={cluster.namespace},{excluded},{expired}",
        f"--exclude-namespaces={excluded}",
        "--exclude-resources=events,controllerrevisions,limitranges",
        f"--deployment-time-annotation={DEPLOYED}",
    )
    clock.skip(3 * 3600)
    api = await serve(config={"reapers": reapers}, clock=clock)

    selected = set()
    for reaper in reapers:
        assert reaper["armed"] is False
        previewed = await ended(api, await submit(api, "/v1/cleanups", json={"reaper": reaper["name"]}))
        assert previewed["state"] == "succeeded", previewed
        selected |= {name for name, each in (await outcomes(api, previewed)).items() if each == "wouldDelete"}

    assert selected == {each["metadata"]["name"] for each in going} | {expired}


def test_the_defaults_are_kube_janitors():
    [markers], notes = imported("--interval=20", "--dry-run", "--delete-notification", "600")

    rule = markers["rule"]
    assert (rule["namespaces"], rule["warnBefore"]) == (["*", "!kube-system"], 600)
    assert {"namespaces", "secrets", "deployments.apps"} <= set(rule["kinds"])
    assert not {"events", "controllerrevisions.apps"} & set(rule["kinds"])
    assert "--interval" in notes and "Add custom kinds" in notes


def test_what_cannot_be_carried_over_is_named_and_still_shields_its_objects_from_later_rules():
    rules = [
        janitor_rule("hooked", ["pods"], "_context.random_dice == `6`", "forever"),
        janitor_rule("lucky", ["jobs"], "_context.random_dice == `1`", "1h"),
        janitor_rule("noted", ["secrets", "configmaps"], "!(metadata.annotations.owner)", "9d"),
        janitor_rule("all", ["pods", "jobs", "secrets", "deploy", "nodes", "widgets", "cronjobs.batch"]),
    ]

    reapers, notes = imported(rules=rules)

    assert {each["name"]: each["rule"]["kinds"] for each in reapers if "markers" not in each["name"]} == {
        "noted": ["configmaps"],
        "all": ["jobs.batch"],
        "all-2": ["widgets"],
    }
    for named in (
        "lucky is left out for jobs: it reads _context",
        "noted is left out for secrets: it reads annotations",
        "all is left out for pods: it could delete what hooked keeps",
        "all is left out for secrets",
        "'deploy' is left out",
        "nodes are left out",
        "'cronjobs.batch' matched nothing",
        "Write widgets with its group",
    ):
        assert named in notes


def test_the_rules_may_be_in_their_config_map():
    config_map = manifests.config_map("kube-janitor", {"rules.yaml": Path(RULES).read_text()})
    assert imported(rules=yaml.safe_dump(config_map)) == imported("--rules-file", RULES)


@pytest.mark.parametrize(
    ("rules", "args", "cause"),
    [
        ("- id: a", [], "expected the key `rules`"),
        ([janitor_rule("a", "pods")], [], "rule 1: resources"),
        ([janitor_rule("a", ["pods"], ttl="1h30m")], [], "the ttl '1h30m'"),
        ([janitor_rule("a", ["pods"], "a ==")], [], "jmespath: column"),
        (None, ["--include-namespaces=ci-*"], "takes no patterns"),
        (None, ["--include-namespaces="], "no namespace"),
        (None, ["--include-resources=events"], "Nothing can be carried over"),
        (None, ["missing.yaml"], "Cannot read missing.yaml"),
    ],
)
def test_bad_input_prints_its_cause_and_no_configuration(rules, args, cause):
    reapers, errors = imported(*args, rules=rules, status=1)
    assert reapers is None and cause in errors
