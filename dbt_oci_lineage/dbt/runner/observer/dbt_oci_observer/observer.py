"""Listens to dbt's events, and writes them to the journal."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from . import lookup, statements
from .code_hashes import Hasher
from .options import OPTIONS, restore

SECTIONS = (
    *("nodes", "sources", "unit_tests", "functions", "groups"),
    *("exposures", "semantic_models", "metrics", "saved_queries"),
)
TIME = re.compile(r"\d{4}-\d\d-\d\d[ T\d:.+]*")
REBUILT = ("", "table", "view", "seed", "test")  # materializations that never keep rows


class Observer:
    """Records one invocation of dbt."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.call, self.records = uuid.uuid4().hex, 0
        self.task: Any = None
        self.has_begun = False
        self.is_heard = False  # the last record reached the journal
        self.finished: dict[str, Any] = {}
        self.batch_code: dict[str, dict[str, str]] = {}  # by node, then by the code without its times
        self.made_tables: set[str] = set()  # by node
        self.gate: Any = None
        self.error: str | None = None
        self.transactions = statements.Transactions()
        self.handlers: dict[str, Callable[[Any], None]] = {
            "NodeStart": self.node_started,
            "NodeFinished": self.node_finished,
            "SQLQuery": self.statement_sent,
            "SQLQueryStatus": lambda _: self.record(self.transactions.succeed()),
            "Rollback": lambda _: self.record(self.transactions.end(commits=False)),
            "MainEncounteredError": self.failed,
            "CommandCompleted": self.completed,
        }

    def __call__(self, event: Any) -> None:
        if handler := self.handlers.get(event.info.name):
            with self.lock, self.noting_faults():
                handler(event.data)

    @contextlib.contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.write("fault", message=f"{type(error).__name__}: {error}")

    def write(self, kind: str, **fields: Any) -> None:
        self.records += 1
        head = {"call": self.call, "pid": os.getpid(), "number": self.records}
        record = {"type": kind, "at": datetime.now(timezone.utc).isoformat(), **head, **fields}
        # One write, as other dbt processes may be appending. The first line break ends any record that was cut short.
        line = f"\n{json.dumps(record, default=str, skipkeys=True)}\n".encode()
        path = OPTIONS["journal"]
        try:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(line)
            self.is_heard = True
        except OSError:  # the wrapper learns of a lost record from the gap in their numbers
            self.is_heard = False

    def attach(self) -> None:
        from dbt.flags import get_flags
        from dbt_common.context import get_invocation_context
        from dbt_common.events.event_manager_client import get_event_manager

        restore(get_invocation_context().env)  # dbt's copy of the environment, which `env_var` reads
        manager = get_event_manager()
        command = get_flags().WHICH
        if command in OPTIONS["commands"] and not any(isinstance(each, Observer) for each in manager.callbacks):
            self.write("loaded", command=command)
            manager.callbacks.append(self)
            if OPTIONS["guard"]:
                self.guard_compile(OPTIONS["guard"])

    def guard_compile(self, address: str) -> None:
        from .gate import Gate  # other commands are spared these imports
        from .guard import GuardClient

        self.gate = Gate(address, self.begin) if OPTIONS["is_gate"] else None
        compile_only_tables()
        (self.gate or GuardClient(address)).take_over(introspects=OPTIONS["introspects"])

    def node_started(self, _: Any) -> None:
        caller = running_node()
        if self.task is None:
            self.begin(caller["self"])
        node = caller["runner"].node
        if self.has_begun and not node.is_ephemeral_model and not is_batch(caller["runner"]):
            self.write("node_started", unique_id=node.unique_id)

    def begin(self, task: Any) -> None:
        # The manifest comes from memory, because its file may be unwritten or belong to another run.
        from dbt.config.profile import read_profile
        from dbt.config.renderer import ProfileRenderer
        from dbt_common import invocation

        self.task = task
        manifest, config, flags = task.manifest, task.config, task.args
        sections = {
            section: {uid: node.to_dict(omit_none=True) for uid, node in getattr(manifest, section, {}).items()}
            for section in SECTIONS
        }
        with self.noting_faults():
            name_stored_failures(task, sections["nodes"])
        sections["disabled"] = {
            uid: [{key: getattr(node, key, None) for key in ("raw_code", "unrendered_config")} for node in versions]
            for uid, versions in manifest.disabled.items()
        }
        metadata = manifest.metadata.to_dict() | {"project_name": config.project_name}
        if "invocation_started_at" in metadata:  # after a partial parse, it is an earlier invocation's
            metadata["invocation_started_at"] = invocation.get_invocation_started_at().isoformat()
        # Not config.credentials: adapters add defaults to it, and names would then differ from those of `send-events`.
        targets = read_profile(str(flags.profiles_dir))[config.profile_name]["outputs"]
        target = self.gate.own_target if self.gate else config.target_name
        with self.noting_faults():
            entries = sections["nodes"] | sections["sources"]
            hasher = Hasher(manifest, config, entries)
            for id, entry in entries.items():
                entry["hashes"] = hasher.hashes(id, targets[target])
        self.write(
            "began",
            manifest={"metadata": metadata, **sections},
            selected=[node.unique_id for node in getattr(task, "_flattened_nodes", ())],
            command=flags.which,
            target=target,
            profile=config.profile_name,
            connection=ProfileRenderer(config.cli_vars).render_data(targets[target]),
            targets=list(map(str, targets)),
            environment=dict(os.environ),
            declared_variables=[each.vars.to_dict() for each in (config, *(config.dependencies or {}).values())],
            given_variables=[config.cli_vars, getattr(flags, "args", None) or {}],
            project_dir=str(Path(config.project_root).absolute()),
            project_version=None if config.version is None else str(config.version),
            target_dir=str(Path(config.project_target_path).absolute()),
            full_refresh=bool(getattr(flags, "full_refresh", False)),
            defers=bool(getattr(flags, "defer", False)),
            reads_all_rows=not (getattr(flags, "empty", False) or getattr(flags, "sample", None)),
            macro=getattr(flags, "macro", None),
            writes_json=bool(flags.write_json),
        )
        self.has_begun = True

    def statement_sent(self, data: Any) -> None:
        self.transactions.send(data.sql)
        node = data.node_info
        if node.materialized not in REBUILT and statements.makes_table(data.sql, node.node_relation.alias):
            self.made_tables.add(node.unique_id)

    def record(self, lasting: list[statements.Sent]) -> None:
        for (task, node, is_post_hook, is_materialization), sql, may_be_lineage in lasting:
            if self.task is None and may_be_lineage:
                self.begin(task)
            self.write(
                "statement",
                unique_id=node and node.unique_id,
                sql=sql,
                is_post_hook=is_post_hook,
                is_of_materialization=is_materialization,
            )

    def node_finished(self, _: Any) -> None:
        caller = running_node()
        runner, result = caller["runner"], caller["result"]
        node = runner.node
        self.record(self.transactions.end(commits=result.status != "error"))
        if is_batch(runner):
            code = node.compiled_code or ""
            self.batch_code.setdefault(node.unique_id, {})[TIME.sub("", code)] = code
        # dbt 1.9 announces a microbatch model's success before its batches run.
        elif not (is_microbatch(node) and result.status == "success" and node.unique_id not in self.batch_code):
            self.report(result)

    def report(self, result: Any) -> None:
        node = result.node
        is_inlined = node.is_ephemeral_model and result.status != "error"
        if not self.has_begun or is_inlined or node.unique_id in self.finished:
            return
        batches = list(self.batch_code.get(node.unique_id, {}).values())
        row = {
            "unique_id": node.unique_id,
            "status": str(result.status),
            "message": result.message,
            "failures": result.failures,
            "timing": [step.to_dict() for step in result.timing],
            "adapter_response": result.adapter_response,
            "compiled_code": batches[-1] if batches else getattr(node, "compiled_code", None),
            "other_batches": batches[:-1],
            "made_table": node.unique_id in self.made_tables,
            "max_loaded_at_time_ago_in_s": getattr(result, "age", None),
        }
        self.write("node_finished", row=row)
        self.finished[node.unique_id] = result

    def failed(self, data: Any) -> None:
        self.error = data.exc

    def completed(self, data: Any) -> None:
        self.record(self.transactions.end(commits=data.success))
        # Some results, such as those that `--fail-fast` skips, come with no event.
        for result in getattr(self.task, "node_results", ()):
            with self.noting_faults():
                self.report(result)
        failure_code = 1 if self.error is None else 2
        self.write("completed", exit_code=0 if data.success else failure_code, error=self.error)
        try:
            if OPTIONS["queries_columns"] and self.has_begun and self.is_heard and self.error is None:
                lookup.look_up(self.task, self.finished.values(), self.made_tables, self.call, self.write)
        except BaseException as error:  # dbt's work is done, so not even Ctrl-C may change its outcome now
            self.write("columns", rows=[], error=str(error) or "the query was interrupted")
        finally:
            self.write("done")


def name_stored_failures(task: Any, entries: dict[str, Any]) -> None:
    # The manifest follows `--store-failures` as it was when the project was last parsed in full.
    from dbt.adapters.factory import get_adapter

    for unique_id, node in task.manifest.nodes.items():
        if node.resource_type == "test" and bool(node.should_store_failures) != bool(node.relation_name):
            relation = get_adapter(task.config).Relation.create_from(task.config, node)
            entries[unique_id]["relation_name"] = str(relation) if node.should_store_failures else None


def compile_only_tables() -> None:
    # Compiling a hook would run its macros, and one bad model must not stop the rest.
    from dbt.task import compile as task

    task.EXECUTABLE_NODE_TYPES = [kind for kind in task.EXECUTABLE_NODE_TYPES if kind in ("model", "seed", "snapshot")]
    task.CompileTask.raise_on_first_error = lambda _: False
    task.CompileTask.MARK_DEPENDENT_ERRORS_STATUSES = []


def running_node() -> dict[str, Any]:
    """Return the variables of the dbt method that fired this event. The event itself has no SQL and no parents."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "call_runner":
        frame = frame.f_back
    return dict(frame.f_locals)


def is_batch(runner: Any) -> bool:
    return getattr(runner, "batch_idx", None) is not None


def is_microbatch(node: Any) -> bool:
    return (node.config.get("materialized"), node.config.get("incremental_strategy")) == ("incremental", "microbatch")
