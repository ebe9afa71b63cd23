"""What the chart renders, and that it keeps step with the code."""

import json
import textwrap

import pytest
import yaml

from app import __version__
from app.apps.config import AppsConfig
from app.cache.kinds import OWN_NAMESPACE
from app.cleanup.cloud_rule import AssetRule
from app.cleanup.idle.models import SCALABLE
from app.cleanup.models import ReaperConfig
from app.cleanup.references import referrers
from app.cleanup.rule import KubeRule
from app.cleanup.rules import RULES
from app.cloud.config import CloudConfig
from app.config import Config, load_config
from app.config.chart import generated_files
from app.events.notify.config import ReceiverConfig
from app.maintenance.config import ActionConfig, JobAction, PrometheusConfig, WebhookAction
from tests.helm.chart import CHART, READ, ROOT, HelmError, container, rights
from tests.support.rule_examples import example_of

KUBE_RULES = {name: rule for name, rule in RULES.items() if issubclass(rule, KubeRule)}
BARE = {"drains": {"surge": False, "disableEviction": False}, "cleanups": {"rules": [], "idleKinds": []}}
BARE |= {"restores": {"keepVolumes": False}}


@pytest.fixture
def rendered_config(helm, tmp_path):
    def load(values=None):
        path = tmp_path / "config.yaml"
        path.write_text(helm.render(values)["ConfigMap", "caretaker"]["data"]["config.yaml"])
        return load_config(path)

    return load


def rights_with(helm, *rules):
    reapers = [{"name": f"r{number}", "rule": rule} for number, rule in enumerate(rules)]
    values = BARE | {"config": {"apps": {"enabled": False}, "reapers": reapers}}
    return rights(helm.render(values)["ClusterRole", "caretaker"])


def rights_in_the_code(rule):
    def names(kinds):
        shared = [kind for kind in kinds if getattr(kind, "namespace", None) != OWN_NAMESPACE]
        return [kind if isinstance(kind, str) else kind.resource.name for kind in shared]

    watched = names([*rule.targets(), *rule.evidence(), *rule.optional_evidence()])
    needed = {(verb, name) for name in watched for verb in READ}
    needed |= {(verb, name) for name in names(rule.targets()) for verb in rule.verbs()}
    needed |= {("patch", name) for name in names(rule.targets()) if rule.warn_before}
    if rule.type == "unused":
        needed |= {(verb, name) for name in referrers.REQUIRED for verb in READ}
    if rule.type == "idle":
        needed |= {("patch", f"{each.plural}/scale.{each.group}") for each in SCALABLE}
    return needed


def test_each_rule_is_granted_exactly_what_its_code_needs(helm):
    base = rights_with(helm)
    for name, model in KUBE_RULES.items():
        rule = example_of(model)
        assert rights_with(helm, rule) == base | rights_in_the_code(model.model_validate(rule)), name

    without_secrets = example_of(RULES["unregisteredApps"]) | {"includeSecrets": False}
    assert not [name for _, name in rights_with(helm, without_secrets) if name == "secrets"]
    cloud_rules = [{"type": name} for name, model in RULES.items() if issubclass(model, AssetRule)]
    assert rights_with(helm, *cloud_rules) == base
    assert rights_with(helm, {"type": "terminatedNodes"}) == base | {("delete", "nodes")}


def test_read_groups_may_be_listed_and_nothing_more(helm):
    def granted(*groups):
        return rights(helm.render({"cleanups": {"readGroups": groups}})["ClusterRole", "caretaker"])

    assert granted("cert-manager.io", "*") - granted() == {("list", "*.cert-manager.io"), ("list", "*.*")}


def test_only_a_reaper_that_gives_notice_may_mark_what_it_deletes(helm):
    waits = {"cm": "7d", "secrets": 90, "svc": "0s", "jobs": 0}
    rules = [{"type": "ttl", "kinds": [kind], "warnBefore": wait} for kind, wait in waits.items()]
    assert {name for verb, name in rights_with(helm, *rules) if verb == "patch"} == {
        "configmaps",
        "secrets",
        "nodes",
        "reaperpolicies/status.caretaker.internal",
        "clusterreaperpolicies/status.caretaker.internal",
        "maintenances.caretaker.internal",
        "maintenances/status.caretaker.internal",
    }


def test_the_rights_for_undo_follow_their_values_and_read_only_has_none(helm):
    def granted(restores, **more):
        everything = rights(helm.render({"restores": restores, **more})["ClusterRole", "caretaker"])
        return {
            name for verb, name in everything if verb == "impersonate" or (verb, name) == ("patch", volumes)
        }

    volumes, identities = (
        "persistentvolumes",
        {"users", "groups", "serviceaccounts", "*.authentication.k8s.io"},
    )
    assert granted({}) == set()
    undoing = {"name": "a", "rule": {"type": "finishedJobs", "undoFor": "1d"}}
    for use in (
        {"cleanups": {"kinds": ["pvc"]}},
        {"policies": {"rules": ["unused"]}},
        {"config": {"reapers": [undoing]}},
    ):
        assert granted({}, **use) == {volumes}, use
    assert granted({"impersonate": True}) == identities | {volumes}
    assert granted({"impersonate": True, "keepVolumes": False}) == identities
    assert granted({"impersonate": True}, readOnly=True) == set()


def test_kinds_may_be_written_as_kubectl_takes_them(helm):
    kinds = ["cm", "Job", "deploy.apps", "statefulsets.v1.apps", "widgets.v1beta1.example.com"]
    granted = rights_with(helm, {"type": "ttl", "kinds": kinds})
    assert {name for verb, name in granted - rights_with(helm) if verb == "delete"} == {
        "configmaps",
        "jobs.batch",
        "deployments.apps",
        "statefulsets.apps",
        "widgets.example.com",
    }


def test_schema_knows_the_keys_and_rules_that_the_service_does():
    def keys(*models):
        return {field.alias or name for model in models for name, field in model.model_fields.items()}

    values = json.loads((CHART / "values.schema.json").read_text())["properties"]
    config = values["config"]["properties"]
    reaper = config["reapers"]["items"]["properties"]
    assert set(config) == keys(Config)
    assert set(config["apps"]["properties"]) == keys(AppsConfig)
    assert set(config["cloud"]["properties"]) == keys(CloudConfig)
    action = config["actions"]["additionalProperties"]["properties"]
    assert set(action) == keys(ActionConfig)
    assert set(action["job"]["properties"]) == keys(JobAction)
    assert set(action["webhook"]["properties"]) == keys(WebhookAction)
    assert set(config["prometheus"]["properties"]) == keys(PrometheusConfig)
    assert set(config["notify"]["items"]["properties"]) == keys(ReceiverConfig)
    assert set(reaper) == keys(ReaperConfig)
    assert set(reaper["rule"]["properties"]) == keys(*RULES.values())
    assert set(reaper["rule"]["properties"]["type"]["enum"]) == set(RULES)
    assert set(values["cleanups"]["properties"]["rules"]["items"]["enum"]) == set(KUBE_RULES)


def test_generated_files_match_the_rule_classes():
    for path, text in generated_files(CHART).items():
        assert path.read_text() == text, "run 'make openapi'"


def test_versions_are_the_services_own(helm):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert container(helm.render()["Deployment", "caretaker"])["image"] == f"caretaker:{__version__}"


def test_default_configuration_is_the_services_own_with_no_reaper(rendered_config):
    config = rendered_config()
    assert config == Config() and not config.reapers


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_example_means_the_same_as_config(rendered_config, example):
    assert rendered_config(f"config:\n{textwrap.indent(example.read_text(), '  ')}") == load_config(example)


def rule_values(fields):
    return f"config: {{reapers: [{{name: a, rule: {{{fields}}}}}]}}"


def test_big_numbers_arrive_as_written(rendered_config):
    fields = "type: finishedPods, namespaces: [a], maxDeletions: 1000000, olderThan: 31536000"
    rule = rendered_config(rule_values(fields)).reapers[0].rule
    assert (rule.max_deletions, rule.older_than) == (1_000_000, 31_536_000)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("readonly: true", "readonly"),
        ("drains: {surg: false}", "surg"),
        ("config: {apps: {enable: false}}", "enable"),
        (rule_values("type: finishedPod"), "type"),
        (rule_values("type: finishedPods, olderThen: 1h"), "olderThen"),
        (rule_values("type: finishedPods, selector: null"), "selector"),
        (rule_values("type: finishedPods, namespaces: [no]"), "namespaces"),
        (rule_values("type: staleInstance, instanceIds: [007]"), "instanceIds"),
        (rule_values("type: unregisteredApps, includeSecrets: 'false'"), "includeSecrets"),
        (rule_values("type: ttl, kinds: [widgets]"), "plural.group"),
        (rule_values("type: ttl, kinds: [Widget.example.com]"), "plural.group"),
        ("env: [{name: CARETAKER_READ_ONLY, value: 'true'}]", "CARETAKER_READ_ONLY"),
        ("env: [{name: CARETAKER_METRICS_AUTH, value: kubernetes}]", "metrics.requireToken"),
        ("rbac: {actionUsers: {rebot: []}}", "rebot"),
        ("config: {actions: {reboot: {jobs: {}}}}", "jobs"),
        ("ingress: {enabled: true}", "ingress.hosts"),
        ("ingress: {ingressClass: edge}", "ingressClass"),
        ("commonLabels: {team: 7}", "commonLabels"),
        ("extraVolumeMounts: [{name: a}]", "mountPath"),
        ("extraVolumes: [{name: config, emptyDir: {}}]", "its own volume named config"),
        ("{tls: {secretName: a}, extraVolumes: [{name: tls, emptyDir: {}}]}", "its own volume named tls"),
        ("alerts: {runbookUrl: runbook}", "runbookUrl"),
    ],
)
def test_mistake_in_the_values_is_refused_by_name(helm, values, named):
    with pytest.raises(HelmError, match=named):
        helm.render(values)
