"""Build generated projects whose source columns hold marked values, and check that lineage leads back from each.

Give the adapter (duckdb or postgres), the first seed and the number of projects. PostgreSQL needs TEST_POSTGRES_PORT.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.marked_values import judge
from support.site import Site

BUILDS_A_PROJECT = 6


def main(adapter: str = "duckdb", first: str = "0", projects: str = "10") -> None:
    os.environ["DO_NOT_TRACK"] = "1"
    totals: Counter[str] = Counter()
    for seed in range(int(first), int(first) + int(projects)):
        with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
            history = judge(site, seed, adapter, BUILDS_A_PROJECT)
        totals += history.counts
        print(*(f"seed {seed}, {miss}\n" for miss in history.misses), sep="", end="", flush=True)
    print(dict(sorted(totals.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
