"""Names, globs and exclusions in a rule's `namespaces`."""

import random
import re
from fnmatch import fnmatchcase
from itertools import product

import pytest
from pydantic import ValidationError

from app.cleanup import namespaces
from app.cleanup.rules.stuck_pods import StuckPods
from app.common.models import DNS_LABEL


def rule(*patterns, **options):
    return StuckPods.model_validate({"type": "stuckPods", "namespaces": list(patterns)}, **options)


@pytest.mark.parametrize(
    ("patterns", "covered"),
    [
        (["preview-*", "!preview-101"], {"preview-1", "preview-102"}),
        (["!preview-10?", "preview-*"], {"preview-1"}),
        (["preview-101", "shop", "!preview-*"], {"shop"}),
        (["*", "!preview-*"], {"shop"}),
        (["preview-10[!1]"], {"preview-102"}),
        (["kube-system", "own", "!kube-*"], {"own"}),
    ],
)
def test_an_exclusion_wins_wherever_it_stands(patterns, covered):
    names = ["preview-1", "preview-101", "preview-102", "shop", "kube-system", "own"]
    assert {name for name in names if namespaces.covers(rule(*patterns).namespaces, name, "own")} == covered


@pytest.mark.parametrize(
    "pattern", ["!", "!!a", "a!", "ci-", "!-ci", "ci-[", "ci]", "[z-a]", "a[!-a-z0-9]b", "kube-*", "a" * 64]
)
def test_a_pattern_that_no_namespace_can_match_is_refused_unless_it_is_already_stored(pattern):
    with pytest.raises(ValidationError, match="no namespace can match"):
        rule("shop", pattern)
    assert rule("shop", pattern, context={"stored": True}).namespaces == ["shop", pattern]


def test_exclusions_alone_are_refused():
    with pytest.raises(ValidationError, match="only exclude"):
        rule("!shop")


def test_exclusions_ask_for_no_rights():
    assert rule("a", "b", "!b-*", "!c").places() == ["a", "b"]
    assert rule("a-*", "!a-1").places() == [""]


def test_exactly_the_patterns_that_match_no_name_are_refused():
    chance = random.Random(1)
    words = ("".join(each) for length in range(1, 6) for each in product("a0-", repeat=length))
    names = [word for word in words if re.fullmatch(DNS_LABEL, word)]
    for _ in range(500):
        pattern = chance.choice("a-*?[]") + "".join(chance.choices("a-*?[]!", k=chance.randint(0, 4)))
        try:
            accepted = bool(rule(pattern))
        except ValidationError:
            accepted = False
        assert accepted == any(fnmatchcase(name, pattern) for name in names), pattern
