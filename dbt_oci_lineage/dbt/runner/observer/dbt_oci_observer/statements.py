"""Which of the statements that dbt sends may be lineage. This must be quick, since some are megabytes of VALUES."""

from __future__ import annotations

import re
import sys
import threading
from typing import Any, NamedTuple

_LONG = 10_000
# Oracle's q'[...]' comes first, since it may hold a lone quote.
_QUOTED = re.compile(
    r"\bn?q'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|([^\s\[{(<]).*?\1)'|'[^']*'|--[^\n]*|/\*.*?\*/|\"[^\"]*\"", re.S
)
_WRITES = re.compile(r"(?:^|;)[\s(]*(?:insert|merge|update|create|replace|with)\b|\binto\b")
_READS = re.compile(r"\b(?:from|join|using)\b\s*(?!(?:sys\.)?dual\b|values\b|\(\s*(?:values|select)\b)\S")
_TRANSACTION = r"\s*(?:;|$)|\s+(?:tran|transaction|work|isolation|read)(?![\w$#]|\s*[.(])"
_CALLS = re.compile(rf"(?:^|;)\s*(?:call|exec|execute|do|declare|begin(?!{_TRANSACTION}))\b")
_CHANGES = re.compile(
    r"\brename\s+to\b|(?:^|;)\s*rename\b|\bswap\s+with\b|\bexchange\s+\w*partition\b|current_schema\s*="
)
_TEMPORARY = re.compile(r"\bcreate\s+(?:\w+\s+){0,3}?(?:(?:temp|temporary|volatile)\b|table\s+#)")
_MAKES_OR_DROPS = re.compile(r"(?:^|;)\s*(?:drop\s+(?:table|view)|create\s+(?:\w+\s+){0,3}?table)\b")
_ENDS_OR_BEGINS = re.compile(rf"(?:^|;)\s*(begin|commit|rollback)(?={_TRANSACTION})")
_WORDS = ("from", "join", "using", "call", "exec", "begin", "temp")


class Sender(NamedTuple):
    task: Any
    node: Any  # `run-operation` has none
    is_post_hook: bool = False
    is_materialization: bool = False


def of_interest(sql: str) -> str | None:
    """Return the whole statement if it may write, call a procedure or move a table, or its start if it is temporary."""
    text = sql.lower()
    if len(text) > _LONG and not any(word in text for word in _WORDS):
        return None
    text = _code(text)
    if _CALLS.search(text) or _CHANGES.search(text) or (_WRITES.search(text) and _READS.search(text)):
        return sql
    return sql[:_LONG] if _TEMPORARY.search(text) else None


def of_work_table(sql: str) -> str | None:
    """Return the start of a statement that makes or drops a table. It moves no data, but tells which tables last."""
    return sql[:_LONG] if _MAKES_OR_DROPS.search(_code(sql[:_LONG].lower())) else None


def transaction_word(sql: str) -> str | None:
    """Return its last `begin`, `commit` or `rollback`."""
    text = sql.lower() if len(sql) < _LONG else ""
    words = (
        _ENDS_OR_BEGINS.findall(_code(text)) if any(word in text for word in ("begin", "commit", "rollback")) else []
    )
    return words[-1] if words else None


def _code(text: str) -> str:
    return _QUOTED.sub(lambda match: " " if match[0][0] in "-/" else " q ", text)


def makes_table(sql: str, identifier: str) -> bool:
    """Return whether it creates the table of this name, or gives another table that name."""
    name = rf"""(?:\S+\.)?["`\[]?{re.escape(identifier)}["`\]]?(?![\w$#.])"""
    start = re.sub(r"/\*.*?\*/", " ", sql[:_LONG], flags=re.S)
    kind = r"(?:\w+\s+)?table|materialized\s+view(?:\s+if\s+not\s+exists)?"
    return bool(re.search(rf"\b(?:create\s+(?:or\s+replace\s+)?(?:{kind})|rename\s+to)\s+{name}", start, re.I))


def sender() -> Sender | None:
    """Return whose hook or custom materialization is sending a statement, or None for dbt's own."""
    frame: Any = sys._getframe()
    is_hook = is_post_hook = is_custom = False
    while frame := frame.f_back:
        name = frame.f_code.co_name
        if name == "call_macro":
            macro = frame.f_locals["self"]
            if macro.macro.name == "run_hooks":
                is_hook = True
                is_post_hook = any(given is macro.context.get("post_hooks") for given in frame.f_locals["args"])
            elif macro.macro.name.startswith("materialization_"):  # the outermost decides
                is_custom = not _is_built_in(macro)
        elif name == "call_runner":
            task, node = frame.f_locals["self"], frame.f_locals["runner"].node
            if is_hook:
                return Sender(task, node, is_post_hook)
            return Sender(task, node, is_materialization=True) if is_custom and node.resource_type == "model" else None
        elif name in ("run_hooks", "safe_run_hooks") and "hook" in frame.f_locals:
            return Sender(frame.f_locals["self"], frame.f_locals["hook"])
        elif name == "_run_unsafe":
            return Sender(frame.f_locals["self"], None)
    return None


def _is_built_in(materialization: Any) -> bool:
    from dbt.adapters.factory import get_adapter_package_names

    return materialization.macro.package_name in get_adapter_package_names(materialization.context["adapter"].type())


class Sent(NamedTuple):
    sender: Sender
    sql: str
    may_be_lineage: bool


class Transactions:
    """Holds back each thread's statements until its transaction commits, and forgets them if that is rolled back."""

    def __init__(self) -> None:
        self._sending: dict[int, tuple[Sent | None, str | None]] = {}
        self._uncommitted: dict[int, list[Sent]] = {}  # by thread, while it is in a transaction

    def send(self, sql: str) -> None:
        sent = None
        if (sent_by := sender()) and (kept := (lineage := of_interest(sql)) or of_work_table(sql)):
            sent = Sent(sent_by, kept, may_be_lineage=bool(lineage))
        self._sending[threading.get_ident()] = sent, transaction_word(sql)

    def succeed(self) -> list[Sent]:
        """Note that the thread's statement has succeeded, and return the statements that now last."""
        thread = threading.get_ident()
        sent, word = self._sending.pop(thread, (None, None))
        is_open = word == "begin" or (thread in self._uncommitted and not word)
        held = self._uncommitted.setdefault(thread, [])
        held += [sent] if sent else []
        if held and (status := getattr(_connection(held[0].sender), "get_transaction_status", None)):
            is_open = bool(status())  # psycopg2 begins by itself, and knows this without asking the server
        return [] if is_open else self.end(commits=word != "rollback")

    def end(self, *, commits: bool) -> list[Sent]:
        held = self._uncommitted.pop(threading.get_ident(), [])
        return held if commits else []


def _connection(sent_by: Sender) -> Any:
    from dbt.adapters.factory import get_adapter

    return get_adapter(sent_by.task.config).connections.get_thread_connection().handle
