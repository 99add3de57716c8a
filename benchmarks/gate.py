"""The gate's verdicts on generated edits, against what production's next build really does.

Give the adapter (duckdb, postgres or oracle), the first seed and the number of edits.
PostgreSQL needs TEST_POSTGRES_PORT. Oracle is always the stand-in, with tables and views only.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.edits import judge
from support.site import Site

EDITS_A_PROJECT = 150


def main(adapter: str = "duckdb", first: str = "0", edits: str = "450") -> None:
    os.environ["DO_NOT_TRACK"] = "1"
    seeds = range(int(first), int(first) + int(edits))
    totals: Counter[tuple[bool, str]] = Counter()
    for start in range(0, len(seeds), EDITS_A_PROJECT):
        builds = 1 + start // EDITS_A_PROJECT % 2  # a second build gives the baseline the SQL of an incremental run
        with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site:
            for outcome in judge(
                site, seeds[start:][:EDITS_A_PROJECT], adapter, os.getenv("TEST_POSTGRES_PORT"), builds
            ):
                totals[bool(outcome.broke), outcome.verdict] += 1
                if not outcome.is_right:
                    print(f"{outcome.case}\n  the gate {outcome.verdict}: {outcome.said}\n  dbt: {outcome.broke}")
    for is_break, name in ((True, "Breaks"), (False, "Safe edits")):
        print(
            f"{name}: " + ", ".join(f"{totals[is_break, each]} {each}" for each in ("fails", "not compared", "passes"))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
