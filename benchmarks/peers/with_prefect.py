"""Usage: with_prefect.py WORK FILE COUNT"""

import sys
import time

import work
from prefect import flow, task

record = task(work.record)


@flow
def chain(path, count):
    for _ in range(count):
        record(path)


@task
def split(path, count):
    work.record(path)
    return list(range(count))


@task
def each(path, item):
    work.record(path)
    return item


@task
def join(path, count, values):
    assert values == list(range(count))
    work.record(path)


@flow
def for_each(path, count):
    join(path, count, each.map(path, split(path, count)))


if __name__ == "__main__":
    run = {"chain": chain, "for_each": for_each}[sys.argv[1]]
    run("warm-up", 40)  # this also starts the temporary server
    time.sleep(3)  # the server stores a flow's task runs after it has ended
    run(sys.argv[2], int(sys.argv[3]))
    time.sleep(600)
