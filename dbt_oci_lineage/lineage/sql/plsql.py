"""The statements that an Oracle PL/SQL block is certain to have run."""

import re
from collections.abc import Iterator

from sqlglot.tokenizer_core import TokenType

from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement, split

_END = re.compile(r"end (?:(?!if |loop |case )\S+ )?$|/ $")
_STATIC_SQL = re.compile(r"(?:insert|merge|update|delete|commit|rollback|savepoint|lock|null|set) (?![.(]|:=)")
_CONTROL = re.compile(r"(?:begin|declare|exception|if|case|for|forall|while|loop|goto|return|raise|end|<<?) ")
_STATISTICS = re.compile(r"(?:call |exec |execute )?(?:sys \. )?dbms_stats \. ")
_HANDLER = re.compile(r"(?:begin |exception |when (?:\w+ )+?then )*")
_DYNAMIC_SQL = "execute immediate ' "


def statements_run(statement: TokenizedStatement) -> tuple[list[TokenizedStatement], bool] | None:
    """The SQL that it ran, and whether it also ran code that cannot be read. None if it may have skipped some SQL."""
    steps = list(_steps(statement)) if statement.words[0] == "begin" else [statement.spelled_out("oracle")]
    while steps and _END.match(steps[-1].outline):
        steps.pop()
    if all(map(_moves_no_data, steps)):
        return [], False
    if statement.words[0] != "begin" or any(_CONTROL.match(step.outline) for step in steps):
        return None
    statements: list[TokenizedStatement] = []
    has_calls = False
    for step in steps:
        if step.outline == _DYNAMIC_SQL:
            statements += split(step.tokens[-1].text, "oracle")
        elif _STATIC_SQL.match(step.outline):
            statements.append(step)
        elif not _moves_no_data(step):
            has_calls = True
    return statements, has_calls


def _steps(block: TokenizedStatement) -> Iterator[TokenizedStatement]:
    ends = [place for place, token in enumerate(block.tokens) if token.token_type is TokenType.SEMICOLON]
    start = 1  # after BEGIN
    for end in [*ends, len(block.tokens)]:
        if start < end:
            yield TokenizedStatement(block.text, block.tokens[start:end]).spelled_out("oracle")
        start = end + 1


def _moves_no_data(step: TokenizedStatement) -> bool:
    """It gathers statistics, grants rights or does nothing, even if it is in an exception handler."""
    handler = _HANDLER.match(step.outline)
    outline = step.outline[handler.end() if handler else 0 :]
    if outline == _DYNAMIC_SQL:
        return bool(re.match(r"(?i)\s*(grant|revoke|analyze)\s", step.tokens[-1].text))
    return bool(_STATISTICS.match(outline) or _END.match(outline)) or outline in ("null ", "commit ")
