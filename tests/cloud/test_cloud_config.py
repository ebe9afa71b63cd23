"""The `cloud` section, and the SDKs as extras."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from app.cloud.config import CloudConfig
from app.cloud.providers import connect
from app.common.problems import StartupError
from app.config import ConfigError, load_config

ROOT = Path(__file__).parents[2]
AWS = {"provider": "aws", "clusterId": "prod", "region": "eu-west-1", "endpoint": "https://127.0.0.1:1"}
AZURE = {"provider": "azure", "clusterId": "prod", "subscriptionId": "s", "endpoint": "https://127.0.0.1:1"}
INSTANCES = {"type": "orphanInstances"}
GROUPS = {"type": "orphanResourceGroups", "namePattern": "ci-.+"}


@pytest.mark.parametrize(
    ("cloud", "rule", "cause"),
    [
        (None, INSTANCES, "orphanInstances, which needs the section cloud"),
        (AWS, GROUPS, "orphanResourceGroups, which aws lacks"),
        (AZURE, {"type": "danglingRoutes"}, "danglingRoutes, which azure lacks"),
        (AZURE, {"type": "idleDedicatedHosts"}, "idleDedicatedHosts, which azure lacks"),
        (AZURE, {"type": "oldTaskDefinitions", "familyPrefix": "k"}, "oldTaskDefinitions, which azure lacks"),
        (AZURE, {"type": "orphanResourceGroups"}, "namePattern"),
        (AZURE, GROUPS | {"namePattern": "*-ci"}, "not a regular expression"),
        (AZURE | {"clusterId": ""}, INSTANCES, "cloud.clusterId"),
        (AZURE | {"subscriptionId": None}, INSTANCES, "needs subscriptionId"),
        (AZURE | {"ownerTag": "a/b"}, INSTANCES, "cannot hold a slash"),
        (AZURE | {"endpoint": "http://127.0.0.1:1"}, INSTANCES, "must be https"),
        (AWS | {"region": None}, INSTANCES, "needs region"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, cloud, rule, cause):
    file = tmp_path / "config.yaml"
    file.write_text(yaml.safe_dump({"cloud": cloud, "reapers": [{"name": "leaks", "rule": rule}]}))
    with pytest.raises(ConfigError, match=cause):
        load_config(file)


@pytest.mark.parametrize(("cloud", "sdk"), [(AWS, "aiobotocore"), (AZURE, "azure")])
def test_without_the_extra_the_message_says_what_to_install(monkeypatch, cloud, sdk):
    provider = cloud["provider"]
    for name in {sdk, *(name for name in sys.modules if name.startswith(f"{sdk}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"app.cloud.{provider}", raising=False)
    with pytest.raises(StartupError, match=rf"pip install .*\[{provider}\]"):
        connect(CloudConfig.model_validate(cloud))


def test_no_sdk_or_expression_library_is_imported_until_it_is_used():
    script = """
import pathlib, sys
import app.cli.main, app.main
app.main.load_config(pathlib.Path("examples/azure.yaml"))
print([name for name in ("azure", "aiobotocore", "botocore", "cel_expr_python", "jmespath") if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
