"""What expressions mean, without a cluster."""

import random
from datetime import UTC, datetime

import msgspec
import pytest
from pydantic import ValidationError

from app.cache.kinds import kind_of
from app.cache.live import record_from
from app.cache.store import Store
from app.cleanup.expressions.findings import Findings
from app.cleanup.expressions.language import Program, evaluate
from app.cleanup.expressions.reading import blind_spot
from app.cleanup.rules.expression import Expression
from app.cleanup.verdicts import Keep, Remove, Unknown
from app.kube.resources import CONFIG_MAPS, SECRETS

NOW = datetime(2030, 1, 1, tzinfo=UTC)
KIND = kind_of(CONFIG_MAPS)
OBJECT = {
    "metadata": {
        "namespace": "ci",
        "name": "run",
        "uid": "1",
        "resourceVersion": "1",
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "labels": {"env": "dev"},
    },
    "spec": {"on": True, "off": False, "one": 1, "zero": 0, "text": "true", "list": [1], "nul": "a\0b"},
    "status": {
        "phase": "Failed",
        "end": "2021-01-01T00:00:00Z",
        "never": "0001-01-01T00:00:00Z",
        "none": None,
    },
}
RECORD = record_from(KIND, msgspec.json.encode(OBJECT))


def rule(**fields):
    basics = {"type": "expression", "namespaces": ["ci"], "kinds": ["cm"], "olderThan": 0}
    return Expression.model_validate(basics | fields)


def verdict(**fields):
    checked, store = rule(**fields), Store(KIND, 0)
    store.put(RECORD)
    findings = Findings(store, checked.keep_last)
    findings.put(RECORD, "1", evaluate(checked.program, OBJECT))
    return checked.judge(RECORD, findings.about(RECORD), NOW)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"where": "object.status.phase in ['Succeeded', 'Failed']"}, Remove),
        ({"where": "object.?status.?reason.orValue('') == ''"}, Remove),
        ({"where": "object.metadata.name.upperAscii().split('U') == ['R', 'N']"}, Remove),
        ({"where": "!has(object.status.none)"}, Remove),
        ({"where": "object.spec.off"}, Keep),
        ({"where": "object.spec.nul == 'a'"}, Keep),
        ({"where": "object.metadata.lables.env != 'prod'"}, Unknown),
        ({"where": "object.status.none != 'Running'"}, Unknown),
        ({"where": "object.spec.text"}, Unknown),
        ({"where": "dyn(object.?spec.?on)"}, Unknown),
        ({"where": "true", "ageFrom": "timestamp(object.status.end)"}, Remove),
        ({"where": "true", "ageFrom": "object.status.end"}, Unknown),
        ({"where": "true", "ageFrom": "timestamp(object.status.never)"}, Unknown),
        ({"where": "false", "ageFrom": "timestamp(object.status.missing)"}, Keep),
        ({"where": "true", "keepLast": 1, "groupBy": "object.spec.one"}, Keep),
        ({"where": "true", "keepLast": 1, "groupBy": "object.spec.list"}, Unknown),
        ({"jmespath": "metadata.lables.env != 'prod'"}, Remove),
        ({"jmespath": "metadata.labels.env"}, Remove),
        ({"jmespath": "spec.zero"}, Keep),
        ({"jmespath": "spec.list[?@ > `1`]"}, Keep),
        ({"jmespath": "starts_with(spec.missing, 'a')"}, Unknown),
        ({"jmespath": "spec.one > 'a'"}, Unknown),
    ],
)
def test_meaning(fields, expected):
    assert type(verdict(**fields)) is expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"where": "object.a == = 1"}, "column 13"),
        ({"where": "true &&\n  )"}, "line 2, column 3"),
        ({"where": "timestamp(object.t) < now"}, "time enters through ageFrom"),
        ({"where": "size(object)"}, "of type int, and must be bool"),
        ({"where": " "}, "column"),
        ({"where": "true\0 && false"}, "NUL"),
        ({"where": "true" + " " * 5000}, "4096"),
        ({"where": "(" * 100 + "true" + ")" * 100}, "limit"),
        ({"where": "true", "ageFrom": "'yesterday'"}, "must be timestamp"),
        ({"where": "true", "groupBy": "object.a"}, "without keepLast"),
        ({"where": "!has(object.metadata.managedFields)"}, "cannot see managedFields"),
        ({"jmespath": "a == = b"}, "column 6"),
        ({"jmespath": "begins_with(a, 'b')"}, "no function 'begins_with'"),
        ({"jmespath": "!(_context.pvc_is_not_mounted)"}, "no _context"),
        ({"jmespath": "(" * 2000 + "a" + ")" * 2000}, "too deeply"),
        ({"where": "true", "jmespath": "a"}, "either where or jmespath"),
        ({}, "either where or jmespath"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_cause(fields, cause):
    with pytest.raises(ValidationError) as refusal:
        rule(**fields)
    assert cause in refusal.value.errors()[0]["msg"]


def test_asking_for_what_is_hidden_of_a_secret_is_an_error_rather_than_an_absence():
    for where in (
        "!has(object.data)",
        "!object.?data.hasValue()",
        "!('data' in object)",
        "object['data'] == {}",
        "!object.?immutable.orValue(false)",
        "!has(object.metadata.annotations)",
        "!has(object.metadata.annotations.owner)",
        "object.metadata.?annotations[?'example.com/keep'].orValue('') != 'true'",
        "object.metadata.annotations['janitor/ttl'] == '1h' && object.metadata.annotations.all(k, k != 'keep')",
    ):
        assert blind_spot(Program(where), SECRETS) and not blind_spot(Program(where), CONFIG_MAPS)
    for jmespath in ("!data", "!(metadata.annotations.owner)", '!(metadata.annotations."a.b/keep")'):
        assert blind_spot(Program(jmespath=jmespath), SECRETS)
    marked = "has(object.metadata.annotations) && 'janitor/ttl' in object.metadata.annotations"
    assert not blind_spot(Program(marked), SECRETS)
    assert not blind_spot(Program("'data' in object.metadata.labels || object.metadata.labels.data"), SECRETS)


# Terms whose value is known without CEL. None stands for an error, or a value that is not boolean.
TERMS = {
    True: ["object.spec.on", "object.spec.one == 1", "has(object.spec.off)"],
    False: ["object.spec.off", "object.spec.text == ''", "has(object.spec.missing)"],
    None: [
        *(f"object.spec.{name}" for name in ("one", "zero", "text", "list", "missing", "on.deeper")),
        *("object", "object.status.none", "dyn(null)", "dyn(1.0)", "dyn(b'1')", "dyn([true])"),
        "object.metadata.lables.env != 'prod'",
        "object.spec.one / object.spec.zero != 1",
        "object.spec.list[1] != 1",
        "object.spec.text > 1",
        "int(object.spec.text) != 1",
        "object.spec.text.matches('(')",
        "object.spec.list.all(each, each.missing)",
        "timestamp(object.spec.text) != timestamp(object.status.end)",
    ],
}


def random_term(dice, depth):
    """Its text, and its value by CEL's logic, in which only a deciding operand outweighs an error."""
    shape = dice.choice(["term", "!", "&&", "||", "?"]) if depth else "term"
    if shape == "term":
        value = dice.choice([True, False, None, None])
        return dice.choice(TERMS[value]), value
    (a, x), (b, y), (c, z) = (random_term(dice, depth - 1) for _ in range(3))
    if shape == "!":
        return f"!({a})", None if x is None else not x
    if shape == "?":
        return f"({a}) ? dyn({b}) : dyn({c})", None if x is None else y if x else z
    deciding = shape == "||"
    return f"({a}) {shape} ({b})", deciding if deciding in (x, y) else None if None in (
        x,
        y,
    ) else not deciding


def test_no_expression_that_errs_or_is_not_boolean_ever_deletes():
    dice, seen = random.Random(16), set()
    for _ in range(500):
        text, value = random_term(dice, dice.randrange(4))
        assert type(verdict(where=text)) is {True: Remove, False: Keep, None: Unknown}[value], text
        # None of these is a timestamp, so as ageFrom every one of them must keep the object.
        assert type(verdict(where="true", ageFrom=f"dyn({text})")) is Unknown, text
        seen.add(value)
    assert seen == {True, False, None}
