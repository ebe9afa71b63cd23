"""Every input has a bound, and none can be read in two ways."""

import pytest
from pydantic import TypeAdapter, ValidationError

from app.api.factory import describe_app
from app.common.durations import Duration
from app.drain.models import DrainRequest
from tests.support.problems import problem

JSON = {"Content-Type": "application/json"}
DOCUMENT = describe_app().openapi()
OPERATIONS = [
    (method.upper(), path, operation)
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
]
LONGEST_TEXT, LONGEST_LIST = 4096, 10_000


def parts(schema, place=(), around=None):
    """Yields each text, list and object in a schema: its place, its schema, and a way to put a value there."""
    around = around or (lambda value: value)
    if "$ref" in schema:
        yield from parts(DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]], place, around)
        return
    choices = [choice for key in ("anyOf", "oneOf", "allOf") for choice in schema.get(key, ())]
    for choice in choices:
        yield from parts(choice, place, around)
    if not choices:
        yield place, schema, around
    if "items" in schema:
        yield from parts(schema["items"], (*place, "[0]"), lambda value: around([value]))
    fields = schema.get("properties", {})
    tags = {name: field["const"] for name, field in fields.items() if "const" in field}
    for name, field in fields.items():
        yield from parts(field, (*place, name), lambda value, name=name: around(tags | {name: value}))


def body_of(operation):
    return operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")


def is_bounded(schema):
    match schema.get("type"):
        case "string":
            return bool(schema.keys() & {"enum", "const"}) or schema.get("maxLength", 1e9) <= LONGEST_TEXT
        case "array":
            return schema.get("maxItems", 1e9) <= LONGEST_LIST
        case "object":
            values = schema.get("additionalProperties", {})
            return values is False or (
                "maxProperties" in schema
                and is_bounded({"type": "string", **schema.get("propertyNames", {})})
                and is_bounded(values)
            )
    return schema.get("type") in ("integer", "number", "boolean", "null")


def test_every_text_and_list_in_every_input_declares_a_limit():
    inputs = [
        (path, name, schema)
        for _, path, operation in OPERATIONS
        for name, schema in [
            *((parameter["name"], parameter["schema"]) for parameter in operation.get("parameters", ())),
            ("body", body_of(operation)),
        ]
        if schema
    ]
    found = [
        (path, place, part) for path, name, schema in inputs for place, part, _ in parts(schema, (name,))
    ]
    assert len(found) > 300
    assert [(path, place) for path, place, part in found if not is_bounded(part)] == []


def too_long(schema):
    if "maxItems" in schema:
        return ["a"] * (schema["maxItems"] + 1)
    return ("1s" * schema["maxLength"])[: schema["maxLength"] + 1] if "maxLength" in schema else None


async def test_every_declared_limit_is_what_refuses_a_longer_value(api):
    tried = 0

    def assert_refused(response, schema, where):
        nonlocal tried
        tried += 1
        limit = schema.get("maxItems") or schema["maxLength"]
        assert f"at most {limit}" in problem(response, 422, "invalid-request").replace(",", ""), where

    for method, template, operation in OPERATIONS:
        parameters = operation.get("parameters", ())
        names = {parameter["name"]: "a" for parameter in parameters if parameter["in"] == "path"}
        for parameter in parameters:
            for _, schema, around in parts(parameter["schema"]):
                if value := too_long(schema):
                    given = {parameter["in"]: {parameter["name"]: around(value)}}
                    path = template.format_map(names | given.get("path", {}))
                    response = await api.request(
                        method, path, params=given.get("query"), headers=given.get("header")
                    )
                    assert_refused(response, schema, (template, parameter["name"]))
        for place, schema, around in parts(body_of(operation) or {}):
            if value := too_long(schema):
                response = await api.request(method, template.format_map(names), json=around(value))
                assert_refused(response, schema, (template, place))
    assert tried > 150


def test_a_duration_is_measured_before_it_is_parsed():
    assert TypeAdapter(Duration).validate_python("1s" * 50) == 50
    with pytest.raises(ValidationError, match="at most 100 characters, and this has 800,000"):
        TypeAdapter(Duration).validate_python("1s" * 400_000)


async def test_what_could_be_read_in_two_ways_or_would_be_costly_is_refused(api, cluster):
    pod = await cluster.finished_pod("done", ago=7200)
    rule = f'"type": "finishedPods", "namespaces": ["{cluster.namespace}"], "olderThan": "1h"'
    twice = f'{{"rule": {{{rule}}}, "dryRun": true, "dryRun": false}}'
    for path, body, expected in [
        ("/v1/cleanups", twice, "dryRun: this key is given twice"),
        ("/v1/cleanups", twice.encode("utf-16"), "dryRun: this key is given twice"),
        (
            "/v1/cleanups",
            twice.replace('"dryRun": f', r'"dry\u0052un": f'),
            "dryRun: this key is given twice",
        ),
        (
            "/v1/cleanups",
            f'{{"rule": {{{rule}, "olderThan": 0}}, "dryRun": false}}',
            "olderThan: this key is",
        ),
        ("/v1/drains", '{"nodes": [[{"a": 1, "a": 1}]]}', "a: this key is given twice"),
        ("/v1/drains", '{"nodes": [' + "[]," * 300_000 + "[]]}", "at most 50,000 values"),
        ("/v1/drains", '{"nodes": ["a"], "reason": "a\u202eb"}', "reason: U+202E would reorder"),
        ("/v1/drains", r'{"nodes": ["a"], "reason": "a\u009bb"}', "is not one line of text"),
        ("/v1/nodes/a/cordon", r'{"reason": "\u2066"}', "reason: U+2066 would reorder"),
    ]:
        assert expected in problem(await api.post(path, content=body, headers=JSON), 422, "invalid-request")
    keys = [("Idempotency-Key", "one"), ("Idempotency-Key", "two")]
    for response in (
        await api.get("/v1/nodes?selector=a&selector=b"),
        await api.get("/v1/apps?tenant=a&tenant=b"),
        await api.get("/v1/tenants/a/pod-events?app=a&app=b"),
        await api.post("/v1/drains", json={"nodes": ["a"]}, headers=keys),
    ):
        assert "is given twice" in problem(response, 422, "invalid-request")
    for body in ({"k" * 500_000: 1}, {"rule": {"type": "t" * 500_000}}):
        assert len(problem(await api.post("/v1/cleanups", json=body), 422, "invalid-request")) < 1000
    assert (await api.get("/v1/apps?id=a&id=b")).status_code == 200
    assert (await api.get("/v1/cleanups")).json()["items"] == []
    assert await cluster.exists(pod)


def test_a_stored_request_with_text_that_is_refused_in_new_ones_still_opens():
    assert DrainRequest.model_validate({"nodes": ["a"], "reason": "a\u202eb"}).reason == "a\u202eb"
