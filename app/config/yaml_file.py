"""A YAML file, read as people save it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from app.common.problems import StartupError
from app.common.yaml_loader import UntaggedLoader


class ConfigError(StartupError):
    pass


class _Loader(UntaggedLoader):
    """Leaves scalars as they were written. YAML 1.1 would read 010 as 8, 1:30 as 90 and a namespace `no` as false."""


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_yaml(path: Path) -> tuple[yaml.Node | None, Any]:
    """The document's nodes, which know their lines, and its data."""
    try:
        content = path.read_bytes()
        loader = _Loader(content)  # from bytes, it follows a UTF-8 or UTF-16 byte order mark
        roots = []
        while loader.check_node():
            if (root := loader.get_node()) and root.tag != "tag:yaml.org,2002:null":
                roots.append(root)
        if len(roots) > 1:
            raise ConfigError(
                f"{path}:{roots[1].start_mark.line + 1}: a second document begins; there must be one"
            )
        if not roots:
            return None, None
        if repeats := list(_repeated_keys(roots[0], set())):
            raise ConfigError("\n".join(f"{path}:{repeat}" for repeat in repeats))
        return roots[0], loader.construct_document(roots[0])
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the configuration: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}:{line}: not valid YAML: {error.problem}{_hint(error, content)}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not UTF-8 text: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise ConfigError(f"{path}: an anchor refers to itself") from None


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        return "; indent with spaces, not tabs"
    if "'`'" in problem:
        return "; remove the ``` lines around the text"
    if "alias" in str(error):
        return "; put quotes around a value that starts with *"
    for number, line in enumerate(content.splitlines(), 1):
        if "\N{NO-BREAK SPACE}".encode() in line.partition(b"#")[0]:
            return f"; line {number} has a no-break space, so type a plain one in its place"
    return ""


def _repeated_keys(node: yaml.Node, visited: set[int]) -> Iterator[str]:
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _repeated_keys(child, visited)
    elif isinstance(node, yaml.MappingNode):
        first: dict[str, int] = {}
        for key, child in node.value:
            line = key.start_mark.line + 1
            if str(key.value) in first:
                yield f"{line}: the key {key.value!r} is repeated; it is also on line {first[str(key.value)]}"
            first[str(key.value)] = line
            yield from _repeated_keys(child, visited)


def line_of(node: yaml.Node | None, location: Sequence[int | str]) -> int:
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
    return line + 1
