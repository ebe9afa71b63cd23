"""YAML as people save it. The configuration and the command's rules are both read here."""

from typing import Any, NoReturn

import yaml

_TAG = "tag:yaml.org,2002:"


class YamlError(Exception):
    """Its text starts with the file's name and, where it is known, the line."""


class Loader(yaml.SafeLoader):
    """Leaves scalars as they were written. YAML 1.1 would read 010 as 8, 1:30 as 90 and a namespace `no` as false."""

    def parse_node(self, block: bool = False, indentless_sequence: bool = False) -> Any:
        # YAML takes the ! of a selector for a tag, and would read `! keep` as its opposite, `keep`.
        token = self.peek_token()
        if isinstance(token, yaml.TagToken) and token.value[0] != "!!":
            _refuse("put quotes around a value that starts with !", token.start_mark)
        return super().parse_node(block, indentless_sequence)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                _refuse("a key must be plain text, not a list or a mapping", node.start_mark)
            if key.value in lines:  # YAML would silently take the last
                _refuse(
                    f"the key {key.value!r:.80} is repeated; it is also on line {lines[key.value]}",
                    key.start_mark,
                )
            lines[key.value] = key.start_mark.line + 1
        return node


for _name in ("bool", "int", "float", "timestamp", "value"):
    Loader.add_constructor(_TAG + _name, lambda loader, node: loader.construct_scalar(node))


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML that we do not take."""


def _refuse(problem: str, mark: Any) -> NoReturn:
    raise _Refused(problem=problem, problem_mark=mark)


def parse_yaml(content: bytes, source: object) -> tuple[yaml.Node | None, Any]:
    """The document's nodes, which know their lines, and its data."""
    try:
        loader = Loader(content)  # from bytes, it follows a UTF-8 or UTF-16 byte order mark
        document = None
        while loader.check_node():
            if (root := loader.get_node()) and root.tag != f"{_TAG}null":
                if document:
                    _refuse("a second document begins; there must be one", root.start_mark)
                document = root
        return document, document and loader.construct_document(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        why = f"not valid YAML: {error.problem}{_hint(error, content)}"
        raise YamlError(f"{source}:{line}: {error.problem if isinstance(error, _Refused) else why}") from None
    except yaml.YAMLError as error:
        raise YamlError(f"{source}: not UTF-8 text: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise YamlError(f"{source}: an anchor refers to itself") from None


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
