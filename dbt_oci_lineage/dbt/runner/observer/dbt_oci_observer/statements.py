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
_DROPS = re.compile(r"(?:^|;)\s*drop\s+(?:table|view)\b")
_WORDS = ("from", "join", "using", "call", "exec", "begin", "temp")


class Sender(NamedTuple):
    task: Any
    node: Any  # `run-operation` has none
    is_post_hook: bool = False
    is_materialization: bool = False


def of_interest(sql: str, sent_by: Sender) -> str | None:
    """Return the whole statement if it may write, call a procedure or move a table, or its start if it is temporary."""
    text = sql.lower()
    if len(text) > _LONG and not any(word in text for word in _WORDS):
        return None
    text = _QUOTED.sub(lambda match: " " if match[0][0] in "-/" else " q ", text)
    is_drop = sent_by.is_materialization and _DROPS.search(text)  # which tells its scratch tables
    if is_drop or _CALLS.search(text) or _CHANGES.search(text) or (_WRITES.search(text) and _READS.search(text)):
        return sql
    return sql[:_LONG] if _TEMPORARY.search(text) else None


def makes_table(sql: str, identifier: str) -> bool:
    """Return whether it creates the table of this name, or gives another table that name."""
    name = rf"""(?:\S+\.)?["`\[]?{re.escape(identifier)}["`\]]?(?![\w$#.])"""
    start = re.sub(r"/\*.*?\*/", " ", sql[:_LONG], flags=re.S)
    return bool(re.search(rf"\b(?:create\s+(?:or\s+replace\s+)?(?:\w+\s+)?table|rename\s+to)\s+{name}", start, re.I))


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
