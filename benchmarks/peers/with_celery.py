"""Usage: with_celery.py WORK FILE COUNT. It starts a Redis of its own, on a socket in this folder."""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import work
from celery import Celery

SOCKET = os.path.abspath("redis.sock")
app = Celery(broker=f"redis+socket://{SOCKET}")
record = app.task(name="record")(work.record)


def consume():
    options = ["--concurrency", "4", "--loglevel", "error", "--without-mingle", "--without-gossip"]
    subprocess.Popen([sys.executable, "-m", "celery", "--quiet", "-A", "with_celery", "worker", *options])


def main(kind, path, count):
    subprocess.Popen(["redis-server", "--port", "0", "--unixsocket", SOCKET, "--appendonly", "yes"])
    while not os.path.exists(SOCKET):
        time.sleep(0.01)
    if kind == "rate":
        for _ in range(count):
            record.delay(path)
    consume()
    if kind != "rate":
        record.delay("warm")
        while not os.path.exists("warm"):
            time.sleep(0.05)
        first = int(time.time() + 2 + count * 0.003)
        for due in range(first, first + count) if kind == "tick" else [first] * count:
            record.apply_async([path, due], eta=datetime.fromtimestamp(due, UTC))
    time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
