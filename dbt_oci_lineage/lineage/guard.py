"""Which of a macro's statements may reach the warehouse in a compile of ours: only a query that has no effect."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from multiprocessing.connection import Connection

from sqlglot import exp

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.channel import Channel
from dbt_oci_lineage.dbt.runner.waiting import RefusedError, WaitingDbt
from dbt_oci_lineage.dbt.sources.compile import REFUSED
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement, split
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import DialectRules

_QUERY = re.compile(r"(?:\(\d+ )*(?:select|with|from|values|table|pivot|unpivot|describe|desc|show) ")
_WRITES = re.compile(
    r"(?:^|[()]\d+ )(?:(?:insert|merge) into|delete from|update (?:\S+ ){1,8}?set) "
    r"|^(?:create|drop|alter|truncate|grant|revoke|insert|delete|update|merge|call|begin|declare|copy) "
    r"| into (?!name )| for (?:(?:no )?key )?(?:update|share) "
)

_ADVANCES_A_SEQUENCE = re.compile(r" (?:nextval|setval|next value for) ")
_CALLS_OVER_A_LINK = re.compile(r"@ ?\S+ (?:\. \S+ )*\(")
_BEFORE_NO_FUNCTION = ("as", "with", "tablesample")  # an alias, a type, a CTE or a method follows
_NOT_PLAIN = "its macros try to run more than a plain query"


class Guard:
    def __init__(self, rules: DialectRules, functions: Callable[[Sequence[str]], Mapping[str, bool]]) -> None:
        # `functions` asks the warehouse whether names are known to have no effect. It may raise RefusedError.
        self._rules, self._functions = rules, cache(functions)

    def refusal(self, sql: str) -> str | None:
        """Return why the statement must not be sent, or None if it may be."""
        statement = next(split(sql, self._rules.dialect), TokenizedStatement("", []))
        outline = statement.outline
        if not _QUERY.match(outline) or _ADVANCES_A_SEQUENCE.search(outline) or may_write(sql, self._rules.dialect):
            return _NOT_PLAIN
        if _CALLS_OVER_A_LINK.search(outline):
            return "its macros' query calls a function of another database"
        try:
            unknown = next(self._calls_that_may_have_effects(statement), None)
        except (UnreadableError, RecursionError):
            return "its macros' query could not be parsed, so it is not known to have no effect"
        except RefusedError as error:
            why = one_line(scrub_error(str(error)))
            return f"the warehouse did not list the functions that its macros' query may call: {why}"
        return unknown and f"its macros' query calls {unknown}, which is not known to have no effect"

    def _calls_that_may_have_effects(self, statement: TokenizedStatement) -> Iterator[str]:
        # The warehouse's word counts first. Otherwise, only the standard functions that sqlglot knows are harmless.
        rules, tree = self._rules, parse(statement, self._rules)
        unknown = {call.name.lower() for call in tree.find_all(exp.Anonymous, exp.AnonymousAggFunc)}
        calls = list(_calls(statement))
        if rules.calls_without_brackets:
            parts = (part for column in tree.find_all(exp.Column) for part in column.parts)
            calls += [(None, part) for part in parts if isinstance(part, exp.Identifier)]
        names = {self._stored(name) for call in calls for name in call if name}
        harmless = self._functions(tuple(sorted(names))) if names else {}
        for owner, name in calls:
            is_standard = not owner and name.name.lower() not in unknown
            if owner and not (rules.chains_functions or owner.name.lower() in ("pg_catalog", "information_schema")):
                yield f"{owner.name}.{name.name}"
            elif not harmless.get(self._stored(name), is_standard):
                yield name.name

    def _stored(self, name: exp.Identifier) -> str:
        return self._rules.key(self._rules.spell(name.name, is_quoted=name.quoted))


def may_write(sql: str, dialect: str | None) -> bool:
    """Return whether it has several statements, or one that changes data."""
    statements = list(split(sql, dialect))
    if any(each.is_cut_short for each in statements) and ";" in sql:  # the rest cannot be read
        return True
    return len(statements) > 1 or any(_WRITES.search(each.outline) for each in statements)


def guard_compile(connection: Connection) -> None:
    """Judge each statement of a compile, until dbt ends."""
    channel = Channel(connection)
    guard_for = cache(lambda adapter: Guard(warehouse_for(adapter).rules, WaitingDbt(channel).functions))

    def query(sql: str, adapter: str) -> tuple[str, str | None]:
        try:
            refusal = guard_for(adapter).refusal(sql)
        except UserError as error:  # the warehouse is out of reach
            refusal = str(error)
        return sql, refusal and f"{REFUSED}{refusal}"

    with connection, contextlib.suppress(EOFError, ConnectionError):
        channel.wait({"query": query})


def _calls(statement: TokenizedStatement) -> Iterator[tuple[exp.Identifier | None, exp.Identifier]]:
    """Yield each word before a bracket, with its schema or package if it has one. Some are only keywords."""
    words = statement.words

    def name(place: int) -> exp.Identifier:
        return exp.Identifier(this=statement.tokens[place].text, quoted=words[place] == '"')

    for place, word in enumerate(words[:-1]):
        is_called = words[place + 1].startswith("(") and words[place + 1] != "(+)" and re.match(r'[\w"]', word)
        if is_called and words[place - 1] not in _BEFORE_NO_FUNCTION:
            yield name(place - 2) if place > 1 and words[place - 1] == "." else None, name(place)
