"""Script: `watchdog.py FOLDER` waits for stdin to close, then kills its process group and removes FOLDER.

The kernel closes the pipe however the parent ends, which is what covers SIGKILL.
"""

import os
import shutil
import signal
import sys
import time


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group, folder = os.getpid(), sys.argv[1]
    # A leader cannot leave its group, so a child steps outside to finish the work.
    if os.fork():
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(50):  # a dying process may still add a file
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main()
