"""From a statement's tokens to its syntax tree."""

from sqlglot import Dialect, ParseError, exp
from sqlglot.tokenizer_core import Token, TokenType

from dbt_oci_lineage.lineage.sql.rewrites import MISREAD, rewritten
from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement


class UnreadableError(Exception):
    """The SQL cannot be read. The message is for users, and never quotes SQL, which `omit_facets` may keep private."""


def parse(statement: TokenizedStatement, dialect_name: str | None) -> exp.Expr:
    # Only what fails as it was written is rewritten, so ordinary SQL pays nothing for the rules.
    if statement.is_cut_short:
        raise UnreadableError("The SQL could not be split into tokens.")
    dialect = Dialect.get_or_raise(dialect_name)
    tree = _attempt(statement, dialect)
    if isinstance(tree, ParseError | exp.Command):
        statement = rewritten(statement, dialect)
        tree = _attempt(statement, dialect)
    elif MISREAD.search(statement.text):
        better = _attempt(rewritten(statement, dialect), dialect)
        tree = tree if isinstance(better, ParseError) else better
    while isinstance(tree, ParseError):
        if not (renamed := _with_own_function(statement, tree, dialect)):
            where = " at line {line}, column {col}".format_map(tree.errors[0]) if tree.errors else ""
            raise UnreadableError(f"The SQL could not be parsed{where}.")
        statement, tree = renamed, _attempt(renamed, dialect)
    tree.meta["sql"] = statement.text
    return tree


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


def _with_own_function(statement: TokenizedStatement, error: ParseError, dialect: Dialect) -> TokenizedStatement | None:
    # Where a call has the wrong arguments for sqlglot's function of that name, it is a call of the user's own.
    stops = {(fault["line"], fault["col"]) for fault in error.errors}
    ends = (p for p, t in enumerate(statement.tokens) if (t.line, t.col) in stops and t.token_type is TokenType.R_PAREN)
    name = next(map(statement.caller, ends), "")
    if name.upper() not in dialect.parser_class.FUNCTIONS:
        return None
    tokens = list(statement.tokens)
    for place in {caller for caller in statement.callers if caller is not None and statement.words[caller] == name}:
        old = tokens[place]
        tokens[place] = Token(TokenType.VAR, f"{old.text}_", old.line, old.col, old.start, old.end)
    return TokenizedStatement(statement.text, tokens)
