"""python -m drill [--kills N] [--seed N] [--soak]"""

import argparse
import shutil
import tempfile
from pathlib import Path

from drill.kills import Drill
from drill.soak import soak

parser = argparse.ArgumentParser()
parser.add_argument("--kills", type=int, default=8, help="how often to kill the host")
parser.add_argument("--seed", type=int, default=1, help="repeats the actions, but not their timing")
parser.add_argument(
    "--soak", action="store_true", help="instead, 100,000 runs and 1,000 upgrades with no kill"
)
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="drill-"))
print(f"working in {folder}, which is kept if a promise is broken", flush=True)
if options.soak:
    soak(folder, runs=100_000, upgrades=1000)
else:
    drill = Drill(folder, options.seed)
    drill.run(options.kills)
    print(", ".join(f"{count:,} {what}" for what, count in drill.counts.items()))
shutil.rmtree(folder)
print("every promise held")
