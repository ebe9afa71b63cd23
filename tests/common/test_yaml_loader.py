"""What the configuration and the command's rule files both refuse, and how a rule's values are read."""

import pytest

from app.cli.commands.cleanup_rule import rule_from_file, rule_from_flags
from app.cli.errors import CommandError
from app.common.yaml_loader import MAX_BYTES
from app.config import ConfigError, load_config


def nested_aliases(levels, copies, first="[a]", each="[{}]"):
    lines = [f"x-{n}: &a{n} " + each.format(", ".join([f"*a{n - 1}"] * copies)) for n in range(1, levels + 1)]
    return "\n".join([f"x-0: &a0 {first}", *lines, ""])


REFUSED = {
    "bomb as a key": (nested_aliases(9, 9) + "*a9 : b", ":6: .*more than 100,000 values"),
    "bomb as a value": (nested_aliases(9, 9) + "reapers: *a9", ":6: .*more than 100,000 values"),
    "bomb of merges": (nested_aliases(20, 2, "{a: b}", "{{<<: [{}]}}"), "more than 100,000 values|30 levels"),
    "bomb of long text": (nested_aliases(3, 10, "a" * 50_000), ":4: .*more than 100,000 values"),
    "small alias as a key": (nested_aliases(1, 2) + "*a1 : b", "a key must be plain text"),
    "chain of aliases": (nested_aliases(40, 1), ":29: .*more than 30 levels"),
    "deep lists": ("a: " + "[" * 5000 + "]" * 5000, ":1: .*more than 30 levels"),
    "deep blocks": ("- " * 5000 + "a", ":1: .*more than 30 levels"),
    "circle": ("x-a: &a [*a]", ":1: an anchor refers to itself"),
    "circle of merges": ("x-a: &a {<<: *a}", ":1: an anchor refers to itself"),
    "list tagged as a number": ("a: !!int [1]", "expected a scalar"),
    "set": ("a: !!set {b}", "2002:set"),
    "escape beyond Unicode": ('\na: "\\UFFFFFFFF"', ":2: not valid YAML"),
    "comment in JSON": ('// exported\n{"a": "b", "c": "d"}', "line 1 looks like a comment"),
    "huge file": ("#" * (MAX_BYTES + 1), "larger than 2 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize(("read", "error"), [(load_config, ConfigError), (rule_from_file, CommandError)])
def test_yaml_without_a_bound_is_refused_with_its_line(tmp_path, case, read, error):
    content, says = REFUSED[case]
    (file := tmp_path / "file.yaml").write_text(content)
    with pytest.raises(error, match=says):
        read(file)


def test_an_anchor_may_be_shared_by_hundreds_of_reapers(tmp_path):
    rule = f"{{type: stuckPods, namespaces: [{', '.join(f'team-{n}' for n in range(100))}]}}"
    reapers = "".join(f"- {{name: r{n}, rule: *rule}}\n" for n in range(200))
    (file := tmp_path / "config.yaml").write_text(f"x-rule: &rule {rule}\nreapers:\n{reapers}")
    assert [len(reaper.rule.namespaces) for reaper in load_config(file).reapers] == [100] * 200


def test_a_rules_values_are_sent_as_they_were_written(tmp_path):
    fields = {"instanceIds": "[no, 007, 12]", "podGrace": "010", "matchFor": "1:30", "maxDeletions": "5"}
    sent = {"instanceIds": ["no", "007", "12"], "podGrace": "010", "matchFor": "1:30", "maxDeletions": 5}
    (file := tmp_path / "rule.yaml").write_text(
        "type: staleInstance\n" + "".join(f"{name}: {value}\n" for name, value in fields.items()) + "---\n"
    )
    flags = [f"{name}={value}" for name, value in fields.items()]

    assert rule_from_file(file) == {"type": "staleInstance", **sent}
    assert rule_from_flags({"type": "staleInstance"}, flags) == {"type": "staleInstance", **sent}
