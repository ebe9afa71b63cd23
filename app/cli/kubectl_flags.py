"""Spellings that kubectl accepts and Python's option parsers do not."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from app.cli.cluster.flags import VALUED_FLAGS

# What Go's strconv.ParseBool takes.
_TRUE = {"1", "t", "T", "true", "True", "TRUE"}
_FALSE = {"0", "f", "F", "false", "False", "FALSE"}

_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class KubectlStyleCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, TyperOption)]
        switches = [name for option in options if option.secondary_opts for name in option.opts]
        valued = [name for option in options if not option.is_flag for name in option.opts]
        return super().parse_args(ctx, _respell(args, switches, valued))


class KubectlStyleGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, command_first(args))


def command_first(args: list[str]) -> list[str]:
    """The flags that choose the cluster may stand before the command's name, as in an alias."""
    at = 0
    while at < len(args) and (name := args[at].partition("=")[0]) in (*VALUED_FLAGS, "--url", "--local"):
        at += 1 if name == "--local" or "=" in args[at] else 2
    return [*args[at : at + 1], *args[:at], *args[at + 1 :]]


def _respell(args: Sequence[str], switches: Collection[str], valued: Collection[str]) -> list[str]:
    result: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if arg == "--":
            result += [arg, *remaining]
        elif arg == "--dry-run" and arg in valued:
            result.append("--dry-run=client")
        elif equals and name in switches:
            result.append(name if _parse_bool(name, value) else f"--no-{name[2:]}")
        elif equals and name in valued:
            result += [name, value]
        elif arg in valued and (following := next(remaining, None)) is not None:
            result += [arg, following]
        else:
            result.append(arg)
    return result


def _parse_bool(flag: str, value: str) -> bool:
    if value not in _TRUE | _FALSE:
        raise typer.BadParameter(f"{value!r} is neither true nor false", param_hint=flag)
    return value in _TRUE


def is_dry_run(value: str) -> bool:
    if value not in {"none", "client", "server"} | _TRUE | _FALSE:
        raise typer.BadParameter(f"{value!r} is not none, client or server", param_hint="--dry-run")
    return value != "none" and value not in _FALSE


def node_names(arguments: Sequence[str]) -> list[str]:
    names = [re.sub(r"^(no|nodes?)/", "", argument, flags=re.IGNORECASE) for argument in arguments]
    for argument, name in zip(arguments, names, strict=True):
        if not _NODE_NAME.fullmatch(name):
            raise typer.BadParameter(f"{argument!r} is not a node's name or node/NAME", param_hint="NODE")
    return list(dict.fromkeys(names))


def duration(text: str | None) -> int | float | str | None:
    """A bare number is seconds. The service judges any other text."""
    if text is not None and re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return text
