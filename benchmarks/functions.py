"""Call every function and operator of each warehouse on columns, and count the calls whose arguments are all origins.

PostgreSQL needs TEST_POSTGRES_PORT. With --list, the other calls are printed.
"""

import logging
import os
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.functions import QUERIES, verdict


def main() -> None:
    logging.disable()
    for adapter, queries in QUERIES.items():
        if adapter != "postgres" or os.getenv("TEST_POSTGRES_PORT"):
            verdicts = {sql: verdict(adapter, sql) for sql in queries()}
            print(adapter, len(verdicts), "calls:", dict(Counter(verdicts.values())))
            if "--list" in sys.argv:
                print(*(f"  {each}: {sql}\n" for sql, each in verdicts.items() if each != "traced"), sep="")


if __name__ == "__main__":
    main()
