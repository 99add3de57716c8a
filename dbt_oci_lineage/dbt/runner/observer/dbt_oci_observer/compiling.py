"""What differs under `dbt compile`, which is watched only for `sync` and `impact`."""

from __future__ import annotations

import copy
import sys
from typing import Any


def compile_only_tables() -> None:
    """For `sync`. Compiling a hook would run its macros, and one bad model must not stop the rest."""
    from dbt.task import compile as task

    task.EXECUTABLE_NODE_TYPES = [kind for kind in task.EXECUTABLE_NODE_TYPES if kind in ("model", "seed", "snapshot")]
    task.CompileTask.raise_on_first_error = lambda _: False
    task.CompileTask.MARK_DEPENDENT_ERRORS_STATUSES = []


class Renderings:
    """For `impact`: which models' Jinja runs a query, and incremental models' SQL as it is once their tables exist."""

    def __init__(self) -> None:
        self.asking: set[str] = set()
        self.incremental_code: dict[str, str | None] = {}

    def compile_both_branches(self) -> None:
        from dbt.task.compile import CompileRunner

        usual = CompileRunner.compile

        def compile(runner: Any, manifest: Any) -> Any:
            is_incremental = runner.node.config.get("materialized") == "incremental"
            second = copy.deepcopy(runner.node) if is_incremental and runner.node.language == "sql" else None
            node = usual(runner, manifest)
            if second is not None:
                self.incremental_code[node.unique_id] = None
                try:
                    compiled = runner.compiler.compile_node(second, manifest, {"is_incremental": lambda: True}, False)
                except Exception:  # it may query a table that CI lacks; `impact` then goes by the branch's words
                    return node
                self.incremental_code[node.unique_id] = compiled.compiled_code
            return node

        CompileRunner.compile = compile

    def note_query(self, unique_id: str) -> None:
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "list_relations":  # that fills dbt's cache, as for `is_incremental()`
            frame = frame.f_back
        if not frame and unique_id not in self.incremental_code:
            self.asking.add(unique_id)
