"""For `impact --compile`: dbt parses under production's target name, and then does only what the wrapper asks."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from . import describing
from .answers import TypedColumns
from .columns import CONNECTION_NAME, ColumnLookup
from .guard import GuardClient
from .lookup import relation_of

# A parse under production's name must never be reused by CI's own build, so it is saved apart.
_OWN_FOLDER = "dbt_oci_gate"
_CONTRACT = "{{ get_assert_columns_equivalent(checked_sql) }}{{ get_empty_schema_sql(model['columns']) }}"


def use_target_name(name: str) -> None:
    # The connection stays CI's. dbt has rendered dbt_project.yml by now, so that is loaded again.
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


def _smallest_type(values: list[str]) -> str | None:
    if not values:
        return None
    if all(re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", value) for value in values):
        whole = max(len(value.lstrip("-").partition(".")[0]) for value in values)
        decimals = max(len(value.partition(".")[2].rstrip("0")) for value in values)
        return f"decimal({whole + decimals},{decimals})"
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d", value) for value in values):
        return "date"
    return f"varchar({max(len(value.encode(errors='replace')) for value in values)})"


class Gate(GuardClient):
    def __init__(self, address: str, begin: Callable[[Any], None]) -> None:
        super().__init__(address)
        self.own_target: str | None = None  # the profile's name for the connection
        self._begin = begin
        self._task: Any = None

    def take_over(self, *, introspects: bool) -> None:
        """Answer the wrapper's questions in place of compiling."""
        import click
        from dbt.task.compile import CompileTask

        CompileTask.run_queue = lambda task, pool: self._run(task, pool)
        self.own_target = click.get_current_context().obj["profile"].target_name
        if (name := self._channel.wait({})) not in (None, self.own_target):
            use_target_name(name)

    def _run(self, task: Any, pool: Any) -> None:
        """Serve from a thread of dbt's pool. The main thread is then free to cancel a query, as dbt does on Ctrl-C."""
        self._begin(task)
        self._cancel_on_signals()
        pool.apply(self._serve, [task])

    def _serve(self, task: Any) -> None:
        from dbt.adapters.factory import get_adapter

        self._task, adapter = task, get_adapter(task.config)
        self._install(adapter)
        adapter.get_relation = partial(self._get_relation, adapter.get_relation)
        adapter.get_columns_in_relation = partial(self._get_columns, adapter.get_columns_in_relation)
        tasks = (self.render, self.check_contract, self.read_seed, self.stand_in, self.describe, self.look_up)
        self._handlers |= {each.__name__: partial(self._attempt, each) for each in tasks}
        with (
            adapter.connection_named(CONNECTION_NAME),
            mock.patch.dict(vars(task.args), {"WHICH": "build", "which": "build"}),  # as macros see it in production
            contextlib.suppress(EOFError, ConnectionError),  # the wrapper has its answers, or reports why not
        ):
            self._channel.wait(self._handlers)
        self._channel.connection.close()

    def render(self, unique_id: str) -> str:
        node = copy.deepcopy(self._task.manifest.nodes[unique_id])
        with self._guarding(is_guarded=True):
            context = {"get_columns_in_relation": self._adapter.get_columns_in_relation}
            return str(self._task.compiler.compile_node(node, self._task.manifest, context, write=False).compiled_code)

    def check_contract(self, unique_id: str, sql: str) -> str:
        """Return a query with the contract's types, or raise dbt's own error if the SQL does not match them."""
        from dbt.clients.jinja import get_rendered

        with self._guarding(is_guarded=True):
            return str(get_rendered(_CONTRACT, self._context(unique_id) | {"checked_sql": sql}))

    def read_seed(self, unique_id: str) -> list[tuple[str, str, str | None, bool]]:
        """Return each column's name in SQL, its type, what its values need, and whether its type is declared."""
        config, table = self._task.manifest.nodes[unique_id].config, self._context(unique_id)["load_agate_table"]()
        return [
            (
                self._adapter.quote_seed_column(str(name), config.quote_columns),
                config.column_types.get(name) or self._type_of_values(table, place),
                _smallest_type(list(map(str, table.columns[place].values_without_nulls()))),
                name in config.column_types,
            )
            for place, name in enumerate(table.column_names)
        ]

    def _type_of_values(self, table: Any, place: int) -> str:
        # dbt calls any whole number an integer, though that type has only 32 bits.
        kind, values = str(self._adapter.convert_type(table, place)), table.columns[place].values_without_nulls()
        return "bigint" if kind == "integer" and any(abs(value) >= 2**31 for value in values) else kind

    def stand_in(self, columns: TypedColumns, rows: list[list[str]], *, quotes: bool) -> str:
        quote = self._adapter.quote if quotes else str
        return describing.stand_in(self._adapter, [(quote(name), kind) for name, kind in columns], rows)

    def describe(self, sql: str) -> TypedColumns:
        return describing.describe(self._adapter, sql)

    def look_up(self, sources: list[tuple[str, str, str]]) -> tuple[list[TypedColumns], str | None]:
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
        if self._is_stopped:
            raise EOFError
        return super()._attempt(handler, **arguments)

    def _send(self, send: Callable[..., Any], sql: str, *more: Any, **options: Any) -> Any:
        result = super()._send(send, sql, *more, **options)
        rows = getattr(result[1], "rows", None) if self._thread.is_guarded else None
        if rows is not None and (not rows or None in tuple(rows[0])):
            self._ask("no_rows")
        return result

    def _get_relation(self, usual: Callable[..., Any], database: str, schema: str, identifier: str) -> Any:
        kind = self._ask("kind", name=[database, schema, identifier]) if self._thread.is_guarded else None
        if kind is None:
            return usual(database, schema, identifier)
        path = {"database": database, "schema": schema, "identifier": identifier}
        return (
            self._adapter.Relation.create(**path, type=kind, quote_policy=self._task.config.quoting) if kind else None
        )

    def _get_columns(self, usual: Callable[..., Any], relation: Any) -> Any:
        name = [getattr(relation, part, None) for part in ("database", "schema", "identifier")]
        columns = self._ask("columns", name=name) if self._thread.is_guarded else None
        if columns is None:
            return usual(relation)
        return [describing.adapters_column(self._adapter, *column) for column in columns]
