"""Usage: with_huey.py WORK FILE COUNT

Huey's own scheduler polls once a second, so tasks are enqueued directly when due, which is its best case.
"""

import os
import subprocess
import sys
import time

import work
from huey import SqliteHuey

huey = SqliteHuey(filename="huey.db", results=False, fsync=not os.environ.get("NO_FSYNC"))
record = huey.task()(work.record)


def consume():
    polling = ["--delay", "0.001", "--max-delay", "0.01", "--no-periodic", "--quiet"]
    subprocess.Popen(
        [
            sys.executable,
            "-m",
            "huey.bin.huey_consumer",
            "with_huey.huey",
            "-w",
            "4",
            "-k",
            "process",
            *polling,
        ]
    )


def main(kind, path, count):
    if kind == "rate":
        for _ in range(count):
            record(path)
    consume()
    time.sleep(2)
    for runs in {"tick": [1] * count, "burst": [count]}.get(kind, []):
        due = int(time.time()) + 1
        time.sleep(due - time.time())
        for _ in range(runs):
            record(path, due)
    time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
