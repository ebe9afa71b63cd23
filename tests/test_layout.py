"""Rules of the repository that neither ruff nor import-linter can hold."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OUR_PACKAGES = {"app", "tests", "caretaker_client"}  # a test generates the last from our OpenAPI document
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def imported_packages(folder):
    """The formatter puts each import at the start of a line, so no file has to be parsed."""
    for file in (ROOT / folder).rglob("*.py"):
        for found in re.finditer(
            r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$)",
            file.read_text(),
            re.M,
        ):
            yield found[1] or found[2]


def declared(*extras):
    lines = PROJECT["dependencies"] + [line for e in extras for line in PROJECT["optional-dependencies"][e]]
    return {canonicalize_name(Requirement(line).name) for line in lines}


def test_every_imported_package_is_declared():
    providers = packages_distributions()
    every_extra = set(PROJECT["optional-dependencies"])
    for folder, extras in [("app", every_extra - {"dev"}), ("tests", every_extra)]:
        known = declared(*extras)
        foreign = set(imported_packages(folder)) - sys.stdlib_module_names - OUR_PACKAGES
        undeclared = {
            name for name in foreign if not known & set(map(canonicalize_name, providers.get(name, [])))
        }
        assert not undeclared, f"imported in {folder}"


def links_of(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_docs_leads_somewhere():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    listed = {file for file, _ in links_of(ROOT / "docs/README.md")}
    assert set((ROOT / "docs").glob("*/*.md")) <= listed
