"""What Oracle refuses, and the types that it gives a query's columns, for the stand-in of its driver.

Each rule names its source. "Ref" is Oracle's SQL Language Reference, and "Driver" is python-oracledb.
"""

import re

import oracledb
import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

NO_LENGTH = "VARCHAR2(0)"  # of a bare null, or of empty text
_TYPE = r"""(?:n?varchar2?|n?char|number|decimal|integer|int|smallint|float|raw|[bc]lob|nclob|long(?:\ raw)?
    |date|timestamp|xmltype|json)\b(?:\ ?\([\d*, -]+(?:char|byte)?\ ?\))?"""
# In a cast, or after a column's name in CREATE TABLE.
_WRITTEN_TYPE = re.compile(rf"""(?ix)(\bas\s+(?={_TYPE}\s*\))|[(,]\s*(?!as\b)["\w]+\s+(?={_TYPE}\s*[,)]))({_TYPE})""")
_IN_DUCKDB = {"NUMBER": "DECIMAL(28,9)", "FLOAT": "DOUBLE", "DATE": "TIMESTAMP", "TIMESTAMP": "TIMESTAMP"}
_OF_FUNCTIONS = {"EMPTY_CLOB": "CLOB", "EMPTY_BLOB": "BLOB", "TO_NCLOB": "NCLOB"}
# DuckDB's errors, with Oracle's for the same mistakes. The numbers and texts are from Oracle's Error Messages.
_ERRORS = (
    (
        r'(?:Table|Values list) "(\w+)" does not have a column named "(\w+)"',
        r'ORA-00904: "\1"."\2": invalid identifier',
    ),
    (r'(?:Referenced column|Function with name) "?(\w+)', r'ORA-00904: "\1": invalid identifier'),
    (r'Referenced table "(\w+)"', r'ORA-00904: "\1": invalid identifier'),
    (r"Table with name", "ORA-00942: table or view does not exist"),
    (r"must appear in the GROUP BY", "ORA-00937: not a single-group group function"),
    (r"Ambiguous reference", "ORA-00918: column ambiguously defined"),
    (r"same number of result columns", "ORA-01789: query block has incorrect number of result columns"),
    (r"cannot contain aggregates", "ORA-00934: group function is not allowed here"),
    (r"already exists", "ORA-00955: name is already used by an existing object"),
    (r"Parser Error|Line \d+, Col", "ORA-00936: missing expression"),
    (r"", "ORA-00932: inconsistent datatypes"),
)


def refuse(message):
    raise oracledb.DatabaseError(message)


def as_oracle_error(error):
    match, text = next((match, text) for pattern, text in _ERRORS if (match := re.search(pattern, str(error))))
    return oracledb.DatabaseError(f"{match.expand(text).upper() if match.groups() else text}\nHelp: {error}")


def stored(written):
    """Return a type as the dictionary has it. Ref, Data Types."""
    kind = re.sub(r"\s*([(,])\s*", r"\1", written.upper()).replace(" BYTE", "").replace(" )", ")")
    kind = re.sub(r"^VARCHAR\b", "VARCHAR2", re.sub(r"^DECIMAL", "NUMBER", kind))
    whole = dict.fromkeys(("INT", "INTEGER", "SMALLINT"), "NUMBER(*,0)")
    defaults = whole | {"TIMESTAMP": "TIMESTAMP(6)", "FLOAT": "FLOAT(126)", "CHAR": "CHAR(1)"}
    return re.sub(r"^NUMBER\((\d+)\)", r"NUMBER(\1,0)", defaults.get(kind, kind))


def dictionary_row(kind):
    """Return a type's fields in ALL_TAB_COLUMNS. Oracle's Database Reference."""
    name, sizes = kind.partition("(")[0], [int(size) for size in re.findall(r"-?\d+", kind.partition("(")[2])]
    row = {"data_type": name, "data_length": 22, "char_length": 0}
    if "CHAR" in name:
        return row | {"data_length": sizes[0], "char_length": sizes[0], "char_used": "C" if " CHAR" in kind else "B"}
    if name == "TIMESTAMP":
        return row | {"data_type": kind, "data_scale": sizes[0]}
    if name == "RAW":
        return row | {"data_length": sizes[0]}
    return row | dict(zip(("data_precision", "data_scale"), [None, *sizes] if "*" in kind else sizes, strict=False))


def description(name, kind):
    """Return an item of `cursor.description`. Driver: no field says BYTE or CHAR, and two zeros become None."""
    row = dictionary_row(kind)
    base = kind.partition("(")[0]
    code = getattr(oracledb, "DB_TYPE_" + base.rstrip("2").replace(" ", "_"), oracledb.DB_TYPE_OBJECT)
    precision, scale = row.get("data_precision"), row.get("data_scale")
    if base in ("NUMBER", "FLOAT"):
        sizes = (precision or 0, -127) if scale is None else (precision or 38, scale)
        return name, oracledb.DB_TYPE_NUMBER, 127, None, *sizes, True
    if base == "TIMESTAMP":
        return name, code, 23, None, *((0, scale) if scale else (None, None)), True
    length = row["char_length"] or (row["data_length"] if base == "RAW" else None)
    return name, code, length, length, None, None, True


class Statement:
    """One statement that Oracle would accept, as far as these rules know."""

    def __init__(self, sql):
        self._types = []
        self._tree = normalize_identifiers(sqlglot.parse_one(_WRITTEN_TYPE.sub(self._marked, sql), "oracle"), "oracle")
        self.creates = self._tree.args.get("kind") if isinstance(self._tree, exp.Create) else None
        self._query = (
            self._tree.expression if self.creates else self._tree if isinstance(self._tree, exp.Query) else None
        )
        self._check_casts()
        self._check_sequences()
        if any(each.find_ancestor(exp.With) for each in self._tree.find_all(exp.With)):
            refuse("ORA-32034: unsupported use of WITH clause")  # oracle/dbt-oracle#68
        selected = self._query.unnest().selects if self.creates and self._query else ()
        if any(not (each.is_star or isinstance(each, exp.Column | exp.Alias)) for each in selected):
            refuse("ORA-00998: must name this expression with a column alias")  # Ref, CREATE VIEW

    @property
    def target(self):
        return self._tree.find(exp.Table).sql("duckdb")

    @property
    def in_duckdb(self):
        def translated(node):
            if kind := self._written(node):
                is_whole = kind.startswith("NUMBER") and kind.endswith(",0)")
                return exp.DataType.build(
                    "HUGEINT" if is_whole else _IN_DUCKDB.get(kind.partition("(")[0], "TEXT"), "duckdb"
                )
            if _is_sequence(node):
                return exp.func("nextval", exp.Literal.string(".".join(part.name for part in node.parts[:-1])))
            return node

        tree = self._tree.copy()
        for column in [
            each for each in tree.find_all(exp.Column) if each.parent_select is each.parent and _is_sequence(each)
        ]:
            column.replace(column.as_("NEXTVAL"))
        return re.sub(r"\bROWNUM\b", "0", tree.transform(translated).sql("duckdb"))

    def column_types(self, tables):
        """Return each column's type, or None where only DuckDB can tell. `tables` gives a table's types by name."""
        if not self._query:
            return [self._written(column.kind) for column in self._tree.find_all(exp.ColumnDef)]
        schema = {}
        for table in self._query.find_all(exp.Table):
            if columns := tables(table.db, table.name):
                schema.setdefault(table.db or "OWN", {})[table.name] = dict.fromkeys(columns, "text")
        try:
            query = qualify(
                self._query.copy(), dialect="oracle", db="OWN", schema=schema, validate_qualify_columns=False
            )
            return [kind for _, kind in self._of_scope(build_scope(query), tables)]
        except (sqlglot.errors.SqlglotError, KeyError):  # DuckDB then gives the error
            return []

    def _of_scope(self, scope, tables):
        if isinstance(query := scope.expression.unnest(), exp.SetOperation):
            by_query = {id(each.expression): each for each in scope.traverse()}
            left, right = (self._of_scope(by_query[id(each.unnest())], tables) for each in (query.left, query.right))
            return [(name, _wider(a, b)) for (name, a), (_, b) in zip(left, right, strict=False)]
        return [(each.alias_or_name, self._of_value(each, scope, tables)) for each in scope.expression.selects]

    def _of_value(self, value, scope, tables):
        value = value.unalias().unnest()
        if isinstance(value, exp.Column) and (source := scope.sources.get(value.table)):
            if isinstance(source, Scope):
                return dict(self._of_scope(source, tables)).get(value.name)
            return tables("" if source.db == "OWN" else source.db, source.name).get(value.name)
        if isinstance(value, exp.Cast):
            return self._written(value.to)
        if isinstance(value, exp.Null) or value.is_string:  # Ref, Text Literals and Nulls
            return f"CHAR({len(value.name)})" if value.is_string and value.name else NO_LENGTH
        return _OF_FUNCTIONS.get(value.name.upper()) if isinstance(value, exp.Anonymous) else None

    def _check_casts(self):
        for kind in (self._written(cast.to) or "" for cast in self._tree.find_all(exp.Cast)):
            if kind in ("VARCHAR2", "NVARCHAR2", "RAW"):
                refuse("ORA-00906: missing left parenthesis")  # sqlalchemy/sqlalchemy#5213
            if kind.endswith("LOB") or kind.startswith("LONG"):
                refuse(f"ORA-00932: inconsistent datatypes: expected - got {kind}")  # Ref, CAST

    def _check_sequences(self):
        # Ref, Sequence Pseudocolumns: only in the outer select list of a table's query, or in an INSERT.
        outer = self._query.unnest() if self._query else self._tree.expression
        for column in filter(_is_sequence, self._tree.find_all(exp.Column)):
            select = column.parent_select
            is_plain = select is outer and not any(map(select.args.get, ("distinct", "group", "order")))
            if self.creates == "VIEW" or (select and not is_plain):
                refuse("ORA-02287: sequence number not allowed here")

    def _marked(self, match):
        # sqlglot loses the CHAR of VARCHAR2(20 CHAR), and refuses RAW(16), so a number stands for each type.
        self._types.append(stored(match[2]))
        return f"{match[1]}binary({len(self._types)})"

    def _written(self, node):
        is_marked = isinstance(node, exp.DataType) and node.is_type("binary") and node.expressions
        return self._types[int(node.expressions[0].name) - 1] if is_marked else None


def _is_sequence(node):
    return isinstance(node, exp.Column) and node.name == "NEXTVAL" and bool(node.table)


def _wider(one, other):
    """Return the type of a union's column. Ref, The Set Operators."""
    if one == other or NO_LENGTH in (one, other):
        return other if one == NO_LENGTH else one
    lengths = [dictionary_row(kind)["char_length"] if kind else 0 for kind in (one, other)]
    return f"VARCHAR2({max(lengths)})" if all(lengths) else None
