"""The entry point of the `caretaker` command."""

import sys
from typing import Annotated

import typer

from app import __version__
from app.cli import completion
from app.cli.commands import (
    apps,
    blockers,
    cleanup,
    demo,
    drain,
    get,
    history,
    importing,
    maintain,
    nodes,
    notify,
    operations,
    restore,
    service,
    ui,
)
from app.cli.kubectl_flags import KubectlStyleCommand, KubectlStyleGroup
from app.common.clock import Clock

cli = typer.Typer(
    cls=KubectlStyleGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "obj": Clock()},
)

for command in (
    service.serve,
    demo.demo,
    drain.drain,
    maintain.maintain,
    blockers.blockers,
    cleanup.cleanup,
    restore.restore,
    apps.apps,
    nodes.cordon,
    nodes.uncordon,
    get.get,
    ui.ui,
    history.history,
    operations.status,
    operations.cancel,
    operations.pause,
    operations.resume,
    operations.release,
    service.check_config,
    notify.notify_test,
    importing.import_,
    completion.completion,
):
    cli.command(command.__name__.strip("_").replace("_", "-"), cls=KubectlStyleCommand)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"caretaker {__version__}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Takes things out of a Kubernetes cluster safely."""


def main(program: str = "caretaker") -> None:
    if sys.argv[1:2] == ["__complete"]:
        completion.complete(typer.main.get_command(cli), sys.argv[2:], program)
    else:
        cli(prog_name=program)
