"""From a file to a checked configuration, with each mistake named by its place."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from app.cleanup.rules import RULES
from app.common.models import explain
from app.common.problems import StartupError
from app.common.yaml_loader import YamlError, as_manifest, read_yaml
from app.config.kinds import doubt_about
from app.config.model import MAY_BE_EMPTY, Config

Location = tuple[int | str, ...]
Finding = Mapping[str, Any]  # shaped like one of pydantic's errors
_HOST_ACCESS = frozenset({"privileged", "hostPID", "hostIPC", "hostNetwork", "hostPath"})


class ConfigError(StartupError):
    pass


def load_config(path: Path | None) -> Config:
    return Config() if path is None else check_config(path)[0]


def check_config(path: Path) -> tuple[Config, list[str]]:
    """The configuration, and warnings about what only a cluster could settle."""
    try:
        with path.open("rb") as file:
            root, data = read_yaml(file, path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the configuration: {error.strerror}") from None
    except YamlError as error:
        raise ConfigError(str(error)) from None

    def describe(finding: Finding) -> str:
        place, message = explain(finding, (*RULES, "[key]"))
        return f"{path}:{_locate(root, finding['loc'])[1]}: {place}: {message}"

    sections = _sections(data)
    for job, location in _jobs(sections):
        if node := _locate(root, location)[0]:
            try:
                job["spec"] = as_manifest(node)
            except (ValueError, KeyError):  # such as `!!int many`
                raise ConfigError(describe(_finding(location, "a value does not fit its YAML tag"))) from None
    try:
        config = Config.model_validate(sections)
    except ValidationError as error:
        raise ConfigError("\n".join(map(describe, error.errors()))) from None
    if blanks := list(_blanks(sections)):
        raise ConfigError("\n".join(map(describe, blanks)))
    return config, [
        describe(doubt) for doubt in (*_doubtful_kinds(config, sections), *_doubtful_jobs(config))
    ]


def _locate(node: yaml.Node | None, location: Location) -> tuple[yaml.Node | None, int]:
    """The node at a location and its line, or the nearest that exists."""
    line = node.start_mark.line if node else 0
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, child in reversed(node.value):
                if key.value == step:
                    node, line = child, key.start_mark.line
                    break
    return node, line + 1


def _jobs(sections: Any) -> Iterator[tuple[dict[str, Any], Location]]:
    """Each action's job, with the place of its pod's spec."""
    actions = sections.get("actions") if isinstance(sections, dict) else None
    for name, action in actions.items() if isinstance(actions, dict) else ():
        if isinstance(action, dict) and isinstance(job := action.get("job"), dict) and "spec" in job:
            yield job, ("actions", name, "job", "spec")


def _sections(data: Any) -> Any:
    """A section whose entries are all commented out is as good as absent. `x-` keys only hold anchors."""
    if data is None or data == []:
        return {}
    if not isinstance(data, dict):
        return data
    return {
        key: _without_emptied(value) if key == "apps" else value
        for key, value in data.items()
        if not (value is None and key in Config.model_fields) and not str(key).startswith("x-")
    }


def _without_emptied(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_emptied(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        key: child if key == "parameters" else _without_emptied(child)  # those keys are the provisioner's
        for key, child in value.items()
        if not (key in MAY_BE_EMPTY and child in (None, ""))
    }


def _blanks(sections: Any) -> Iterator[Finding]:
    """A template's unset variable leaves `selector:` behind, which as "no selector" would match everything."""
    for location, value in _rule_values(sections):
        if value is None or (isinstance(value, str) and not value.strip()):
            yield _finding(
                location, "this is empty, which could widen the rule; give it a value or remove it"
            )
    for section in (
        "actions",
        "prometheus",
        "triggers",
        "notify",
    ):  # `deadline:` would silently mean no deadline
        for location, value in _leaves(sections.get(section, {}), (section,)):
            if value is None and location[2:4] != ("job", "spec"):
                yield _finding(location, "this is empty; give it a value or remove it")


def _doubtful_jobs(config: Config) -> Iterator[Finding]:
    for name, action in config.actions.items():
        if action.job and not action.job.namespace:
            values = _leaves(action.job.spec, ())
            if any(value and _HOST_ACCESS.intersection(place) for place, value in values):
                yield _finding(
                    ("actions", name, "job"),
                    "this pod reaches into its host, which the service's own namespace usually forbids; "
                    "set namespace to one that allows privileged pods",
                )


def _doubtful_kinds(config: Config, sections: Any) -> Iterator[Finding]:
    for location, value in _rule_values(sections):
        needed = config.reapers[int(location[1])].rule.service_rights().values()
        if any(value in kinds for kinds in needed) and (doubt := doubt_about(value)):
            yield _finding(location, doubt)


def _rule_values(sections: Any) -> Iterator[tuple[Location, Any]]:
    for index, reaper in enumerate(sections.get("reapers", [])):
        yield from _leaves(reaper["rule"], ("reapers", index, "rule"))


def _leaves(value: Any, location: Location) -> Iterator[tuple[Location, Any]]:
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, (*location, step))
    else:
        yield location, value


def _finding(location: Location, message: str) -> Finding:
    return {"loc": location, "type": "value_error", "msg": message}
