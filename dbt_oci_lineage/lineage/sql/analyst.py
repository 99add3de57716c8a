"""Answers questions about SQL, from the cache or from worker processes."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import LifoQueue

import msgspec

import dbt_oci_lineage
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.sql.question import Analysis, Question

MAX_SQL_CHARACTERS = 5_000_000
MAX_SECONDS = 20.0
_SQL_WORTH_A_WORKER = 200_000  # starting one takes as long as analysing about half of this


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
            cwd=Path(dbt_oci_lineage.__file__).parents[
                1
            ],  # `-m` imports from here, so it must not be the user's folder
            start_new_session=True,  # Ctrl-C is for dbt; what it finished is still to be analysed
        )
        return self._process

    def ask(self, question: bytes) -> bytes | None:
        with contextlib.suppress(OSError):
            process = self._started()
            assert process.stdin and process.stdout
            process.stdin.write(question + b"\n")
            process.stdin.flush()
            if (answer := process.stdout.readline()).endswith(b"\n"):
                return answer
        self.stop()
        return None

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(OSError):
                self._process.communicate()
        self._process = None


class Analyst:
    def __init__(self, cache: Cache, seconds: float = MAX_SECONDS) -> None:
        self._cache = cache
        self._workers = [_Worker(seconds) for _ in range(min(os.cpu_count() or 1, 8))]
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)
        self._gave_up = Analysis(error=f"The analysis went past its limit of {seconds:g} s, or of memory or nesting.")
        self._hopeless: set[str] = set()
        self._sql_so_far = 0

    def analyse(self, questions: Sequence[Question]) -> list[Analysis]:
        known = [self._cache.get(question, Analysis) for question in questions]
        asked = [question for question, answer in zip(questions, known, strict=True) if answer is None]
        self._sql_so_far += sum(len(question.sql) for question in asked)
        workers = min(len(self._workers), 1 + self._sql_so_far // _SQL_WORTH_A_WORKER)
        with ThreadPoolExecutor(workers) as threads:
            answers = dict(zip(asked, threads.map(self._ask, asked), strict=True))
        self._cache.put({question: answer for question, answer in answers.items() if answer is not self._gave_up})
        return [answer or answers[question] for question, answer in zip(questions, known, strict=True)]

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _ask(self, question: Question) -> Analysis:
        if len(question.sql) > MAX_SQL_CHARACTERS:
            return Analysis(error=f"The SQL is longer than the limit of {MAX_SQL_CHARACTERS:,} characters.")
        if question.sql in self._hopeless:
            return self._gave_up
        worker = self._idle.get()
        answer = worker.ask(msgspec.json.encode(question))
        self._idle.put(worker)
        if answer is None:
            self._hopeless.add(question.sql)
        return msgspec.json.decode(answer, type=Analysis) if answer else self._gave_up
