"""Whether two types are the same, or the new one holds every value of the old."""

import math
import re
from typing import NamedTuple


class Capacity(NamedTuple):
    family: str
    sizes: tuple[float, ...]  # for a number, its digits before and after the point


# An inferred type is spelled as the SQL spells it, which need not be the warehouse's way.
_SYNONYMS = {
    "int": "integer",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "int64": "bigint",
    "numeric": "decimal",
    "number": "decimal",
    "bool": "boolean",
    "charactervarying": "varchar",
    "varchar2": "varchar",
    "nvarchar2": "nvarchar",
    "character": "char",
    "float4": "real",
    "float8": "double",
    "float64": "double",
    "doubleprecision": "double",
    "timestampwithouttimezone": "timestamp",
    "timestampwithtimezone": "timestamptz",
}
_INTEGER_DIGITS = {"tinyint": 2.5, "smallint": 4.5, "mediumint": 6.5, "integer": 9.5, "bigint": 18.5, "hugeint": 38.5}
_FLOAT_BITS = {"real": 24, "binary_float": 24, "float": 25, "double": 53, "binary_double": 53}  # `float` may be either
# Whether it has varying length, and whether it holds any Unicode. CLOB is absent, since it cannot be compared.
_TEXTS = {"char": (0, 0), "nchar": (0, 1), "varchar": (1, 0), "nvarchar": (1, 1), "text": (1, 0), "string": (1, 0)}
_LONGEST_SCALAR = 40  # characters, of a number or a time
_SIZED = ("raw", "binary", "varbinary", "bytes", "time", "timestamp", "timestamptz", "datetime2", "timestamp_ntz")


def is_same(old: str, new: str) -> bool:
    return old == new or _capacity(old) == _capacity(new)


def has_size(written: str) -> bool:
    return bool(re.search(r"\(\s*[1-9*]", written)) or bool(re.match(r"(?i)timestamp\(", written))


def is_same_but_for_size(old: str, new: str) -> bool:
    return is_same(*(re.sub(r"\(.*?\)", "", each) for each in (old, new)))


def widens(old: str, new: str) -> bool:
    before, after = _capacity(old), _capacity(new)
    if (before.family, after.family) == ("number", "float"):
        return before.sizes[1] == 0 and before.sizes[0] <= after.sizes[0] * math.log10(2)
    return before.family == after.family and all(a <= b for a, b in zip(before.sizes, after.sizes, strict=True))


def family(written: str) -> str:
    # Types of one family take each other's values without failing, though perhaps not without rounding.
    name = _capacity(written).family
    if re.fullmatch(r"(date|timestamp)[\w(),]*", name) and "range" not in name:  # so not an array of them
        return "time"
    return {"float": "number", "json()": "json", "jsonb()": "json"}.get(name, name)


def converts(old: str, new: str) -> bool:
    """Return whether any value of the old type can be converted to the new, though perhaps with rounding."""
    return family(new) in (family(old), "text")


def holds(column: str, value: str) -> bool:
    """Return whether a column of one type stores any value of another as it is."""
    wanted, given = _capacity(column), _capacity(value)
    if wanted.family == "text":
        return wanted.sizes[0] >= _length_as_text(given)
    if family(column) != family(value):
        return False
    if wanted.family == "float":
        return wanted.sizes[0] >= (given.sizes[0] if given.family == "float" else _FLOAT_BITS["double"])
    if given.family == "float":  # only a number with no limits has room for it
        return wanted.sizes == (math.inf, math.inf)
    if family(column) == "time":
        return is_same(column, value) or not is_same(column, "date")
    return family(column) == "json" or widens(value, column)


def length(written: str) -> float:
    """Return the length of a text type. It is infinite if the type has none."""
    return _capacity(written).sizes[0]


def _length_as_text(capacity: Capacity) -> float:
    if capacity.family == "text":
        return capacity.sizes[0]
    if capacity.family == "number":
        digits, decimals = capacity.sizes
        return min(1 + math.ceil(min(digits, _LONGEST_SCALAR)) + (decimals + 1 if decimals else 0), _LONGEST_SCALAR)
    return _LONGEST_SCALAR


def _capacity(written: str) -> Capacity:
    text = written.lower().replace(" ", "")
    brackets = re.fullmatch(r"(\w+)(?:\(([\w*,-]+)\))?(\w*)", text)
    if not brackets:  # an array or a struct
        return Capacity(re.sub(r"[a-z]+\d*", lambda word: _SYNONYMS.get(word[0], word[0]), text), ())
    name, arguments = _SYNONYMS.get(brackets[1] + brackets[3], brackets[1] + brackets[3]), brackets[2] or ""
    first, *others = [float(size) for size in re.findall(r"-?\d+", arguments.replace("*", "38"))] or [math.inf]
    if name in _INTEGER_DIGITS:
        return Capacity("number", (_INTEGER_DIGITS[name], 0))
    if name == "decimal":
        scale = others[0] if others else 0
        return Capacity("number", (first - scale, scale) if arguments else (math.inf, math.inf))
    if name in _FLOAT_BITS:
        return Capacity("float", (first if arguments else _FLOAT_BITS[name],))
    if name in _TEXTS:
        return Capacity("text", (first, arguments.endswith("char"), *_TEXTS[name]))
    if name in _SIZED:
        return Capacity(name, (first if arguments or "time" not in name else 6,))
    return Capacity(f"{name}({arguments})", ())
