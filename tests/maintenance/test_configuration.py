"""Actions, triggers and Prometheus in the configuration file."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from app.cli.main import cli
from app.config import ConfigError, check_config, load_config

SCHEMA = Draft202012Validator(
    json.loads((Path(__file__).parents[2] / "schema/config.schema.json").read_text())
)
CLEAN = """\
actions:
  patch:
    until: rebooted
    job:
      namespace: ops
      spec:
        hostPID: true
        volumes: [{name: a, configMap: {name: a, defaultMode: 0755}}]
        containers: [{name: a, image: a, env: [{name: DRY, value: "true"}, {name: DAY, value: 2027-01-01}]}]
  replace:
    webhook: {url: "https://example.com/hook", secretEnv: SECRET}
prometheus: {url: "http://prometheus:9090"}
triggers:
  - name: deadlock
    when: {condition: KernelDeadlock, status: True, for: 5m}
    maxNodes: 2
    maintenance:
      action: patch
      maxUnavailable: 3
      pauseWhileAlerts: Kube.*
      windows: [{from: 23:00, to: 05:00}]
      drain: {force: true, waitForJobs: false, gracePeriodSeconds: 30, deadline: 110s}
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (file := tmp_path / "config.yaml").write_text(text)
        return file

    return save


def test_pod_spec_keeps_its_types_and_a_trigger_gets_the_apis(saved):
    config, warnings = check_config(saved(CLEAN))
    spec = config.actions["patch"].job.spec
    assert (
        spec["hostPID"] is True and spec["volumes"][0]["configMap"]["defaultMode"] == 0o755 and not warnings
    )
    assert [each["value"] for each in spec["containers"][0]["env"]] == ["true", "2027-01-01"]
    request = config.triggers[0].request_for("worker-2")
    assert (request.nodes, request.max_unavailable, request.windows[0].opens) == (["worker-2"], 3, "23:00")
    drain = request.drain
    assert (drain.force, drain.wait_for_jobs, drain.honor_do_not_disrupt) == (True, False, True)
    assert (drain.grace_period_seconds, drain.deadline) == (30, 110)
    assert SCHEMA.is_valid(yaml.safe_load(CLEAN.replace("23:00", '"23:00"').replace("2027-01-01", "a")))


def test_job_can_be_shared_through_anchors(saved):
    pod = "x-job: &job {spec: {hostPID: true, containers: [{name: a, image: a}]}}\n"
    config, (warning,) = check_config(
        saved(pod + "actions:\n  a: {job: *job}\n  b: {job: {<<: *job, namespace: ops}}")
    )
    assert [action.job.spec["hostPID"] for action in config.actions.values()] == [True, True]
    assert ":3: actions.a.job: this pod reaches into its host" in warning


def test_check_config_lists_them_and_prints_what_it_can_read_again(saved):
    def run(file, *flags):
        return CliRunner().invoke(cli, ["check-config", str(file), *flags], catch_exceptions=False).stdout

    words = " ".join(run(saved(CLEAN)).split())
    assert "2 actions, 1 trigger" in words and "patch job rebooted 30m replace webhook done 30m" in words
    assert "deadlock condition KernelDeadlock=True for 5m 2 patch no" in words
    assert load_config(saved(run(saved(CLEAN), "-ojson"))) == load_config(saved(CLEAN))


@pytest.mark.parametrize(
    ("right", "wrong", "place", "cause"),
    [
        ("  patch:", "  manual:", "2: actions.manual", "built in"),
        ("rebooted", "reboot", "3: actions.patch.until", "'rebooted'"),
        ("namespace: ops", "namespace:", "5: actions.patch.job.namespace", "empty"),
        ("hostPID: true", "nodeName: a", "6: actions.patch.job.spec", "leave out nodeName"),
        ("hostPID: true", "restartPolicy: OnFailure", "6: actions.patch.job.spec", "runs once"),
        ("hostPID: true", "hostPID: !!int many", "6: actions.patch.job.spec", "YAML tag"),
        ("hostPID: true", "tolerations: all", "6: actions.patch.job.spec", "tolerations must be a list"),
        ("image: a, ", "", "6: actions.patch.job.spec", "containers[0].image is required"),
        ("    webhook:", "    #", "10: actions.replace", "keys and values"),
        ("    webhook:", "    until: done\n    #", "10: actions.replace", "one of job and webhook"),
        (", secretEnv: SECRET", "", "11: actions.replace.webhook", "one of secretFile and secretEnv"),
        ("https://", "https://me:pw@", "11: actions.replace.webhook.url", "user or password"),
        ("http://", "", "12: prometheus.url", "starts with http"),
        ("prometheus: {", "x-off: {", "20: triggers[0].maintenance.pauseWhileAlerts", "section prometheus"),
        ("status: True", "taint: a", "15: triggers[0].when", "exactly one"),
        ("condition: KernelDeadlock, status: True", 'label: ""', "15: triggers[0].when", "every node"),
        ("KernelDeadlock", "Ready", "15: triggers[0].when", "every healthy node"),
        ("maxNodes: 2", "maxNodes: 0", "16: triggers[0].maxNodes", "greater than or equal to 1"),
        ("action: patch", "action: pach", "18: triggers[0].maintenance.action", "'patch'"),
        ("action: patch", "nodes: [a]", "17: triggers[0].maintenance", "leave out nodes"),
        (
            "05:00",
            "05:00, timeZone: Mars",
            "21: triggers[0].maintenance.windows[0].timeZone",
            "not a time zone",
        ),
        ("force: true", "force: maybe", "22: triggers[0].maintenance.drain.force", "boolean"),
        ("force: true", "podSelector: a=b", "18: triggers[0].maintenance.action", "drain.podSelector"),
        ("110s", "null", "22: triggers[0].maintenance.drain.deadline", "empty"),
        ("triggers:", "triggers:\n  - {name: deadlock, when: {taint: a}}", "13: triggers", "two triggers"),
    ],
)
def test_mistake_is_named_by_line_and_field(saved, right, wrong, place, cause):
    with pytest.raises(ConfigError) as raised:
        load_config(saved(CLEAN.replace(right, wrong)))
    assert f"config.yaml:{place}: " in str(raised.value) and cause in str(raised.value)
