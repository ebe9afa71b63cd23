"""Loads that once had no bound. None may take the service past 300 MiB, stall its probe or cost its Lease."""

import asyncio
import resource
import time

from app.sandbox.control_plane import Sandbox
from tests.benchmarks.limits import callers, stored
from tests.benchmarks.limits.trial import Trial
from tests.benchmarks.results import Row

ROW_TIMEOUT = 300
# What a row leaves in the cluster stays there, so those that leave much come last.
ROWS = {
    "hang-ups": callers.hang_ups,
    "streams": callers.streams,
    "headers": callers.headers,
    "stalls": callers.stalls,
    "tls": callers.tls,
    "durations": callers.durations,
    "bodies": callers.bodies,
    "tokens": callers.tokens,
    "aliases": stored.aliases,
    "watch-429": stored.throttled_watch,
    "secrets": stored.secrets,
    "previews": stored.previews,
    "retained": stored.retained,
    "plans": stored.plans,
}


async def run(names, scale):
    """Each row once, against a service process of its own with the default settings."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))
    rows = []
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        for name in [name for name in ROWS if name in names]:
            load, began = ROWS[name], time.monotonic()
            row = Row(f"{name}: {load.__doc__}" + (f" (at {scale:g} of that size)" if scale != 1 else ""))
            print(f"  {row.title}", flush=True)
            failures = 0
            try:
                async with asyncio.timeout(ROW_TIMEOUT), Trial(sandbox, row, scale) as trial:
                    await load(trial)
            except Exception as error:
                print(f"    failed: {error!r:.600}", flush=True)
                failures = 1
            row.at_most("failures to finish", failures, 0)
            row.add("seconds in all", time.monotonic() - began)
            rows.append(row)
    return rows
