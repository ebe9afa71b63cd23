"""YAML as people save it. The configuration and the command's rules are both read here."""

from typing import Any, BinaryIO, NoReturn

import yaml

MAX_BYTES = 2 * 2**20  # twice what a ConfigMap holds
MAX_DEPTH = 30
MAX_VALUES = 100_000  # with every alias expanded; long text counts as one value for each 100 characters
_TAG = "tag:yaml.org,2002:"


class YamlError(Exception):
    """Its text starts with the file's name and, where it is known, the line."""


class Loader(yaml.SafeLoader):
    """Leaves scalars as they were written. YAML 1.1 would read 010 as 8, 1:30 as 90 and a namespace `no` as false."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._depth = 0
        self._values = 0
        self._expanded: dict[yaml.Node, tuple[int, int]] = {}  # each finished node's values and levels

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Count an alias as all that it stands for: a few nested ones can stand for billions of values."""
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        self._check_size(1, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if node not in self._expanded:
                _refuse("an anchor refers to itself", event.start_mark)
            self._values += self._expanded[node][0]
        else:
            self._values += 1 + len(getattr(event, "value", "")) // 100
            levels = 1 + max((self._expanded[child][1] for child in _children(node)), default=0)
            self._expanded[node] = self._values - before, levels
        self._check_size(self._expanded[node][1], event.start_mark)
        return node

    def _check_size(self, levels: int, mark: Any) -> None:
        if self._depth + levels > MAX_DEPTH:
            _refuse(f"this is nested more than {MAX_DEPTH} levels deep", mark)
        if self._values > MAX_VALUES:
            _refuse(f"with its aliases expanded, the file has more than {MAX_VALUES:,} values", mark)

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
    Loader.add_constructor(_TAG + _name, Loader.yaml_constructors[f"{_TAG}str"])
for _name in ("binary", "omap", "pairs", "set"):  # JSON has none of these
    del Loader.yaml_constructors[_TAG + _name]


class _Typed(yaml.SafeLoader):
    """Numbers and switches as kubectl reads them."""


for _name in ("timestamp", "value"):
    _Typed.add_constructor(_TAG + _name, _Typed.yaml_constructors[f"{_TAG}str"])


def as_manifest(node: yaml.Node) -> Any:
    """The data of a part that goes to Kubernetes as it is, where `true` and `"true"` differ."""
    return _Typed("").construct_document(node)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for _, child in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML that we do not take."""


def _refuse(problem: str, mark: Any) -> NoReturn:
    raise _Refused(problem=problem, problem_mark=mark)


def read_yaml(file: BinaryIO, source: object) -> tuple[yaml.Node | None, Any]:
    """The document's nodes, which know their lines, and its data."""
    if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise YamlError(f"{source}: the file is larger than {MAX_BYTES // 2**20} MiB")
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
    except (ValueError, OverflowError) as error:  # the library's own, for an escape beyond Unicode
        raise YamlError(f"{source}:{loader.line + 1}: not valid YAML: {error}") from None


def _hint(error: yaml.MarkedYAMLError, content: bytes) -> str:
    problem = error.problem or ""
    if "'\\t'" in problem:
        return "; indent with spaces, not tabs"
    if "'`'" in problem:
        return "; remove the ``` lines around the text"
    if "alias" in str(error):
        return "; put quotes around a value that starts with *"
    for number, line in enumerate(content.splitlines(), 1):
        if line.lstrip().startswith((b"//", b"/*")):
            return f"; line {number} looks like a comment, so start it with #"
        if "\N{NO-BREAK SPACE}".encode() in line.partition(b"#")[0]:
            return f"; line {number} has a no-break space, so type a plain one in its place"
    return ""
