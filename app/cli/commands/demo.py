"""`caretaker demo`"""

from typing import Annotated

from typer import Option

from app.cli.options import OutputFormat, reporting
from app.cli.output import Format


def demo(
    exit_after_tour: Annotated[
        bool, Option("--exit", help="Stop after the tour, with status 0 only if it worked.")
    ] = False,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="By default 127.0.0.1:8080, or a free port.")
    ] = None,
    format: OutputFormat = Format.TEXT,
) -> None:
    """Tour a local control plane, then keep serving the console."""
    from app.cli.tour.runner import run_demo  # late: it brings in the whole service

    with reporting(format) as output:
        run_demo(output, listen, keep_serving=not exit_after_tour)
