"""What a large backlog in the outbox costs, beside a small one, and the memory that `publish` needs."""

import json
import tempfile
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from statistics import median

from overhead import ROUNDS, Bench

from dbt_oci_lineage.catalog.oci.sandbox import Answer

SENT = 900  # events of each backlog that the catalog accepts before it stops the flush


def events(number: int, jobs: int) -> Iterator[str]:
    for each in range(number):
        at = datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=each)
        job = {"namespace": "loader", "name": f"job{each % jobs}", "facets": {"sql": {"query": "select 1 " * 100}}}
        event = {"eventType": "COMPLETE", "eventTime": at.isoformat(), "run": {"runId": str(uuid.uuid4())}, "job": job}
        yield json.dumps(event) + "\n"


def with_backlog(scratch: Path, number: int, jobs: int) -> Bench:
    bench = Bench(scratch, 3, latency=0)
    with (path := bench.home / "events.jsonl").open("w") as file:
        file.writelines(events(number, jobs))
    bench.catalog.import_lineage = lambda *_: Answer.error(404, "NotAuthorizedOrNotFound")
    timing = bench.time(f"dbt-oci publish {path}", code=3)
    print(f"  publish of {path.stat().st_size / 2**20:.0f} MB: {timing.megabytes:.0f} MB of memory")
    return bench


def run_in_an_outage(scratch: Path, number: int) -> None:
    """Through `send-events`, since dbt's own cost would hide ours."""
    bench = with_backlog(scratch, number, jobs=number)
    bench.catalog.import_lineage = lambda *_: Answer.error(503, "Down")
    bench.time("dbt run")
    timings = [bench.time("dbt-oci send-events --oci-timeout 3", code=3) for _ in range(ROUNDS)]
    cpu, megabytes = median(t.cpu_seconds for t in timings), median(t.megabytes for t in timings)
    print(f"  3 models in an outage: {cpu:.2f} s of CPU, {megabytes:.0f} MB")


def drain(scratch: Path, number: int) -> None:
    bench = with_backlog(scratch, number, jobs=5)
    stop = bench.catalog.import_lineage
    idle = bench.time("dbt-oci outbox flush", code=3).cpu_seconds
    calls = iter(range(SENT))
    accept = super(type(bench.catalog), bench.catalog).import_lineage
    bench.catalog.import_lineage = lambda *call: (stop if next(calls, None) is None else accept)(*call)
    timing = bench.time("dbt-oci outbox flush", code=3)
    print(
        f"  draining 5 jobs: {1000 * (timing.cpu_seconds - idle) / SENT:.1f} ms of CPU an event, {idle:.2f} s to start"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for waiting in (1_000, 100_000):
            print(f"{waiting:,} events waiting")
            run_in_an_outage(Path(folder), waiting)
            drain(Path(folder), waiting)
