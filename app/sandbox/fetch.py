"""Script: `fetch.py PREFIX PACKAGE...` installs from conda-forge. Progress on stderr, failure on stdout."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def fetch(prefix: Path, packages: list[str]) -> None:
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Installing {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)


def main() -> None:
    status = 0
    try:
        asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
    except (Exception, KeyboardInterrupt) as error:
        print(str(error) or type(error).__name__, flush=True)
        status = 1
    # The library's native threads may still be running, and must not race the interpreter's shutdown.
    os._exit(status)


if __name__ == "__main__":
    main()
