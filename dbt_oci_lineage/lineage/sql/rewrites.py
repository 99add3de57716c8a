"""Syntax that sqlglot cannot parse, and what to put in its place that has the same lineage."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sqlglot import Dialect
from sqlglot.tokenizer_core import Token, TokenType

from dbt_oci_lineage.lineage.sql.tokens import NAME, QUERY, WORD, TokenizedStatement
from dbt_oci_lineage.warehouses.dialect import DialectRules


class Rule(NamedTuple):
    pattern: str  # for `Statement.outline`. The group `old` is replaced, or else the whole match.
    new: str = ""
    inside: str = ".*"  # the function whose brackets it must be directly in


_BRACKETS = r"\((?P<depth>\d+) .*?\)(?P=depth) "

_REST = rf"(?:[^()\s]+ |{_BRACKETS})*"  # of the bracket that the match is in
_JSON = r"json_(?!table)\w+"
_TRANSFORM = "json_transform"
_MINING = r"(?:prediction|cluster_(?:id|set|details|distance|probability)|feature_(?:id|set|value)|prediction_\w+)"
PIVOT_XML = "PIVOT_XML"  # a first total of this name marks the clause

# sqlglot takes these without an error, but loses a name.
MISREAD = re.compile(r'\)\s*\.\s*\w+\s*\(|"\s*@')

RULES = (
    Rule(r"\)\d+ (?P<old>\. \w+ )\(", "|| method"),
    Rule(r'" (?P<old>@ )', '."@".'),  # `Tables.name` joins the link to its table again
    # Spaces within one token
    Rule(r"(?:[<>!^] =|< >) ", "="),
    Rule(r"\| \| ", "||"),
    Rule(r"\(\d+ \+ \)\d+ ", "(+)"),
    Rule(r"(?:[^\w\s)\]\"']+|\(\d+|select|and|or) (?P<old>: )\d+ "),
    # How a table is stored
    Rule(r"^create (?:or replace )?(?P<old>(?:private |(?:non)?editionable |editioning |no force )+)"),
    Rule(rf"^create (?:\w+ )*?(?:table|view) (?:if not exists )?{NAME}(?:{_BRACKETS})?(?P<old>.*?)as {QUERY}"),
    Rule(r"log errors (?:into |reject |\(|$).*"),
    Rule(r"^merge .* (?P<old>delete where .*?)(?:when not matched |$)"),
    Rule(r"with (?:read only|check option) (?:constraint \S+ )?"),
    # Inline PL/SQL
    Rule(r"^(?P<old>with (?:function|procedure) .* end (?:\S+ )?; )select "),
    Rule(r"^with (?P<old>(?:function|procedure) .* end (?:\S+ )?; )"),
    Rule(r"(?:; )?/ $|; $"),
    # What a FROM clause says beside its tables
    Rule(rf"(?P<old>partition_by {_BRACKETS})(?:(?:left|right|full) (?:outer )?join|on) "),
    Rule(r"\)\d+ (?P<old>\(\+\) )"),
    Rule(rf"(?:sub)?partition for {_BRACKETS}"),
    Rule(r"versions (?:period for \S+ )?between .*?and ", "as of scn 0 +"),
    Rule(r"as of (?:snapshot|period for \S+) ", "as of scn 0 +"),
    Rule(r"pivot (?P<old>xml \(\d+ )", f"({PIVOT_XML}(),"),
    Rule(rf"sample (?:block )?{_BRACKETS}(?:seed \(\d+ \S+ \)\d+ )?"),
    Rule(rf"table \(\d+ (?P<old>(?!flatten |select ){WORD})\(", "own_function"),
    Rule(r"escape (?!')", "||"),
    Rule(r"< # > |<# > |< #> ", "||"),
    # Conversions
    Rule(r"default (?:(?!default ).)*?on conversion error "),
    Rule(r"using n?char_cs ", ", '', ''", inside="translate"),
    # Collections and objects
    Rule(r"multiset (?:union|except|intersect) (?:all |distinct )?", "||"),
    Rule(r"(?:not )?(?:member|submultiset) of ", "="),
    Rule(rf"is (?:not )?(?:a set |empty |of (?:type )?{_BRACKETS})", "is null"),
    Rule(r"(?:,|select|\(\d+) (?P<old>set )\(", "distinct_elements"),
    Rule(r"unique ", "distinct", inside="collect"),
    # Data mining, whose first argument is a model's name
    Rule(rf"{_MINING} \(\d+ (?P<old>{NAME})(?=,|cost |using )", "null"),
    Rule(r"cost model (?:auto )?", inside=_MINING),
    Rule(r"using ", ",", inside=_MINING),
    # JSON
    Rule(r"(?:ignore|replace|create|remove|error|null) on (?:existing|missing|null|empty|error) ", inside=_TRANSFORM),
    Rule(r", (?P<old>(?:nested |add_|remove_)?[a-z]+ )' ", inside=_TRANSFORM),
    Rule(r"' (?P<old>= (?:path )?)", ",", inside=_TRANSFORM),
    Rule(r"(?:null|error|true|false|absent|empty(?: array| object)?|default \S+) on (?:error|empty|mismatch|null) "),
    Rule(r"with(?:out)? (?:(?:un)?conditional )?(?:array )?wrapper |format json "),
    Rule(rf"(?:returning|pretty|ascii) {_REST}", inside=_JSON),
    Rule(r"(?P<old>exists )path ", inside="columns"),
    # XML
    Rule(r"xmlcast ", "cast"),
    Rule(r"xmlpi \(\d+ (?P<old>name \S+ )", "null"),
    Rule(r"(?:columns|,) \S+ (?P<old>path )' ", "int path", inside="xmltable"),
    Rule(r"passing (?:by value )?", ",", inside=rf"xmlquery|xmlexists|{_JSON}"),
    Rule(rf"returning content {_REST}", inside="xmlquery"),
    Rule(r"(?:content|document) (?![,)]|as )|wellformed ", inside="xmlserialize|xmlparse"),
    Rule(rf"as {_REST}", inside="xmlserialize"),
    Rule(r"as \S+ ", inside="xmlquery|xmlexists|json_(?:value|query|exists)"),
)


_OPTIONS = r"(?:(?:ignore|keep) nav |unique (?:dimension|single reference) |return (?:updated|all) rows )*"
# Oracle's MODEL clause becomes a QUALIFY clause of calls, which model_clause.py reads.
MODEL_RULES = (
    Rule(
        r"model (?=ignore |keep |unique |return |reference |main |partition_by |dimension )", "qualify model_clause()"
    ),
    Rule(rf"\)\d+ (?P<old>(?=ignore |keep |unique |return ){_OPTIONS})"),
    Rule(r"\)\d+ (?P<old>main \S+ )(?=partition_by |dimension )"),
    Rule(r"\)\d+ (?P<old>reference )\S+ on \(", "and model_reference() and"),
    Rule(r"model_reference \(\d+ \)\d+ and \S+ (?P<old>on )", "and model_query"),
    Rule(
        r"(?P<old>partition_by \((?P<depth>\d+) )(?:(?!\)(?P=depth) ).)*\)\d+ dimension by ",
        "and model_partition(select",
    ),
    Rule(r"dimension by \(\d+ ", "and model_dimension(select"),
    Rule(r"\)\d+ (?P<old>measures \(\d+ )", "and model_measures(select"),
    Rule(r"\)\d+ (?P<old>rules (?:(?:update|upsert|all|automatic|sequential|order) )*)(?=\(|iterate )"),
    Rule(rf"iterate \(\d+ \S+ \)\d+ (?:until {_BRACKETS})?"),
    Rule(r"model_measures \((?P<depth>\d+) (?:(?!\)(?P=depth) ).)*\)\d+ (?P<old>\(\d+ )", "and model_rules("),
    Rule(r"(?:update|upsert) (?:all )?", inside="model_rules"),
    Rule(r"\] (?P<old>order_by (?:(?!= ).)*)= ", inside="model_rules"),
    Rule(r"\[ ", "|| model_cell("),
    Rule(r"\] ", ")"),
    Rule(r"is (?:present|any) ", "is null"),
    Rule(r"iteration_number ", "0"),
    Rule(r"any ", "null", inside="model_cell"),
    Rule(r"for ", inside="model_cell"),
    Rule(r"(?:from|to|increment|decrement) ", ",", inside="model_cell"),
)


_SYMBOLS = re.compile(r"[-+*/<>=~!@#%^&|?]+")
_ENDS_OPERAND = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.NUMBER, TokenType.STRING, TokenType.IDENTIFIER)


def rewritten(statement: TokenizedStatement, dialect: Dialect) -> TokenizedStatement:
    has_model = " dimension by " in statement.outline
    return _by_rules((*MODEL_RULES, *RULES) if has_model else RULES, statement, dialect)


def with_json_arrows(statement: TokenizedStatement, rules: DialectRules, dialect: Dialect) -> TokenizedStatement:
    """Put a plus sign before `body -> 'key'` in an argument, which sqlglot would take for a lambda."""
    if rules.lambda_functions == ".*" or "->" not in statement.text:
        return statement
    arrow = rf"(?P<old>)(?:{WORD}|\(\d+ {WORD}\)\d+ )-> "
    takes_lambda = rules.lambda_functions or "(?!)"
    elsewhere = Rule(rf"(?:\(\d+|,|distinct|:?=>?) {arrow}", "+", inside=rf"(?!(?:{takes_lambda})$).+")
    in_its_list = Rule(rf"(?<!\. )(?!columns )(?:{takes_lambda}) \(\d+ {arrow}", "+")
    return _by_rules((elsewhere, in_its_list), statement, dialect)


def with_named_operators(statement: TokenizedStatement, dialect: Dialect) -> TokenizedStatement:
    """Write each operator that sqlglot lacks as `operator(<<=)`, which it reads for any symbols."""
    runs: list[list[Token]] = []
    for token in statement.tokens:
        is_joined = runs and runs[-1][-1].end + 1 == token.start and _is_symbol(runs[-1][-1], statement)
        if is_joined and _is_symbol(token, statement):
            runs[-1].append(token)
        else:
            runs.append([token])
    tokens: list[Token] = []
    for run in runs:
        text, first = "".join(token.text for token in run), run[0]
        is_prefix = bool(tokens) and tokens[-1].token_type not in (*_ENDS_OPERAND, *dialect.parser_class.ID_VAR_TOKENS)
        is_sum = re.fullmatch(r"[-+*/<>=]+[-+]", text)  # as in `a*-1`
        is_own = (len(run) > 1 and not is_sum) or (is_prefix and text in ("@", "#", "?|", "?-", "@@", "!!"))
        if is_own and _is_symbol(first, statement):
            run = [*_placed("null " * is_prefix + "operator(", first, dialect), *run, *_placed(")", first, dialect)]
        tokens += run
    return TokenizedStatement(statement.text, tokens)


def _is_symbol(token: Token, statement: TokenizedStatement) -> bool:
    return bool(_SYMBOLS.fullmatch(statement.text, token.start, token.end + 1))


def _by_rules(rules: Iterable[Rule], statement: TokenizedStatement, dialect: Dialect) -> TokenizedStatement:
    for rule in rules:
        tokens = list(statement.tokens)
        matches = list(re.finditer(rf"(?<!\S)(?:{rule.pattern})", statement.outline))
        for match in reversed(matches):
            span = statement.span(match, "old" if "old" in match.re.groupindex else 0)
            if span.start < len(statement.tokens) and re.fullmatch(rule.inside, statement.caller(span.start)):
                tokens[span] = _placed(rule.new, tokens[span.start], dialect)
        statement = TokenizedStatement(statement.text, tokens) if matches else statement
    return statement


def _placed(sql: str, at: Token, dialect: Dialect) -> list[Token]:
    return [Token(new.token_type, new.text, at.line, at.col, at.start, at.end) for new in dialect.tokenize(sql)]
