"""From a statement's tokens to its syntax tree."""

import re
from collections.abc import Iterator

from sqlglot import Dialect, ParseError, exp
from sqlglot.tokenizer_core import Token, TokenType

from dbt_oci_lineage.lineage.sql.rewrites import MISREAD, rewritten, with_json_arrows, with_named_operators
from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement, dialect_of
from dbt_oci_lineage.warehouses.dialect import DialectRules

_NAMES = frozenset({TokenType.VAR, TokenType.IDENTIFIER, TokenType.DATE, TokenType.TIME, TokenType.TIMESTAMP})
_BEFORE_OPERAND = frozenset(
    {
        *(TokenType.L_PAREN, TokenType.COMMA, TokenType.DOT, TokenType.PLUS, TokenType.DASH, TokenType.STAR),
        *(TokenType.SLASH, TokenType.DPIPE, TokenType.EQ, TokenType.WHEN, TokenType.THEN, TokenType.ELSE),
    }
)
_AFTER_OTHER_WORD = frozenset({TokenType.L_PAREN, TokenType.FROM, TokenType.FARROW, TokenType.COLON_EQ})
_TAKES_KEYWORDS = re.compile(r"date|time|trunc|last_day|convert|normalize|format|week")  # as in `dateadd(dd, 1, a)`


class UnreadableError(Exception):
    """The SQL cannot be read. The message is for users, and never quotes SQL, which `omit_facets` may keep private."""


def parse(statement: TokenizedStatement, rules: DialectRules) -> exp.Expr:
    # Only what fails as it was written is rewritten, so ordinary SQL pays little for the rules.
    if statement.is_cut_short:
        raise UnreadableError("The SQL could not be split into tokens.")
    dialect = dialect_of(rules.dialect)
    statement = with_json_arrows(statement, rules, dialect)
    tree = _attempt(statement, dialect)
    if rules.has_own_operators and (isinstance(tree, ParseError) or "@" in statement.text):
        statement = with_named_operators(statement, dialect)
        tree = _attempt(statement, dialect)
    if isinstance(tree, ParseError | exp.Command):
        statement = rewritten(statement, dialect)
        tree = _attempt(statement, dialect)
    elif MISREAD.search(statement.text):
        better = _attempt(other := rewritten(statement, dialect), dialect)
        statement, tree = (statement, tree) if isinstance(better, ParseError) else (other, better)
    while isinstance(tree, ParseError):
        if (call := _failed_call(statement, tree, dialect)) is None:
            where = " at line {line}, column {col}".format_map(tree.errors[0]) if tree.errors else ""
            raise UnreadableError(f"The SQL could not be parsed{where}.")
        statement = _with_own_function(statement, call)
        tree = _attempt(statement, dialect)
    tree = _with_every_argument(statement, tree, rules, dialect)
    tree.meta.update(sql=statement.text, may_call_columns="columns" in statement.text.lower())
    return tree


def columns_named(tree: exp.Expr) -> dict[int, str]:
    """Return each name that may be a column, by its place in the text."""
    return dict(tree.meta["columns"])


def columns_call_in(expression: exp.Expr) -> exp.Columns | None:
    """Find DuckDB's COLUMNS(). Few statements have one, so most trees need not be searched."""

    return expression.find(exp.Columns) if expression.root().meta.get("may_call_columns", True) else None


def written_name(function: exp.Func) -> str | None:
    # sqlglot gives one name to functions that mean the same, such as `substr` and `substring`.
    place, text = function.meta, function.root().meta.get("sql")
    return text[place["start"] : place["end"] + 1] if text and "start" in place else None


def _attempt(statement: TokenizedStatement, dialect: Dialect) -> exp.Expr | ParseError:
    try:
        return dialect.parser().parse(statement.tokens, statement.text)[0] or ParseError("")
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise RecursionError from error
        return error


def _failed_call(statement: TokenizedStatement, error: ParseError, dialect: Dialect) -> int | None:
    """Return the place of a call that has the wrong arguments for sqlglot's function of that name."""
    stops = {(fault["line"], fault["col"]) for fault in error.errors}
    ends = (p for p, t in enumerate(statement.tokens) if (t.line, t.col) in stops and t.token_type is TokenType.R_PAREN)
    call = next((statement.callers[end] for end in ends), None)
    return call if call is not None and _is_built_in(statement.words[call], dialect) else None


def _with_every_argument(
    statement: TokenizedStatement, tree: exp.Expr, rules: DialectRules, dialect: Dialect
) -> exp.Expr:
    """Parse again if one of sqlglot's functions has dropped an argument, as its `date_bin` drops the last."""
    in_tree, dropped = _names(statement, tree, rules, dialect)
    in_vain: set[str] = set()  # functions whose calls have been renamed in this statement, for no gain
    for call in sorted({call for place in dropped for call in _calls_around(statement, place, dialect)}, reverse=True):
        if not dropped or statement.words[call] in in_vain:
            continue
        in_vain.add(statement.words[call])
        other = _with_own_function(statement, call)
        if isinstance(better := _attempt(other, dialect), ParseError):
            continue
        in_better, still_dropped = _names(other, better, rules, dialect)
        if len(still_dropped) < len(dropped):
            statement, tree, in_tree, dropped, in_vain = other, better, in_better, still_dropped, set()
    tree.meta["columns"] = in_tree | {statement.tokens[place].start: statement.tokens[place].text for place in dropped}
    return tree


def _names(
    statement: TokenizedStatement, tree: exp.Expr, rules: DialectRules, dialect: Dialect
) -> tuple[dict[int, str], list[int]]:
    """Return the tree's columns by their places in the text, and the places of arguments that the tree lacks."""
    starts, columns = set(), {}
    for identifier in tree.find_all(exp.Identifier):
        starts.add(start := identifier.meta.get("start"))
        if start is not None and identifier.arg_key == "this" and _is_value(identifier.parent):
            columns[start] = identifier.this
    words = (
        place
        for place, token in enumerate(statement.tokens)
        if token.token_type in _NAMES and token.start not in starts
    )
    operands = (place for place in words if _is_operand(statement, place, rules))
    return columns, [place for place in operands if any(_calls_around(statement, place, dialect))]


def _is_value(column: exp.Expr | None) -> bool:
    # The key of an upsert parses as a column too.
    return isinstance(column, exp.Column) and not (column.parent and column.parent.arg_key == "conflict_keys")


def _is_operand(statement: TokenizedStatement, place: int, rules: DialectRules) -> bool:
    if not 0 < place < len(statement.tokens) - 1:
        return False
    before, token, after = (each.token_type for each in statement.tokens[place - 1 : place + 2])
    if before not in _BEFORE_OPERAND or after in _AFTER_OTHER_WORD:
        return False
    is_whole_argument = before in (TokenType.L_PAREN, TokenType.COMMA) and after in (TokenType.R_PAREN, TokenType.COMMA)
    if is_whole_argument and rules.has_bare_date_parts:
        return token is not TokenType.DATE and not _TAKES_KEYWORDS.search(statement.caller(place))
    return is_whole_argument or token in (TokenType.VAR, TokenType.IDENTIFIER)


def _calls_around(statement: TokenizedStatement, place: int, dialect: Dialect) -> Iterator[int]:
    while (caller := statement.callers[place]) is not None and caller < place:
        place = caller
        if _is_built_in(statement.words[place], dialect):
            yield place


def _is_built_in(name: str, dialect: Dialect) -> bool:
    return name.upper() in dialect.parser_class.FUNCTIONS or name.upper() in dialect.parser_class.FUNCTION_PARSERS


def _with_own_function(statement: TokenizedStatement, call: int) -> TokenizedStatement:
    """Rename each call of this function, so that sqlglot takes it for the user's own, and keeps its arguments."""
    tokens = list(statement.tokens)
    for place in {caller for caller in statement.callers if caller is not None}:
        if statement.words[place] == statement.words[call]:
            old = tokens[place]
            tokens[place] = Token(TokenType.VAR, f"{old.text}_", old.line, old.col, old.start, old.end)
    return TokenizedStatement(statement.text, tokens)
