"""Usage: with_dbos.py chain FILE COUNT"""

import sys
import time

import work
from dbos import DBOS

DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.sqlite"})
record = DBOS.step()(work.record)


@DBOS.workflow()
def chain(path, count):
    for _ in range(count):
        record(path)


if __name__ == "__main__":
    DBOS.launch()
    chain("warm-up", int(sys.argv[3]))
    time.sleep(1)
    chain(sys.argv[2], int(sys.argv[3]))
    time.sleep(600)
