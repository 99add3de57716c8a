"""Analyses SQL in worker processes, unless the cache has the result."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import LifoQueue

import msgspec

import dbt_oci_lineage
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.sql.analysis import Analysis, AnalysisRequest
from dbt_oci_lineage.util.errors import reason

MAX_SQL_CHARACTERS = 5_000_000
MAX_SECONDS = 20.0
_SQL_WORTH_A_WORKER = 200_000  # starting one takes as long as analysing about half of this
_PACKAGE_PARENT = Path(dbt_oci_lineage.__file__).parents[1]


class _Worker:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._process: subprocess.Popen[bytes] | None = None

    def _started(self) -> "subprocess.Popen[bytes]":
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-m", "dbt_oci_lineage.lineage.sql.worker", str(self._seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=_PACKAGE_PARENT,  # `-m` imports from here, so it must not be the user's folder
            start_new_session=True,  # Ctrl-C is for dbt; what it finished is still to be analysed
        )
        return self._process

    def analyse(self, request: bytes) -> bytes | str:
        """Return the analysis, or why there is none."""
        started_at = time.monotonic()
        try:
            process = self._started()
        except OSError as error:
            return f"No process could be started to analyse it: {reason(error)}."
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError):  # it has died, and its exit code says how
            process.stdin.write(request + b"\n")
            process.stdin.flush()
            if (result := process.stdout.readline()).endswith(b"\n"):
                return result
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        self.stop()
        # The timer prints the stack before it exits, and that can crash while the stack is changing.
        if process.returncode in (1, -signal.SIGSEGV) and time.monotonic() - started_at >= self._seconds:
            return f"Analysing its SQL timed out after {self._seconds:g} s."
        how = f"signal {-process.returncode}" if process.returncode < 0 else f"exit code {process.returncode}"
        hint = " Very deep nesting can cause that." if process.returncode == -signal.SIGSEGV else ""
        return f"The process that was analysing it ended with {how}.{hint}"

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(OSError):
                self._process.communicate()
        self._process = None


class AnalysisPool:
    def __init__(self, cache: Cache, seconds: float = MAX_SECONDS) -> None:
        self._cache = cache
        self._workers = [_Worker(seconds) for _ in range(min(os.cpu_count() or 1, 8))]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._failed: dict[tuple[str, ...], Analysis] = {}  # by SQL. Not cached, since the next run may do better.
        self._sql_so_far = 0

    def analyse(self, requests: Sequence[AnalysisRequest]) -> list[Analysis]:
        known = [self._failed.get(request.texts) or self._cache.get(request, Analysis) for request in requests]
        uncached = [request for request, result in zip(requests, known, strict=True) if result is None]
        self._sql_so_far += sum(request.size for request in uncached)
        workers = min(len(self._workers), len(uncached), 1 + self._sql_so_far // _SQL_WORTH_A_WORKER)
        with ThreadPoolExecutor(max(workers, 1)) as threads:
            results = list((threads.map if workers > 1 else map)(self._analyse, uncached))
        fresh = {}
        for request, result in zip(uncached, results, strict=True):
            if isinstance(result, str):
                self._failed[request.texts] = Analysis(error=result)
            else:
                fresh[request] = result
        self._cache.put(fresh)
        return [result or fresh.get(r) or self._failed[r.texts] for r, result in zip(requests, known, strict=True)]

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _analyse(self, request: AnalysisRequest) -> Analysis | str:
        if request.size > MAX_SQL_CHARACTERS:
            return f"The SQL is longer than the limit of {MAX_SQL_CHARACTERS:,} characters."
        encoded, worker = msgspec.json.encode(request), self._idle.get()
        result = worker.analyse(encoded)
        self._idle.put(worker)
        return result if isinstance(result, str) else msgspec.json.decode(result, type=Analysis)
