"""`annotate` on 500 documented tables, against calls x latency / concurrency."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import wide_project
from overhead import Bench

from dbt_oci_lineage.catalog.oci.sandbox import Answer, SandboxHarvest
from dbt_oci_lineage.events.facets import Json

MODELS, LATENCY, CONCURRENCY = 500, 0.1, 16


class SlowHarvest(SandboxHarvest):
    calls = 0

    def answer(self, method: str, path: str, query: Mapping[str, str], body: Json, etag: str | None) -> Answer | None:
        time.sleep(LATENCY)
        with self._lock:
            self.calls += 1
        return super().answer(method, path, query, body, etag)


def documented(name: str) -> Json:
    columns = [{"name": "measure_0", "description": "The first.", "config": {"tags": ["pii"]}}]
    return {"name": name, "description": f"About {name}.", "config": {"tags": ["core"]}, "columns": columns}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        bench, names = Bench(Path(folder), MODELS, latency=0, is_built=True), [f"model_{n}" for n in range(MODELS)]
        (bench.home / "project/models/docs.yml").write_text(json.dumps({"models": list(map(documented, names))}))
        bench.time("dbt-oci run")
        bench.catalog.harvest = harvest = SlowHarvest({("main", name): ["id", *wide_project.COLUMNS] for name in names})
        for label in ("The first run", "With nothing changed"):
            harvest.calls = 0
            timing = bench.time("dbt-oci annotate")
            ratio = timing.seconds / (harvest.calls * LATENCY / CONCURRENCY)
            print(f"{label}: {harvest.calls:,} calls, {timing.seconds:.1f} s, x{ratio:.2f}")
