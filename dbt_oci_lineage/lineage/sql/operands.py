"""How each kind of expression uses its operands: as its value, or only to choose or order values."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

from msgspec import Struct
from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import (
    AGGREGATION,
    CONDITIONAL,
    IDENTITY,
    SORT,
    TRANSFORMATION,
    WINDOW,
    Subtype,
)

Operands = Iterable[tuple[exp.Expr, Subtype]]

# By argument. An argument that is not listed is a value.
_ARGUMENTS: dict[type, dict[str, Subtype]] = {
    exp.Alias: {"this": IDENTITY},
    exp.Paren: {"this": IDENTITY},
    exp.Case: {"this": CONDITIONAL},
    exp.If: {"this": CONDITIONAL},
    exp.Nvl2: {"this": CONDITIONAL},
    exp.Nullif: {"expression": CONDITIONAL},
    exp.Filter: {"expression": CONDITIONAL},
    exp.Window: dict.fromkeys(("partition_by", "order", "spec"), WINDOW),
    exp.Order: {"expressions": SORT},
    exp.ArgMax: {"expression": SORT},
    exp.ArgMin: {"expression": SORT},
    exp.HavingMax: {"expression": SORT},
}
ARG_EXTREMES = ("ARG_MAX_NULL", "ARG_MIN_NULL")  # as ARG_MAX, though sqlglot does not know them
_MASKING = frozenset(
    {
        *("COUNT", "COUNT_IF", "APPROX_DISTINCT", "MD5", "MD5_DIGEST", "SHA", "SHA1", "SHA1_DIGEST", "SHA2"),
        *("SHA2_DIGEST", "SHA256", "SHA512", "STANDARD_HASH", "ORA_HASH", "HASH", "HASHBYTES", "XXHASH64", "CRC32"),
        *("FARM_FINGERPRINT", "SHA224", "SHA384", "S_H_A2_DIGEST", "S_H_A1_DIGEST", "DIGEST", "HMAC"),
    }
)
# Aggregates that sqlglot takes for functions of one row.
_AGGREGATE = re.compile(
    r"(SYS_)?XMLAGG|COLLECT|WM_CONCAT|JSONB?_(ARRAY|OBJECT)_?AGG|(STATS|REGR|CORR|BIT)_\w+_AGG|(STATS|REGR|CORR)_\w+"
    r"|APPROX_(MEDIAN|COUNT|SUM|PERCENTILE)\w*|(KURTOSIS|SKEWNESS)_(POP|SAMP)|CHECKSUM_AGG|RATIO_TO_REPORT"
    r"|ARG_M(AX|IN)_NULL"
)
_RETURNS_ROWS = re.compile(
    r"JSONB?_(ARRAY_ELEMENTS|EACH|OBJECT_KEYS)(_TEXT)?|JSONB_PATH_QUERY|(REGEXP_SPLIT|STRING)_TO_TABLE|REGEXP_MATCHES"
    r"|GENERATE_SUBSCRIPTS|ARRAYJOIN"
)


class Traits(Struct, frozen=True):
    """What one kind of expression does."""

    is_aggregate: bool
    masks: bool
    returns_rows: bool  # it makes a row for each item of its argument, even in a select list
    packs: bool  # it makes a struct
    uses: Callable[[Any], Operands]


def traits_of(node: exp.Expr) -> Traits:
    kind: type = type(node)
    return _traits(kind, node.name.upper() if isinstance(node, exp.Anonymous) else "")


@cache
def _traits(kind: type[exp.Expr], own_name: str) -> Traits:
    # `own_name` is that of a function which sqlglot does not know.
    name = own_name or (kind.sql_name() if issubclass(kind, exp.Func) and not issubclass(kind, exp.Anonymous) else "")
    is_aggregate = issubclass(kind, exp.AggFunc) or bool(_AGGREGATE.fullmatch(name))
    by_argument = partial(_by_argument, _ARGUMENTS.get(kind, {}), AGGREGATION if is_aggregate else TRANSFORMATION)
    return Traits(
        is_aggregate=is_aggregate,
        masks=name in _MASKING,
        returns_rows=issubclass(kind, exp.Explode | exp.ExplodingGenerateSeries)
        or bool(_RETURNS_ROWS.fullmatch(own_name)),
        packs=issubclass(kind, exp.Struct | exp.JSONObject) or name == "NAMED_STRUCT",
        uses=_SPECIAL.get(own_name or kind, by_argument),
    )


def has_aggregate(expression: exp.Expr) -> bool:
    """Return whether it aggregates its own query's groups, and not a window's or a subquery's."""

    own = expression.walk(prune=lambda node: isinstance(node, exp.Window | exp.Query))
    return any(traits_of(node).is_aggregate for node in own)


def function_name(node: exp.Expr | None) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.upper()
    return node.sql_name() if isinstance(node, exp.Func) else ""


def _by_argument(kinds: Mapping[str, Subtype], usual: Subtype, node: exp.Expr) -> Operands:
    return [(child, kinds.get(child.arg_key or "", usual)) for child in node.iter_expressions()]


def _coalesce(node: exp.Coalesce) -> Operands:
    operands = [node.this, *node.expressions]
    return [(operand, TRANSFORMATION) for operand in operands] + [(operand, CONDITIONAL) for operand in operands[:-1]]


def _decode(node: exp.DecodeCase) -> Operands:
    """Read DECODE(subject, search, result, search, result, default)."""
    last = len(node.expressions) - 1
    return [
        (operand, CONDITIONAL if place == 0 or (place % 2 and place != last) else TRANSFORMATION)
        for place, operand in enumerate(node.expressions)
    ]


def _within_group(node: exp.WithinGroup) -> Operands:
    # The keys only order a list, but they are the very values of a percentile.
    keys_are_values = function_name(node.this) in ("PERCENTILE_CONT", "PERCENTILE_DISC", "MODE")
    keys = [(key, AGGREGATION if keys_are_values else SORT) for key in node.expression.expressions]
    return [(node.this, AGGREGATION), *keys]


def _count(node: exp.Count) -> Operands:
    return [(child, AGGREGATION) for child in node.iter_expressions() if not child.is_star]


def _model_cell(node: exp.Anonymous) -> Operands:
    return [(child, CONDITIONAL) for child in node.expressions]


def _arg_extreme(node: exp.Anonymous) -> Operands:
    return list(zip(node.expressions, (AGGREGATION, SORT), strict=False))


# By sqlglot's class, or by name for a function that it does not know.
_SPECIAL: dict[type | str, Callable[[Any], Operands]] = {
    exp.Coalesce: _coalesce,
    exp.DecodeCase: _decode,
    exp.WithinGroup: _within_group,
    exp.Count: _count,
    "MODEL_CELL": _model_cell,
    **dict.fromkeys(ARG_EXTREMES, _arg_extreme),
}
