import random

import pytest

from app.kube.selectors import parse_selector
from app.sandbox import manifests
from app.sandbox.client import ApiError

LABELS = {
    "bare": {},
    "blank": {"app": ""},
    "db": {"app": "db", "n": "10", "example.com/team": "in"},
    "web": {"app": "web", "n": "2"},
}
MEANINGS = {
    "": "bare blank db web",
    "app": "blank db web",
    "!app": "bare",
    "app=": "blank",
    "app == web": "web",
    "app!=web": "bare blank db",
    "app in (web, db)": "db web",
    "app in (web,)": "blank web",
    "app in ()": "blank",
    "app notin (web)": "bare blank db",
    "n>2": "db",
    "n<10": "web",
    "app>1": "",
    "app,n!=2": "blank db",
    "example.com/team=in": "db",
}
INVALID = [
    "=web",
    "app=web,",
    ",",
    "app in web",
    "app in (web",
    "!app=web",
    "a b",
    "app=a b",
    "n>x",
    "n>-1",
    "a/b/c",
    "app=-x",
    "a" * 64,
    "app=wéb",
    "\u00a0",
    "app in (\u00a0web)",
]


def ours(text):
    try:
        selector = parse_selector(text)
    except ValueError:
        return None
    return [name for name, labels in LABELS.items() if selector.matches(labels)]


@pytest.mark.parametrize(("text", "chosen"), MEANINGS.items())
def test_selectors_choose_by_labels(text, chosen):
    assert ours(text) == chosen.split()


@pytest.mark.parametrize("text", INVALID)
def test_malformed_selectors_are_refused(text):
    assert ours(text) is None


async def test_selectors_agree_with_the_api_server(cluster):
    await cluster.create_all(manifests.config_map(name, labels=labels) for name, labels in LABELS.items())
    chance = random.Random(1)
    pieces = [
        "app",
        "n",
        "web",
        "2",
        "=",
        "!=",
        "==",
        "!",
        ",",
        " ",
        " in ",
        " notin ",
        "(",
        ")",
        "(web)",
        ">",
    ]
    generated = [
        chance.choice(["app", "n", "!"]) + "".join(chance.choices(pieces, k=chance.randint(1, 4)))
        for _ in range(400)
    ]
    differences = {}
    for text in dict.fromkeys([*MEANINGS, *INVALID, *generated]):
        try:
            theirs = [each["metadata"]["name"] for each in await cluster.list("ConfigMap", labels=text)]
        except ApiError as error:
            assert error.status == 400
            theirs = None
        if ours(text) != theirs:
            differences[text] = (ours(text), theirs)
    assert not differences
