"""What dbt-oci costs, beside dbt-ol.

Name measures, or none for all: added, changes, sync, gate, questions, live, ls, scale.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

import wide_project

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY, IDENTITY, Answer, Sandbox

ROUNDS = int(os.getenv("ROUNDS", "3"))  # after the first, whose caches are cold


class SlowCatalog(Sandbox):
    latency = 0.0

    def import_lineage(self, event: dict[str, object], retry_token: str) -> Answer:
        time.sleep(self.latency)
        return super().import_lineage(event, retry_token)


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float
    stdout: str

    @property
    def span(self) -> float:
        """From dbt's first log line to its last."""
        lines = [json.loads(line) for line in self.stdout.splitlines() if line.startswith('{"data"')]
        first, last = (datetime.fromisoformat(line["info"]["ts"].rstrip("Z")) for line in (lines[0], lines[-1]))
        return (last - first).total_seconds()

    @property
    def outside(self) -> float:
        return self.seconds - self.span


class Bench:
    def __init__(self, scratch: Path, models: int, latency: float = 0.1, *, is_built: bool = False) -> None:
        self.home = Path(tempfile.mkdtemp(dir=scratch))
        self.catalog = SlowCatalog()
        self.catalog.latency = latency
        wide_project.write(self.home / "project", models, is_built=is_built)
        (self.home / ".oci").mkdir()
        (self.home / ".oci/key").write_text(self.catalog.pem)
        profile = IDENTITY | {"key_file": f"{self.home}/.oci/key", "region": "us-ashburn-1"}
        (self.home / ".oci/config").write_text("[DEFAULT]\n" + "".join(f"{k}={v}\n" for k, v in profile.items()))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("DBT", "OCI", "OPENL"))}
        self.env |= {"HOME": str(self.home), "DO_NOT_TRACK": "1", "DBT_LOG_FORMAT": "json", "DBT_OCI_STRICT": "true"}
        self.env |= {"DBT_OCI_CATALOG_ID": CATALOG_ID, "DBT_OCI_DATA_ASSET_KEY": DATA_ASSET_KEY}
        self.env |= {"DBT_OCI_ENDPOINT": self.catalog.url, "DBT_OCI_STATE_DIR": str(self.home / "state")}

    def time(self, command: str, code: int = 0) -> Timing:
        peer = {"PYTHONPATH": str(Path(__file__).parent), "OPENLINEAGE__TRANSPORT__TYPE": "one_at_a_time.OneAtATime"}
        env = self.env | peer if command.startswith("dbt-ol") else self.env
        output = self.home / "output"
        with output.open("w") as file:
            began = time.monotonic()
            process = subprocess.Popen(command.split(), cwd=self.home / "project", env=env, stdout=file, stderr=file)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - began
        if os.waitstatus_to_exitcode(status) != code:
            sys.exit(f"`{command}` failed: {output.read_text()[-2000:]}")
        return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read_text())

    def compare(self, commands: Sequence[str]) -> dict[str, list[float]]:
        """Seconds added to plain dbt in each round. Caches are cold in the first."""
        self.time("dbt parse")
        rounds = [{command: self.time(command) for command in ("dbt run", *commands)} for _ in range(ROUNDS + 1)]
        plain = median(each["dbt run"].outside for each in rounds)
        added = {command: [each[command].outside - plain for each in rounds] for command in commands}
        for command, (cold, *warm) in added.items():
            span, plain_span = (median(each[name].span for each in rounds) for name in (command, "dbt run"))
            print(f"  {command}: adds {median(warm):.2f} s ({cold:.2f} s cold); span x{span / plain_span:.2f}")
        return added


def added(scratch: Path) -> None:
    """Under `changes`, each run finds that the one before it has sent everything."""
    print("500 models, 0.1 s a call")
    Bench(scratch, 500, is_built=True).compare(["dbt-ol run", "dbt-oci run", "dbt-oci run --oci-send changes"])


def changes(scratch: Path) -> None:
    """The first round sends everything, and the others nothing."""
    print("2000 models, send: changes")
    Bench(scratch, 2000, is_built=True).compare(["dbt-oci run --oci-send changes"])


def sync(scratch: Path) -> None:
    bench = Bench(scratch, 500, is_built=True)
    bench.time("dbt compile")
    first = bench.time("dbt-oci sync").seconds
    rounds = [[bench.time(command).seconds for command in ("dbt compile", "dbt-oci sync")] for _ in range(ROUNDS)]
    plain, ours = map(median, zip(*rounds, strict=True))
    print(f"sync of 500 unchanged models: {ours:.1f} s, x{ours / plain:.2f} of dbt compile ({first:.1f} s at first)")


def gate(scratch: Path) -> None:
    """A pull request that edits one early model."""
    bench = Bench(scratch, 500, is_built=True)
    bench.time("dbt-oci sync --oci-dry-run --target-path prod")
    model = min((bench.home / "project/models").glob("*.sql"), key=lambda path: (len(path.name), path.name))
    model.write_text(f"select *, 1 as added from ({model.read_text()}) edited")
    bench.time("dbt compile")
    commands = ("dbt compile", "dbt-oci impact --compile --baseline prod/openlineage.jsonl")
    plain, ours = map(median, zip(*([bench.time(c).seconds for c in commands] for _ in range(ROUNDS)), strict=True))
    print(f"impact --compile of 500 models: {ours:.1f} s, x{ours / plain:.2f} of dbt compile")


def questions(scratch: Path) -> None:
    """1,700 models and their 340 sources, after an early model has failed."""
    bench = Bench(scratch, 1700, latency=0, is_built=True)
    bench.time("dbt-oci run --oci-dry-run")
    (bench.home / "project/models/model_0.sql").write_text("{{ config(materialized='view') }} select nonsense")
    bench.time("dbt-oci run --oci-dry-run --select model_0", code=1)
    for command, code in (("health", 1), ("impact +model_1699.measure_0", 0), ("graph --format csv", 0), ("graph", 0)):
        seconds = median(bench.time(f"dbt-oci {command}", code).seconds for _ in range(ROUNDS))
        print(f"{command}, 2,040 tables: {seconds:.2f} s")


def live(scratch: Path) -> None:
    for models in (200, 1000):
        print(f"{models} models, live")
        Bench(scratch, models, is_built=True).compare(["dbt-oci run --oci-live"])


def ls(scratch: Path) -> None:
    """With a dbt that does nothing, since the real one's noise would hide the difference."""
    bench, nothing = Bench(scratch, 2), shutil.which("true")
    commands = (f"dbt-oci ls --oci-dbt {nothing}", f"{nothing} ls")
    (bench.home / "project/dbt_oci.yml").write_text("strict: true")
    ours, plain = (median(bench.time(command).seconds for _ in range(30)) for command in commands)
    print(f"ls: adds {1000 * (ours - plain):.0f} ms")


def scale(scratch: Path) -> None:
    """The artifacts are those of `dbt compile`, relabelled as a run."""
    for models in (500, 5000):
        bench = Bench(scratch, models, latency=0)
        bench.time("dbt compile")
        results = bench.home / "project/target/run_results.json"
        results.write_text(results.read_text().replace('"which": "compile"', '"which": "run"'))
        timing = bench.time("dbt-oci send-events")
        print(f"send-events, {models} models, cold: {timing.seconds:.1f} s, {timing.megabytes:.0f} MB")


if __name__ == "__main__":
    # `scale` goes first: a child's peak memory starts at this process's, which the others raise.
    measures: dict[str, Callable[[Path], None]] = {
        measure.__name__: measure for measure in (scale, added, changes, sync, gate, questions, live, ls)
    }
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or measures:
            measures[name](Path(folder))
