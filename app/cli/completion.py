"""Shell completion. `caretaker __complete WORD...` answers in the form that kubectl asks of a plugin."""

import asyncio
import contextlib
from collections.abc import Iterable
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter

from app.cli.cluster.flags import VALUED_FLAGS, ClusterFlags
from app.cli.kubectl_flags import command_first
from app.cli.options import PLUGIN
from app.cli.tables import TABLES

_FILES, _NO_FILES = ":0", ":4"  # the last line says whether the shell should offer files
_PATIENCE = 2.0


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


_SCRIPTS = {
    Shell.BASH: """\
_caretaker() {
    local IFS=$'\\n' words=() word
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do [[ $word == = ]] || words+=("$word"); done
    [[ ${COMP_WORDS[COMP_CWORD]} == = ]] && words+=("")
    COMPREPLY=($(caretaker __complete "${words[@]}" 2>/dev/null | sed '$d'))
}
complete -o default -F _caretaker caretaker""",
    Shell.ZSH: """\
#compdef caretaker
_caretaker() {
    local -a lines=("${(@f)$(caretaker __complete "${(@)words[2,CURRENT]}" 2>/dev/null)}")
    compset -P '--*='
    if [[ $lines[-1] == :0 ]]; then _files; else compadd -- "${(@)lines[1,-2]}"; fi
}
compdef _caretaker caretaker""",
    Shell.FISH: """\
function __caretaker_complete
    set -l last (commandline -ct)
    set -l lines (caretaker __complete (commandline -opc)[2..] "$last" 2>/dev/null)
    if test "$lines[-1]" = :0
        __fish_complete_path "$last"
    else
        set -l flag (string match -r -- '^--[^=]*=' "$last")
        string join -- \\n "$flag"(string match -v -- ':*' $lines)
    end
end
complete -c caretaker -f -a '(__caretaker_complete)'""",
}


def completion(shell: Annotated[Shell, Argument(metavar="bash|zsh|fish")]) -> None:
    """Print the script that completes `caretaker` in a shell.

    `kubectl caretaker` needs none: kubectl's own completion covers it.
    """
    print(_SCRIPTS[shell])


def complete(root: Any, words: list[str], program: str) -> None:
    *before, last = words or [""]
    if last.startswith("--") and "=" in last:
        flag, _, last = last.partition("=")
        before.append(flag)
    found = _candidates(root, command_first(before), last, program)
    matching = sorted({each for each in found or () if each.startswith(last) and each.isprintable()})
    print(*matching, _FILES if found is None else _NO_FILES, sep="\n")


def _candidates(root: Any, before: list[str], last: str, program: str) -> Iterable[str] | None:
    """None stands for files."""
    if before[-1:] == ["--context"]:
        return _contexts(_given(before))
    if not before or (command := root.commands.get(before[0])) is None:
        if before[-1:] == ["--kubeconfig"]:
            return None
        return [*VALUED_FLAGS, "--local", "--help", "--version"] if last.startswith("-") else root.commands
    options = [each for each in command.params if each.param_type_name == "option" and not each.hidden]
    valued = {flag: each for each in options if not each.is_flag for flag in each.opts if flag != "--dry-run"}
    if (parameter := valued.get(before[-1])) is None:
        if last.startswith("-"):
            return ["--help", *(flag for each in options for flag in each.opts)]
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        place = sum(not word.startswith("-") and ahead not in valued for ahead, word in pairwise(before))
        open_ones = [
            each for at, each in enumerate(arguments) if at == place or (at < place and each.nargs < 0)
        ]
        if not open_ones:
            return ()
        parameter = open_ones[0]
    return _values(command.name, parameter, _given(before), program)


def _values(command: str, parameter: Any, given: dict[str, str], program: str) -> Iterable[str] | None:
    if choices := getattr(parameter.type, "choices", None):
        return map(str, choices)
    if parameter.type.name in ("path", "file") or parameter.name == "kubeconfig":
        return None
    match command, parameter.name:
        case "get", "type":
            return TABLES
        case "get", "state":
            return ("queued", "running", "succeeded", "failed", "cancelled")
        case "cleanup", "type":
            from app.cleanup.rules import RULES

            return RULES
        case _, "nodes" | "node" if program == PLUGIN or given:
            return _names("nodes", given)
        case _, "namespaces" | "tenant" | "service_namespace" if program == PLUGIN or given:
            return _names("namespaces", given)
    return ()


def _given(words: list[str]) -> dict[str, str]:
    pairs = [*pairwise(words), *(word.partition("=")[::2] for word in words if "=" in word)]
    return {
        VALUED_FLAGS[flag]: value for flag, value in pairs if flag in ("--kubeconfig", "--context", "--as")
    }


def _contexts(given: dict[str, str]) -> list[str]:
    from app.kube.credentials import kubeconfig_files
    from app.kube.kubeconfig import context_names

    try:
        return context_names(kubeconfig_files(Path(given["kubeconfig"]) if "kubeconfig" in given else None))
    except (OSError, ValueError):
        return []


def _names(plural: str, given: dict[str, str]) -> list[str]:
    """A completion has no place for an error, so it then offers nothing."""
    from app.cli.cluster.session import list_names

    with contextlib.suppress(TimeoutError, BadParameter):
        flags = ClusterFlags(given.get("kubeconfig"), given.get("context"), given.get("as_user"))
        return asyncio.run(asyncio.wait_for(list_names(flags, plural), _PATIENCE))
    return []
