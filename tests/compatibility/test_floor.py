"""A program that was written against the first release goes on working."""

import json

import jsonschema
import pytest
import yaml

from app.config import load_config
from tests.compatibility.first_release import FIXTURES, ROOT, fixture
from tests.compatibility.scene import like
from tests.compatibility.surface import broken, schema_facts, surface

FLOOR = fixture("floor")
EXAMPLES = ["aws", "azure", "ci", "eno", "fission", "rainbond"]


@pytest.fixture(scope="module")
def present():
    return json.loads(json.dumps(surface(ROOT)))


@pytest.mark.parametrize("part", ["api", "configuration", "commands", "settings", "imports", "chart"])
def test_no_name_is_gone_and_no_default_or_limit_is_worse(part, present):
    assert len(FLOOR[part]) > 40
    assert broken(FLOOR[part], present[part]) == {}


@pytest.mark.parametrize("name", EXAMPLES)
def test_its_example_configurations_load_and_are_valid_chart_values(name):
    path = FIXTURES / "examples" / f"{name}.yaml"
    written, loaded = yaml.safe_load(path.read_text()), load_config(path).model_dump(mode="json")
    expected = [{"name": each["name"], "rule": {"type": each["rule"]["type"]}} for each in written["reapers"]]
    assert like(expected, loaded["reapers"]) == expected

    chart = ROOT / "helm" / "caretaker"
    values = yaml.safe_load((chart / "values.yaml").read_text()) | fixture("values") | {"config": written}
    jsonschema.validate(values, json.loads((chart / "values.schema.json").read_text()))


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        ({"properties": {}}, True),
        ({"required": ["size"]}, True),
        ({"properties": {"size": {"type": "integer", "default": 2, "maximum": 9}}}, True),
        ({"properties": {"size": {"type": "integer", "default": 1, "maximum": 8}}}, True),
        ({"properties": {"size": {"type": "string", "default": 1}}}, True),
        ({"properties": {"size": {"type": "integer", "default": 1, "maximum": 10}, "more": {}}}, False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(change, is_break):
    old = {
        "additionalProperties": False,
        "properties": {"size": {"type": "integer", "default": 1, "maximum": 9}},
    }
    assert bool(broken(dict(schema_facts(old, "Box")), dict(schema_facts(old | change, "Box")))) == is_break
