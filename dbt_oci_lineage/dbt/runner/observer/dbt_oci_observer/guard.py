"""In a compile of ours, each statement that a macro sends goes to the wrapper first, which may refuse it.

The wrapper starts dbt with `--no-introspect`, so macros have no connection until this guard is in place.
"""

from __future__ import annotations

import contextlib
import re
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Client
from typing import Any

from . import functions
from .channel import Channel
from .columns import CONNECTION_NAME

_SENDERS = ("execute", "add_query", "raw_execute")  # methods of a connection manager
# An adapter's methods that may write through an API, where no statement is sent.
_WRITES = re.compile(
    r"(add(?!_query)|alter|clean|copy|create|delete|drop|grant|load_data|persist|rename|store|submit|truncate|up)"
)
# An adapter's methods that read only the data dictionary, with statements of its own.
_LOOKUPS = (
    *("get_relation", "get_columns_in_relation"),
    *("list_relations_without_caching", "list_schemas", "check_schema_exists"),
)


class Refused(Exception):
    """A macro tried more than a plain query. The message is the wrapper's."""


class _ThreadState(threading.local):
    is_guarded = False  # a macro of the project is running


class GuardClient:
    def __init__(self, address: str) -> None:
        self._channel, self._lock, self._thread = Channel(Client(address)), threading.RLock(), _ThreadState()
        self._handlers = {"functions": partial(self._attempt, self.functions)}
        self._adapter: Any = None
        self._is_stopped = False

    def take_over(self, *, introspects: bool) -> None:
        """Guard each model that dbt compiles."""
        from dbt.adapters.factory import get_adapter
        from dbt.flags import get_flags
        from dbt.task.compile import CompileRunner, CompileTask

        usual_queue, usual_compile = CompileTask.run_queue, CompileRunner.compile

        def run_queue(task: Any, pool: Any) -> None:
            self._install(get_adapter(task.config))
            object.__setattr__(get_flags(), "INTROSPECT", introspects)
            self._cancel_on_signals()
            usual_queue(task, pool)

        def compile(runner: Any, manifest: Any) -> Any:
            with self._guarding(is_guarded=True):
                return usual_compile(runner, manifest)

        CompileTask.run_queue, CompileRunner.compile = run_queue, compile

    def functions(self, names: list[str]) -> dict[str, bool]:
        return functions.are_harmless(self._adapter, names)

    def _cancel_on_signals(self) -> None:
        """Make SIGTERM act as Ctrl-C, on which dbt cancels its queries."""

        def stop(*_: object) -> None:
            if not self._is_stopped:  # a second signal would interrupt the cancelling
                self._is_stopped = True
                raise KeyboardInterrupt

        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, stop)

    def _install(self, adapter: Any) -> None:
        """Replace the adapter's methods for good, since after Ctrl-C a thread may still be compiling."""
        self._adapter, connections = adapter, adapter.connections
        connections.begin = connections.commit = lambda: None
        for name in _SENDERS:
            if hasattr(connections, name):
                setattr(connections, name, partial(self._send, getattr(connections, name)))
        for name in filter(_WRITES.match, adapter._available_):
            setattr(adapter, name, partial(self._write, name, getattr(adapter, name)))
        for name in _LOOKUPS:
            setattr(adapter, name, partial(self._unguarded, getattr(adapter, name)))

    def _send(self, send: Callable[..., Any], sql: str, *more: Any, **options: Any) -> Any:
        if self._thread.is_guarded:
            sql = self._allowed(sql)
            self._begin_reading()
        return self._unguarded(send, sql, *more, **options)  # one sender may call another

    def _write(self, name: str, usual: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if self._thread.is_guarded:
            self._allowed(f"adapter.{name}")  # which is no query, so this raises
        return usual(*arguments, **options)

    def _allowed(self, sql: str) -> str:
        """Return the query to send in place of this one."""
        allowed, refusal = self._ask("query", sql=sql, adapter=self._adapter.type())
        if refusal:
            raise Refused(refusal)
        if self._is_stopped:  # dbt has cancelled its queries already, and would miss this one
            raise Refused("dbt was stopped")
        return str(allowed)

    def _ask(self, question: str, **arguments: Any) -> Any:
        with self._lock:
            return self._channel.ask(question, self._handlers, **arguments)

    def _attempt(self, handler: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
        """Do what the wrapper asks, and return its value or its error."""
        try:
            self._begin_reading()
        except Exception as error:  # a second try could lock the account
            return {"error": str(error).strip(), "is_disconnected": True}
        try:
            return {"value": self._unguarded(handler, **arguments)}
        except Exception as error:
            # PostgreSQL refuses all else in the transaction, and dbt-oracle has closed the connection.
            self._adapter.release_connection()
            self._adapter.acquire_connection(CONNECTION_NAME)
            return {"error": str(getattr(error, "msg", None) or error).strip() or type(error).__name__}

    def _begin_reading(self) -> None:
        """Log in. Where the session can be read-only it is, since a view may call a function that writes."""
        handle = self._adapter.connections.get_thread_connection().handle
        if self._adapter.type() == "postgres":
            handle.commit()  # this keeps the profile's `set role`, and frees the last query's locks
            handle.readonly = True
        elif self._adapter.type() == "duckdb":
            for statement in ("rollback", "begin transaction read only"):
                with contextlib.suppress(Exception):  # none has begun yet, or DuckDB is older than 1.1
                    handle.cursor().execute(statement)

    def _unguarded(self, usual: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        with self._guarding(is_guarded=False):
            return usual(*arguments, **options)

    @contextlib.contextmanager
    def _guarding(self, *, is_guarded: bool) -> Iterator[None]:
        was_guarded, self._thread.is_guarded = self._thread.is_guarded, is_guarded
        try:
            yield
        finally:
            self._thread.is_guarded = was_guarded
