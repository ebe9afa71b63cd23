"""The values that operators know from other charts."""

import re
import shutil
from pathlib import Path

from tests.compatibility import first_release
from tests.helm.chart import CHART, NAMESPACE, READ, ROOT, container, rights, variables

ON = {"enabled": True}
SELECTOR = {"app.kubernetes.io/name": "caretaker", "app.kubernetes.io/instance": "caretaker"}
RESTRICTED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
MONITORING = {"serviceMonitor": ON, "alerts": ON, "dashboard": ON, "networkPolicy": ON}
EVERY_OBJECT = MONITORING | {
    "ingress": ON | {"hosts": [{"host": "caretaker.example.com"}]},
    "metrics": {"requireToken": True},
    "rbac": {"viewers": [{"kind": "Group", "name": "developers"}]},
}
WITHHOLDING = {"drains": {"surge": False, "disableEviction": False}, "cleanups": {"rules": []}}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}


def pod(objects):
    return objects["Deployment", "caretaker"]["spec"]["template"]


def selectors(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        if key in ("selector", "podSelector", "labelSelector") and part:
            yield part.get("matchLabels", part)
        elif isinstance(part, dict | list):
            yield from selectors(part)


def test_common_labels_reach_every_object_and_no_selector(helm):
    labels = {"team": "007", "tier": "all", "app.kubernetes.io/name": "other"}
    more = {"commonLabels": labels, "podLabels": {"tier": "pod"}, "topologySpreadConstraints": [SPREAD]}
    objects = helm.render(EVERY_OBJECT | more, crds=True)
    for key, obj in objects.items():
        assert (SELECTOR | {"team": "007", "tier": "all"}).items() <= obj["metadata"]["labels"].items(), key
    assert (SELECTOR | {"team": "007", "tier": "pod"}).items() <= pod(objects)["metadata"]["labels"].items()
    ours = [obj for obj in objects.values() if obj["kind"] != "CustomResourceDefinition"]
    assert list(selectors(ours)) == [SELECTOR] * 7


def test_pod_values_add_to_what_the_chart_needs(helm):
    volume, mount = {"name": "roots", "secret": {"secretName": "a"}}, {"name": "roots", "mountPath": "/roots"}
    source, own_selector = {"secretRef": {"name": "cloud"}}, SPREAD | {"labelSelector": {}}
    objects = helm.render(
        {
            "tls": {"secretName": "certificate"},
            "extraVolumes": [volume],
            "extraVolumeMounts": [mount],
            "envFrom": [source],
            "podSecurityContext": {"runAsUser": None, "runAsGroup": 0, "fsGroup": 1_000_680_000},
            "topologySpreadConstraints": [SPREAD, own_selector],
        }
    )
    spec, caretaker = pod(objects)["spec"], container(objects["Deployment", "caretaker"])
    assert spec["volumes"][1:] == [{"name": "tls", "secret": {"secretName": "certificate"}}, volume]
    # With a subPath, a renewed certificate would never reach the container.
    whole_secret = {"name": "tls", "mountPath": "/etc/caretaker/tls", "readOnly": True}
    assert caretaker["volumeMounts"][1:] == [whole_secret, mount]
    assert caretaker["envFrom"] == [source]
    assert spec["securityContext"] == RESTRICTED | {"runAsGroup": 0, "fsGroup": 1_000_680_000}
    assert spec["topologySpreadConstraints"] == [
        SPREAD | {"labelSelector": {"matchLabels": SELECTOR}},
        own_selector,
    ]


def test_ingress_leads_to_the_service(helm):
    tls = [{"secretName": "edge", "hosts": ["a.example.com"]}]
    hosts = [{"host": "a.example.com"}, {"paths": [{"path": "/v1/status", "pathType": "Exact"}]}]
    values = ON | {"className": "edge", "annotations": {"a": "1"}, "hosts": hosts, "tls": tls}
    ingress = helm.render({"ingress": values})["Ingress", "caretaker"]
    backend = {"backend": {"service": {"name": "caretaker", "port": {"name": "api"}}}}
    assert ingress["metadata"]["annotations"] == {"a": "1"}
    assert ingress["spec"] == {
        "ingressClassName": "edge",
        "tls": tls,
        "rules": [
            {"host": "a.example.com", "http": {"paths": [{"path": "/", "pathType": "Prefix"} | backend]}},
            {"http": {"paths": [{"path": "/v1/status", "pathType": "Exact"} | backend]}},
        ],
    }


def test_each_alert_links_to_its_section_of_the_runbook(helm):
    path, url = "docs/running/runbook.md", "https://example.com/runbook?a=1&b=2"
    sections = re.findall(r"^## (\w+)$", (ROOT / path).read_text(), re.M)
    for given, base in [("", path), (url, url)]:
        objects = helm.render({"alerts": ON | {"runbookUrl": given}})
        rules = [
            rule
            for group in objects["PrometheusRule", "caretaker"]["spec"]["groups"]
            for rule in group["rules"]
        ]
        links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules}
        assert links == {name: f"{base}#{name.lower()}" for name in sections}


def test_a_scrape_token_is_made_only_when_it_is_needed(helm):
    def parts(values):
        objects = helm.render(values)
        return (
            objects["ServiceMonitor", "caretaker"]["spec"]["endpoints"][0].get("authorization"),
            objects.get(("ClusterRoleBinding", "caretaker-metrics"), {}).get("subjects"),
            ("Secret", "caretaker-metrics") in objects,
            variables(objects["Deployment", "caretaker"]).get("CARETAKER_METRICS_AUTH"),
        )

    assert parts({"serviceMonitor": ON}) == (None, None, False, None)
    made = {"credentials": {"name": "caretaker-metrics", "key": "token"}}
    account = {"kind": "ServiceAccount", "name": "caretaker-metrics", "namespace": NAMESPACE}
    assert parts(EVERY_OBJECT) == (made, [account], True, "kubernetes")
    own, readers = {"credentials": {"name": "mine", "key": "token"}}, [{"kind": "User", "name": "scraper"}]
    values = {"serviceMonitor": ON | {"authorization": own}, "rbac": {"metricsReaders": readers}}
    assert parts(EVERY_OBJECT | values) == (own, readers, False, "kubernetes")


def test_values_reused_from_the_first_release_render_the_same(helm, tmp_path):
    """With --reuse-values, Helm puts the earlier chart's defaults in place of this one's."""
    chart = shutil.copytree(CHART, tmp_path / "reused")
    shutil.copy(Path(__file__).with_name("first-release-values.yaml"), chart / "values.yaml")
    for values in ({}, MONITORING, EVERY_OBJECT, WITHHOLDING):
        assert helm.render(values, chart, crds=not values) == helm.render(values, crds=not values)
    objects = helm.render({"podSecurityContext": {"fsGroup": 1}}, chart)
    assert pod(objects)["spec"]["securityContext"] == RESTRICTED | {"fsGroup": 1}


def test_the_first_releases_values_bring_no_new_right_over_other_peoples_objects(helm, tmp_path):
    first = first_release.extract(tmp_path / "first") / "helm" / "caretaker"
    for values, expected in [
        (WITHHOLDING, set()),
        ({"readOnly": True}, set()),
        ({"cleanups": {"rules": ["finishedJobs"], "kinds": ["cm"]}}, {("patch", "deployments.apps")}),
    ]:
        old, new = (
            rights(helm.render(values, chart)["ClusterRole", "caretaker"]) for chart in (first, CHART)
        )
        added = {(verb, name) for verb, name in new - old if not name.endswith(".caretaker.internal")}
        assert {(verb, name) for verb, name in added if verb not in READ} == expected
        assert {name for verb, name in added if verb in READ and "admission" not in name} <= {
            "namespaces",
            "persistentvolumes",
            "serviceaccounts",
        }
