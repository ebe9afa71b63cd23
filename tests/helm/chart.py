"""Running helm on the chart, apart from the user's own clusters and settings."""

import json
import os
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "caretaker"
NAMESPACE = "caretaker-system"
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:caretaker"
READ = {"get", "list", "watch"}


class HelmError(Exception):
    pass


class Helm:
    def __init__(self, binary, kubeconfig, folder):
        self._command = [binary, "--kubeconfig", kubeconfig, "--namespace", NAMESPACE]
        homes = {f"HELM_{name}_HOME": str(folder / name.lower()) for name in ("CACHE", "CONFIG", "DATA")}
        self._environment = {"PATH": os.defpath, "HOME": str(folder), "GOGC": "off", **homes}

    def run(self, *arguments, stdin=""):
        done = subprocess.run(
            [*self._command, *arguments], env=self._environment, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise HelmError(done.stderr)
        return done.stdout

    def apply(self, verb, values=None, chart=CHART, *flags):
        """`values` is a dict, or the text of a values file."""
        text = values if isinstance(values, str) else json.dumps(values or {})
        return self.run(verb, "caretaker", chart, "--values", "-", *flags, stdin=text)

    def objects(self, values=None, chart=CHART, *, crds=False):
        """The CRDs take half of the time, so they are rendered only for a test that asks."""
        flags = () if crds else ("--set", "crds.install=false")
        return list(
            filter(None, yaml.load_all(self.apply("template", values, chart, *flags), yaml.CSafeLoader))
        )

    def render(self, values=None, chart=CHART, *, crds=False):
        """By kind and name."""
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in self.objects(values, chart, crds=crds)}


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


def variables(deployment):
    return {each["name"]: each.get("value") for each in container(deployment)["env"]}


def rights(role):
    """Pairs of a verb and plural.group."""
    return {
        (verb, f"{resource}.{group}".rstrip("."))
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
