"""What shared state costs a new machine, with ten projects of 500 models and a year of hourly runs.

One real run gives the events, and the other projects are copies of it. Objects that no command reads are empty.
"""

import gzip
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
from msgspec.structs import replace
from overhead import ROUNDS, Bench

from dbt_oci_lineage.state.shared import objects
from dbt_oci_lineage.state.shared.log import WINDOW, History
from dbt_oci_lineage.state.shared.replay import ReplayedOutbox
from dbt_oci_lineage.state.shared.shapes import digest_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.bucket import ADDRESS, Bucket
from support.servers import serving

PROJECTS, MODELS, LATENCY = 10, 500, 0.05
HOURS, IMPACT = 30 * 24, "dbt-oci impact model.wide.model_100"
OBJECTS_IN_A_YEAR = PROJECTS * 24 * 365 * 9 // 8  # a record for each run, and a summary for every eight


def fill(bucket: Bucket, real_run: bytes) -> None:
    """The newest objects are a summary of all the projects, and then seven runs, the most that follow one."""

    def add(number: int, kind: str, content: bytes) -> None:
        at = time.time() - (OBJECTS_IN_A_YEAR + 8 - number) * 320
        bucket.objects[f"dbt/log/{objects.ObjectName.new(number, at, kind).text}"] = content

    text = gzip.decompress(real_run)
    copies = [text.replace(b"wide", f"wide{number or ''}".encode()) for number in range(PROJECTS)]
    # Each copy needs run ids of its own.
    copies = [re.sub(rb"(?<=-7)\w{3}(?=-[89ab]\w{3}-)", b"%03d" % number, copy) for number, copy in enumerate(copies)]
    runs = [msgspec.json.decode(copy, type=objects.Record) for copy in copies]
    bucket.objects.clear()
    for number in range(1, OBJECTS_IN_A_YEAR):
        add(number, objects.SUMMARY if number % 9 == 0 else objects.RECORD, b"")
    summary = ReplayedOutbox(History(objects.Summary(objects.FORMAT), runs)).summary()
    covers = [name.removeprefix("dbt/log/") for name in sorted(bucket.objects)[:WINDOW]]
    add(OBJECTS_IN_A_YEAR, objects.SUMMARY, objects.encode(replace(summary, covers=covers)))
    for number, run in enumerate(runs[:7], OBJECTS_IN_A_YEAR + 1):
        add(number, objects.RECORD, objects.encode(run))


def fill_a_month(bucket: Bucket, runs: list[bytes]) -> None:
    """Hourly runs of one project for 30 days, which go through these real records in turn, and then back."""
    records = [msgspec.json.decode(gzip.decompress(run), type=objects.Record) for run in runs]
    states = [ReplayedOutbox(History(objects.Summary(objects.FORMAT), [each])).summary() for each in records]
    digests, order = list(map(digest_of, records)), [*range(len(runs)), 0]
    names: list[str] = []
    bucket.objects.clear()
    for hour in range(HOURS + 20):
        at, turn = time.time() - (HOURS + 19.5 - hour) * 3600, order[hour * len(order) // (HOURS + 20)]
        names.append(objects.ObjectName.new(len(names) + 1, at, objects.RECORD, digests[turn]).text)
        bucket.objects[f"dbt/log/{names[-1]}"] = runs[turn]
        if hour % 8 == 7:
            summary = objects.encode(replace(states[turn], covers=names[-WINDOW:]))
            names.append(objects.ObjectName.new(len(names) + 1, at, objects.SUMMARY).text)
            bucket.objects[f"dbt/log/{names[-1]}"] = summary


def unchanged_run(bench: Bench, bucket: Bucket) -> bytes:
    """Return the record of a run that had no change to send."""
    bench.time("dbt-oci run")
    bench.time("dbt-oci run")
    return bucket.objects[min(name for name in bucket.objects if ".record." in name)]


def show(bench: Bench, bucket: Bucket, *commands: str) -> None:
    print(f"{len(bucket.objects):,} objects, the largest of {max(map(len, bucket.objects.values())) / 2**20:.1f} MB")
    for command in commands:
        timings = [on_a_new_machine(bench, bucket, command) for _ in range(ROUNDS)]
        seconds, megabytes, requests = zip(*timings, strict=True)
        print(f"  {command}: {median(seconds):.1f} s, {max(megabytes):.0f} MB, at most {max(requests)} requests")


def on_a_new_machine(bench: Bench, bucket: Bucket, command: str) -> tuple[float, float, int]:
    shutil.rmtree(bench.home / "state", ignore_errors=True)
    bucket.requests.clear()
    timing = bench.time(command)
    return timing.seconds, timing.megabytes, len(bucket.requests)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving(bucket := Bucket()) as url:
        bench = Bench(Path(folder), MODELS, latency=0, is_built=True)
        bench.env |= {"DBT_OCI_SHARED_STATE": ADDRESS, "DBT_OCI_SHARED_STATE_ENDPOINT": url, "DBT_OCI_SEND": "changes"}
        runs = [unchanged_run(bench, bucket)]
        for number in (100, 300):
            model = bench.home / f"project/models/model_{number}.sql"
            model.write_text(f"select * from ({model.read_text()}) edited where id > 0")
            runs.append(unchanged_run(bench, bucket))
        bucket.script = lambda _: time.sleep(LATENCY)
        fill(bucket, runs[0])
        show(bench, bucket, IMPACT, "dbt-oci status", "dbt-oci run")
        fill_a_month(bucket, runs)
        show(bench, bucket, IMPACT, "dbt-oci changes --since 30d")
