"""Runs an upgrade and every feature through seeded faults, on a sandbox of its own."""

import argparse
import asyncio
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from app.sandbox.control_plane import Sandbox
from tests.chaos.report import shortfalls, summary
from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the work (default: 1)")
    parser.add_argument("--faults", type=int, default=100, help="how many must hit (default: 100)")
    options = parser.parse_args()
    if options.faults < 10:
        parser.error("--faults must be at least 10, which is one of each quick kind")

    os.environ.setdefault("GOGC", "400")  # as in the tests: the control plane then takes less CPU
    folder, began = Path(tempfile.mkdtemp(prefix="caretaker-chaos-")), time.monotonic()
    print(f"Seed {options.seed}, {options.faults} faults. A failure leaves its logs in {folder}.", flush=True)
    with (
        Sandbox(start_seconds=0.05, stop_seconds=0.05, autoscaler_seconds=2) as sandbox,
        (folder / "services.log").open("w") as log,
        redirect_stdout(log),
    ):
        ledger = asyncio.run(run(sandbox, folder, seed=options.seed, faults=options.faults, whole=True))
    print(summary(ledger, options.faults))
    failed = bool(ledger.violations or shortfalls(ledger, options.faults))
    print(f"{'Failed' if failed else 'Passed'} after {time.monotonic() - began:.0f} s.")
    if not failed:
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
