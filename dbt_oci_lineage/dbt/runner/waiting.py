"""A dbt that has parsed the project, and waits to be asked for a model's SQL or for a query's columns."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from dbt_oci_lineage.dbt.model import WarehouseColumn
from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.channel import Channel, Handlers
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

T = TypeVar("T")
_Pairs = list[tuple[str, str]]


class RefusedError(Exception):
    """dbt or the warehouse gave this error. It is not masked yet, since a verdict may depend on its words."""


class SeedColumn(Struct, frozen=True, array_like=True):
    name: str  # as SQL spells it
    type: str
    values_need: str | None  # the smallest type that holds its values. None: it has none
    is_typed: bool  # by `column_types`


class _ObserverReply(Struct, Generic[T], frozen=True):
    value: T | None = None
    error: str | None = None
    is_disconnected: bool = False


class WaitingDbt:
    """A dbt that has parsed the project and waits for our questions.

    Each method may raise RefusedError. `answers` are for the questions that macros ask.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def render(self, unique_id: str, answers: Handlers) -> str:
        return self._ask("render", str, answers, unique_id=unique_id)

    def check_contract(self, unique_id: str, sql: str, answers: Handlers) -> str:
        """Return a query that has the contract's columns."""
        return self._ask("check_contract", str, answers, unique_id=unique_id, sql=sql)

    def read_seed(self, unique_id: str) -> list[SeedColumn]:
        return self._ask("read_seed", list[SeedColumn], {}, unique_id=unique_id)

    def stand_in(
        self, columns: Sequence[tuple[str, str]], rows: Sequence[Sequence[str]] = (), *, quotes: bool = True
    ) -> str:
        """Return a query that has columns of these names and types, and only these rows of literals."""
        return self._ask("stand_in", str, {}, columns=columns, rows=rows, quotes=quotes)

    def describe(self, sql: str) -> tuple[WarehouseColumn, ...]:
        try:
            columns = self._ask("describe", _Pairs, {}, sql=sql)
        except RefusedError:  # the second try has a new connection, so a lost one is not taken for a verdict
            columns = self._ask("describe", _Pairs, {}, sql=sql)
        return tuple(WarehouseColumn(*column) for column in columns)

    def look_up(self, sources: Sequence[tuple[str, str, str]]) -> tuple[list[tuple[WarehouseColumn, ...]], str | None]:
        """Return the columns of each source under a schema and a name, and any error of the lookup."""
        tables, error = self._ask("look_up", tuple[list[_Pairs], str | None], {}, sources=sources)
        return [tuple(WarehouseColumn(*column) for column in columns) for columns in tables], error

    def functions(self, names: Sequence[str]) -> dict[str, bool]:
        """Return whether each name is known to have no effect, if the warehouse has a function of that name."""
        return self._ask("functions", dict[str, bool], {}, names=names)

    def _ask(self, question: str, shape: type[T], answers: Handlers, **arguments: Any) -> T:
        try:
            answer = self._channel.ask(question, answers, **arguments)
        except (EOFError, ConnectionError):
            raise UserError("dbt ended before the models were checked.") from None
        reply: _ObserverReply[T] = msgspec.convert(answer, _ObserverReply[shape])  # type: ignore[valid-type]
        if reply.is_disconnected:
            raise UserError(f"dbt could not connect to the warehouse: {one_line(scrub_error(reply.error or ''))}")
        if reply.value is None:
            raise RefusedError(reply.error or "")
        return reply.value
