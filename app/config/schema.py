"""The JSON Schema for editors. `python -m app.config.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from app.config.model import MAY_BE_EMPTY, Config
from app.maintenance.triggers.models import SIGNS

_QUOTED = {
    "integer": r"^[0-9]+$",
    "boolean": r"^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$",
}
_NAMED_SCHEMAS = ("properties", "$defs")


class _Generator(GenerateJsonSchema):
    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        """An optional key is left out, not left empty."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> JsonSchemaValue:
    schema: JsonSchemaValue = _as_written(Config.model_json_schema(schema_generator=_Generator))
    for name, section in schema["properties"].items():
        schema["properties"][name] = {"anyOf": [section, {"type": "null"}]}
    schema["$defs"]["ReaperConfig"]["properties"]["every"]["anyOf"].append({"type": "null"})
    # Not on the model: a client generator skips a schema that has both `oneOf` and `properties`.
    schema["$defs"]["TriggerMatch"]["oneOf"] = [{"required": [sign]} for sign in SIGNS]
    schema["$defs"]["TriggerMatch"]["properties"]["status"] |= {
        "type": ["string", "boolean"],
        "enum": ["True", "False", "Unknown", True, False],
    }
    for model in ("AppsConfig", "StorageClassConfig"):
        fields = schema["$defs"][model]["properties"]
        for name in fields.keys() & MAY_BE_EMPTY:
            fields[name] = {"anyOf": [fields[name], {"enum": [None, ""]}]}
    return schema | {
        "$schema": _Generator.schema_dialect,
        "title": "Caretaker configuration",
        "type": ["object", "null", "array"],
        "maxItems": 0,
        "patternProperties": {"^x-": {"description": "Ignored. A place for YAML anchors."}},
    }


def _as_written(schema: Any, one_of_several: bool = False) -> Any:
    """The loader reads every scalar as text, so a number may be quoted and a name may look like a number."""
    if isinstance(schema, list):
        return [_as_written(each, one_of_several=True) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {
        key: {name: _as_written(each) for name, each in value.items()}
        if key in _NAMED_SCHEMAS
        else _as_written(value)
        for key, value in schema.items()
        if key != "discriminator" and (key, value) != ("default", None)
    }
    match result.get("type"):
        case "integer" | "boolean" as scalar:
            result |= {"type": [scalar, "string"], "pattern": _QUOTED[scalar]}
        case "string" if not (result.keys() & {"const", "enum"} or one_of_several):
            result = {"pattern": r"\S"} | result | {"type": ["string", "number", "boolean"]}
    return result


if __name__ == "__main__":
    print(json.dumps(config_schema(), indent=2, sort_keys=True))
