"""For `impact --compile`: dbt parses under production's target name, and then does only what the wrapper asks.

A macro may do more under that name than it does in CI. So each statement goes to the wrapper first, which lets only
plain queries through.
"""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any
from unittest import mock

from . import describing
from .answers import Columns
from .channel import Channel
from .columns import CONNECTION_NAME, ColumnLookup
from .tables import relation_of

# A parse under production's name must never be reused by CI's own build, so it is saved apart.
_OWN_FOLDER = "dbt_oci_gate"
_SENDERS = ("execute", "add_query", "raw_execute")  # methods of a connection manager
# An adapter's methods that may write through an API, where no statement is sent.
_WRITES = re.compile(
    r"(add|alter|clean|copy|create|delete|drop|grant|load_data|persist|rename|store|submit|truncate|up)"
)
_CONTRACT = "{{ get_assert_columns_equivalent(checked_sql) }}{{ get_empty_schema_sql(model['columns']) }}"


class Refused(Exception):
    """A macro tried more than a plain query."""


def use_target_name(name: str) -> None:
    """The connection stays CI's. dbt has rendered dbt_project.yml by now, so that is loaded again."""
    import click
    from dbt.config.runtime import load_project

    loaded = click.get_current_context().obj
    flags, profile = loaded["flags"], loaded["profile"]
    profile.target_name = name
    for key in ("target", "TARGET"):  # dbt's check of a saved parse reads this
        object.__setattr__(flags, key, name)
    loaded["project"].target_path = own_folder = str(Path(loaded["project"].target_path, _OWN_FOLDER))
    loaded["project"] = load_project(flags.PROJECT_DIR, flags.VERSION_CHECK, profile, flags.VARS)
    loaded["project"].target_path = own_folder


class Gate:
    def __init__(self, address: str) -> None:
        self.own_target: str | None = None  # the profile's name for the connection
        self._channel = Channel(Client(address))
        self._task: Any = None
        self._adapter: Any = None
        self._is_guarded = False

    def take_over(self, begin: Callable[[Any], None]) -> None:
        import click
        from dbt.task.compile import CompileTask

        def execute_nodes(task: Any) -> list[Any]:
            begin(task)
            self._serve(task)
            return []

        CompileTask.execute_nodes = execute_nodes
        self.own_target = click.get_current_context().obj["profile"].target_name
        if (name := self._channel.wait({})) not in (None, self.own_target):
            use_target_name(name)

    def _serve(self, task: Any) -> None:
        from dbt.adapters.factory import get_adapter

        self._task, self._adapter = task, get_adapter(task.config)
        tasks = (self.render, self.check_contract, self.read_seed, self.stand_in, self.describe, self.look_up)
        self._handlers = {each.__name__: partial(self._attempt, each) for each in tasks}
        with (
            self._adapter.connection_named(CONNECTION_NAME),
            mock.patch.dict(vars(task.args), {"WHICH": "build", "which": "build"}),  # as macros see it in production
            mock.patch.multiple(self._adapter.connections, begin=lambda: None, commit=lambda: None),
            contextlib.suppress(EOFError, ConnectionError),  # the wrapper has its answers, or reports why not
        ):
            self._channel.wait(self._handlers)

    def render(self, unique_id: str) -> str:
        node = copy.deepcopy(self._task.manifest.nodes[unique_id])
        with self._answered_by_wrapper():
            context = {"get_columns_in_relation": self._adapter.get_columns_in_relation}
            return str(self._task.compiler.compile_node(node, self._task.manifest, context, write=False).compiled_code)

    def check_contract(self, unique_id: str, sql: str) -> str:
        """Return a query with the contract's types, or raise dbt's own error if the SQL does not match them."""
        from dbt.clients.jinja import get_rendered

        with self._answered_by_wrapper():
            return str(get_rendered(_CONTRACT, self._context(unique_id) | {"checked_sql": sql}))

    def read_seed(self, unique_id: str) -> list[tuple[str, str, bool]]:
        """Return each column's name in SQL, its type, and whether that is only dbt's default for an empty column."""
        config, table = self._task.manifest.nodes[unique_id].config, self._context(unique_id)["load_agate_table"]()
        return [
            (
                self._adapter.quote_seed_column(str(name), config.quote_columns),
                config.column_types.get(name) or self._type_of_values(table, place),
                name not in config.column_types and not table.columns[place].values_without_nulls(),
            )
            for place, name in enumerate(table.column_names)
        ]

    def _type_of_values(self, table: Any, place: int) -> str:
        """dbt calls any whole number an integer, though that type has only 32 bits."""
        kind, values = str(self._adapter.convert_type(table, place)), table.columns[place].values_without_nulls()
        return "bigint" if kind == "integer" and any(abs(value) >= 2**31 for value in values) else kind

    def stand_in(self, columns: Columns, rows: list[list[str]], *, quotes: bool) -> str:
        quote = self._adapter.quote if quotes else str
        return describing.stand_in(self._adapter, [(quote(name), kind) for name, kind in columns], rows)

    def describe(self, sql: str) -> Columns:
        return describing.describe(self._adapter, sql)

    def look_up(self, sources: list[tuple[str, str, str]]) -> tuple[list[Columns], str | None]:
        """Return the columns of each source, given with the schema and the name to look under; and any error."""
        relations = []
        for unique_id, schema, identifier in sources:
            source = self._task.manifest.sources[unique_id]
            relation = relation_of(source, source, self._task.config, self._adapter)
            relations.append(relation.replace_path(schema=schema, identifier=identifier))
        return ColumnLookup(self._adapter, lambda *_, **__: None).columns_of(relations)

    def _context(self, unique_id: str) -> Any:
        from dbt.context.providers import generate_runtime_model_context

        task = self._task
        return generate_runtime_model_context(task.manifest.nodes[unique_id], task.config, task.manifest)

    def _attempt(self, handler: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
        try:
            self._begin_reading()
        except Exception as error:  # a second try could lock the account
            return {"error": str(error).strip(), "is_disconnected": True}
        try:
            with self._guarding(is_guarded=False):
                return {"value": handler(**arguments)}
        except Exception as error:
            # PostgreSQL refuses all else in the transaction, and dbt-oracle has closed the connection.
            self._adapter.release_connection()
            self._adapter.acquire_connection(CONNECTION_NAME)
            return {"error": str(getattr(error, "msg", None) or error).strip() or type(error).__name__}

    def _begin_reading(self) -> None:
        """Log in. On PostgreSQL, make the session read-only too, since a query may call a function that writes."""
        handle = self._adapter.connections.get_thread_connection().handle
        if self._adapter.type() == "postgres":
            handle.commit()  # this keeps the profile's `set role`, and frees the last query's locks
            handle.readonly = True

    @contextlib.contextmanager
    def _guarding(self, *, is_guarded: bool) -> Iterator[None]:
        was_guarded, self._is_guarded = self._is_guarded, is_guarded
        try:
            yield
        finally:
            self._is_guarded = was_guarded

    @contextlib.contextmanager
    def _answered_by_wrapper(self) -> Iterator[None]:
        adapter, connections = self._adapter, self._adapter.connections
        senders = {
            name: partial(self._send, getattr(connections, name)) for name in _SENDERS if hasattr(connections, name)
        }
        methods: dict[str, Any] = {
            name: partial(self._refuse, name)
            for name in adapter._available_
            if _WRITES.match(name) and name != "add_query"
        }
        methods["get_relation"] = partial(self._get_relation, adapter.get_relation)
        methods["get_columns_in_relation"] = partial(self._get_columns, adapter.get_columns_in_relation)
        with (
            mock.patch.dict(vars(connections), senders),
            mock.patch.dict(vars(adapter), methods),
            self._guarding(is_guarded=True),
        ):
            yield

    def _ask(self, question: str, **arguments: Any) -> Any:
        return self._channel.ask(question, self._handlers, **arguments)

    def _send(self, send: Callable[..., Any], sql: str, *more: Any, **options: Any) -> Any:
        if self._is_guarded and not (sql := self._ask("query", sql=sql)):
            raise Refused("it is not a plain query")
        with self._guarding(is_guarded=False):  # one sender may call another
            result = send(sql, *more, **options)
        rows = getattr(result[1], "rows", None) if self._is_guarded else None
        if rows is not None and (not rows or None in tuple(rows[0])):
            self._ask("no_rows")
        return result

    def _refuse(self, name: str, *_: Any, **__: Any) -> None:
        self._ask("query", sql=name)
        raise Refused(f"adapter.{name} may write")

    def _get_relation(self, usual: Callable[..., Any], database: str, schema: str, identifier: str) -> Any:
        kind = self._ask("kind", name=[database, schema, identifier]) if self._is_guarded else None
        if kind is None:
            with self._guarding(is_guarded=False):
                return usual(database, schema, identifier)
        path = {"database": database, "schema": schema, "identifier": identifier}
        return (
            self._adapter.Relation.create(**path, type=kind, quote_policy=self._task.config.quoting) if kind else None
        )

    def _get_columns(self, usual: Callable[..., Any], relation: Any) -> Any:
        name = [getattr(relation, part, None) for part in ("database", "schema", "identifier")]
        columns = self._ask("columns", name=name) if self._is_guarded else None
        if columns is None:
            with self._guarding(is_guarded=False):
                return usual(relation)
        return [describing.adapters_column(self._adapter, *column) for column in columns]
