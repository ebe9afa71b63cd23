"""What a program can rely on, as flat facts: a later release must have every one, and may have more.

Run as a script, it prints the facts of whichever `app` is on the path, so it uses only what every release has.
"""

import enum
import importlib
import inspect
import json
import sys
from pathlib import Path

import typer
import yaml
from prometheus_client.parser import text_string_to_metric_families

_MOST = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_LEAST = ("minimum", "exclusiveMinimum", "minLength", "minItems")


def broken(floor, present):
    """The facts that are gone or have another value. A limit may be wider, or gone."""

    def holds(name, value):
        if name.endswith(_MOST):
            return present.get(name, value) >= value
        if name.endswith(_LEAST):
            return present.get(name, value) <= value
        if name.endswith(" requires") and type(value) is int:  # a command may need fewer arguments
            return name in present and present[name] <= value
        return name in present and present[name] == value

    return {
        name: (value, present.get(name, "gone")) for name, value in floor.items() if not holds(name, value)
    }


def schema_facts(schema, at, root=None):
    """With a `root`, references are followed. Otherwise their names count, as they do for a generated client."""
    if not isinstance(schema, dict):
        return
    if root and "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        yield from schema_facts(root[section][name], at, root)
    elif "$ref" in schema:
        yield f"{at} may be {schema['$ref'].rpartition('/')[2]}", True
    types = schema.get("type", [])
    for choice in [types] if isinstance(types, str) else types:
        yield f"{at} may be {choice}", True
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{at} may be {value!r}", True
    yield from ((f"{at} {key}", schema[key]) for key in ("default", *_MOST, *_LEAST) if key in schema)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from schema_facts(choice, at, root)
    for key in ("items", "additionalProperties"):
        yield from schema_facts(schema.get(key), f"{at}[]", root)
    required, is_input = schema.get("required", []), schema.get("additionalProperties") is False
    if is_input and not root:
        yield f"{at} requires", sorted(required)
    for name, field in schema.get("properties", {}).items():
        yield f"{at}.{name} " + ("is always there" if name in required and not is_input else "exists"), True
        yield from schema_facts(field, f"{at}.{name}", root)


def api_facts(document):
    for name, schema in document["components"]["schemas"].items():
        yield from schema_facts(schema, name)
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            at, parameters = f"{method.upper()} {path}", route.get("parameters", [])
            yield f"{at} is called", route["operationId"]
            yield f"{at} requires", sorted(each["name"] for each in parameters if each.get("required"))
            for each in parameters:
                yield from schema_facts(each["schema"], f"{at} {each['in']} {each['name']}")
            for code, message in {"request": route.get("requestBody", {}), **route["responses"]}.items():
                yield from (
                    (f"{at} {code} has {name}", True) for name in ("itself", *message.get("headers", ()))
                )
                for media_type, content in message.get("content", {}).items():
                    yield f"{at} {code} has {media_type}", True
                    if "json" in media_type:
                        yield from schema_facts(content.get("schema"), f"{at} {code}")


def command_facts():
    root = typer.main.get_command(importlib.import_module("app.cli.main").cli)
    for name, command in {"caretaker": root, **root.commands}.items():
        yield f"{name} requires", sum(each.required for each in command.params)
        for position, each in enumerate(p for p in command.params if p.param_type_name == "argument"):
            yield f"{name} argument {position} takes", each.nargs
        for each in (p for p in command.params if p.param_type_name == "option"):
            default = each.default.value if isinstance(each.default, enum.Enum) else each.default
            for flag in (*each.opts, *each.secondary_opts):
                yield (
                    f"{name} {flag}",
                    {"flag": each.is_flag, "repeats": each.multiple, "default": str(default)},
                )
                if each.envvar:
                    yield f"{name} {flag} is also set by", each.envvar
                for choice in getattr(each.type, "choices", ()):
                    yield f"{name} {flag} may be {getattr(choice, 'value', choice)}", True


def setting_facts():
    schema = importlib.import_module("app.settings").Settings.model_json_schema()
    for name, field in schema["properties"].items():
        yield from schema_facts(field, f"CARETAKER_{name.upper()}")
    yield "required settings", schema.get("required", [])


def import_facts():
    """What the sandbox's page of the docs tells people to import."""
    manifests = importlib.import_module("app.sandbox.manifests")
    sandbox = importlib.import_module("app.sandbox.control_plane").Sandbox
    client = inspect.signature(sandbox.client, eval_str=True).return_annotation
    for label, owner in {"manifests": manifests, "Sandbox": sandbox, "client": client}.items():
        for name, member in vars(owner).items():
            is_own = getattr(member, "__module__", "").startswith("app.sandbox")
            if inspect.isfunction(member) and is_own and (name == "__init__" or not name.startswith("_")):
                parameters = inspect.signature(member).parameters.values()
                yield (
                    f"{label}.{name} requires",
                    [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name],
                )
                for position, each in enumerate(parameters):
                    by_position = each.kind is each.POSITIONAL_OR_KEYWORD
                    yield f"{label}.{name}({each.name})", position if by_position else each.kind.name


def value_facts(values, at):
    if isinstance(values, dict) and values:
        for key, value in values.items():
            yield from value_facts(value, f"{at}.{key}")
    else:
        yield f"{at} defaults to", values


def chart_facts(chart):
    yield from value_facts(yaml.safe_load((chart / "values.yaml").read_text()), "values")
    schema = json.loads((chart / "values.schema.json").read_text())
    del schema["properties"]["config"]  # the configuration's own schema says more about it
    yield from schema_facts(schema, "values", schema)


def metric_facts(text):
    for family in text_string_to_metric_families(text):
        if family.name.startswith("caretaker_") and not family.name.endswith("_created"):
            yield f"{family.name} is a", family.type
            if family.samples:
                yield f"{family.name} has the labels", sorted(family.samples[0].labels.keys() - {"le"})


def surface(root):
    configuration = json.loads((root / "schema" / "config.schema.json").read_text())
    parts = {"Config": configuration, **configuration["$defs"]}
    return {
        "api": dict(api_facts(json.loads((root / "openapi" / "openapi.json").read_text()))),
        "configuration": {k: v for name, part in parts.items() for k, v in schema_facts(part, name)},
        "commands": dict(command_facts()),
        "settings": dict(setting_facts()),
        "imports": dict(import_facts()),
        "chart": dict(chart_facts(root / "helm" / "caretaker")),
    }


if __name__ == "__main__":
    print(json.dumps(surface(Path(sys.argv[1]))))
