"""Starts `caretaker`, and the two programs that kubectl looks for."""

import os
import signal
import sys


def main(program: str = "caretaker") -> None:
    if sys.argv[1:2] == ["serve"]:
        # A container's first process never gets a signal that has no handler. The service sets its own
        # only after its imports, so a pod stopped before then would run on until it is killed.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from app.cli.main import main as run_command

    run_command(program)


def plugin() -> None:
    main("kubectl caretaker")


def complete_plugin() -> None:
    sys.argv.insert(1, "__complete")
    plugin()


if __name__ == "__main__":
    main()
