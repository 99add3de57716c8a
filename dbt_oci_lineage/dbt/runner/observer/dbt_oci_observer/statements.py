"""Which of the statements that dbt sends may be lineage. This must be quick, since some are megabytes of VALUES."""

from __future__ import annotations

import re
import sys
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
_WORDS = ("from", "join", "using", "call", "exec", "begin", "temp")


def of_interest(sql: str) -> str | None:
    """All of it if it may write what it reads, call a procedure or move a table; else its start if it is temporary."""
    text = sql.lower()
    if len(text) > _LONG and not any(word in text for word in _WORDS):
        return None
    text = _QUOTED.sub(lambda found: " " if found[0][0] in "-/" else " q ", text)
    if _CALLS.search(text) or _CHANGES.search(text) or (_WRITES.search(text) and _READS.search(text)):
        return sql
    return sql[:_LONG] if _TEMPORARY.search(text) else None


class Sender(NamedTuple):
    task: Any
    node: Any  # `run-operation` has none
    is_post_hook: bool = False


def sender() -> Sender | None:
    """Whose hook is sending a statement, or None for dbt's own."""
    frame: Any = sys._getframe()
    is_hook = is_post_hook = False
    while frame := frame.f_back:
        name = frame.f_code.co_name
        if name == "call_macro" and (macro := frame.f_locals["self"]).macro.name == "run_hooks":
            is_hook = True
            is_post_hook = any(given is macro.context.get("post_hooks") for given in frame.f_locals["args"])
        elif name == "call_runner":
            return Sender(frame.f_locals["self"], frame.f_locals["runner"].node, is_post_hook) if is_hook else None
        elif name in ("run_hooks", "safe_run_hooks") and "hook" in frame.f_locals:
            return Sender(frame.f_locals["self"], frame.f_locals["hook"])
        elif name == "_run_unsafe":
            return Sender(frame.f_locals["self"], None)
    return None
