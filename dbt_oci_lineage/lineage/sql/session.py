"""Statements in the order that they ran: the temporary tables that they leave, and the real ones that they write."""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbt_oci_lineage.lineage.sql import writes
from dbt_oci_lineage.lineage.sql.analysis import DIRECT, IDENTITY, Analysis, AnalysisRequest, Rename, TableName, Write
from dbt_oci_lineage.lineage.sql.parsing import parse
from dbt_oci_lineage.lineage.sql.reader import QueryReader
from dbt_oci_lineage.lineage.sql.rows import UNKNOWN, Field, Rows, lost
from dbt_oci_lineage.lineage.sql.tables import Contents, Tables, tables_read
from dbt_oci_lineage.lineage.sql.tokens import BEGIN, NAME, QUERY, TokenizedStatement, split
from dbt_oci_lineage.lineage.sql.writes import WriteReader, WrittenRows

_CALL = re.compile(rf"(?:call|exec|execute|do|if|while|<<?) |declare .*\bbegin |{BEGIN}")
_SETS_SCHEMA = re.compile(rf"alter session set (?:.* )?current_schema = (?P<name>{NAME})")
_CREATE = rf"create (?:\w+ )*?(?:table|view) (?:if not exists )?(?P<name>{NAME})"
_WRITE = re.compile(
    rf"(?:insert|merge|update|replace|upsert|cache) |{_CREATE}"
    r"|(?:\(\d+ )*(?:with|select) (?:.* )?(?:into|(?<!for )update|insert|merge) "
)
_TARGETS = (
    re.compile(rf"{_CREATE}(?=.*\bas {QUERY})"),
    re.compile(
        r"(?:(?:insert|replace) (?:\w+ ){0,2}?(?:into|overwrite) (?:table )?|merge (?:into )?|update (?!.* from ))"
        rf"(?<!all into )(?<!first into )(?!directory |local |into )(?P<name>{NAME})(?!{{)"
    ),
)
_MAKES_TEMPORARY = re.compile(
    r"(?<!\S)(?:create (?:\w+ )*?(?:temp|temporary|volatile) (?:\w+ )?(?:table|view) (?:if not exists )?"
    rf"|into (?:temp|temporary) (?:table )?)(?P<name>{NAME})"
)
_DROP = re.compile(r"drop (?:temporary )?(?:table|view) (?:if exists )?")
_LISTED = re.compile(rf"(?P<name>{NAME})(?P<comma>, )?")
_MAKES_EMPTY = re.compile(rf"{_CREATE}(?!.*\b(?:select|from|values|as|clone|using) )")
_JINJA = re.compile(r"(?<!\S)(?:\{ \{ |\{[%{])")

_END = re.compile(r"end (?:(?!if |loop |case )\S+ )?$|/ $")
_STATIC_SQL = re.compile(r"(?:insert|merge|update|delete|commit|rollback|savepoint|lock|null|set) (?![.(]|:=)")
_CONTROL = re.compile(r"(?:begin|declare|exception|if|case|for|forall|while|loop|goto|return|raise|end|<<?) ")
_STATISTICS = re.compile(r"(?:call |exec |execute )?(?:sys \. )?dbms_stats \. ")
_HANDLER = re.compile(r"(?:begin |exception |when (?:\w+ )+?then )*")
_DYNAMIC_SQL = "execute immediate ' "


class Session:
    def __init__(self, request: AnalysisRequest) -> None:
        self.tables = Tables(request)
        self.reader = QueryReader(self.tables)
        self._writes = WriteReader(self.tables, self.reader)
        self._written: dict[TableName, tuple[TableName, Contents, tuple[int, ...]]] = {}  # by key
        self._renames: list[Rename] = []
        self._unread = 0
        self._renamed: set[TableName] = set()  # by key
        self._drops_to_come: Counter[TableName] = Counter()  # by key

    def expect(self, statement: TokenizedStatement) -> None:
        """Note the tables that will be dropped. One that is made and then dropped counts as temporary."""
        self._drops_to_come.update(map(self._key, _dropped(statement)))
        if self.tables.rules.has_plsql and _CALL.match(statement.outline):
            for each in (statements_of_block(statement) or ([], False))[0]:
                self.expect(each)
        elif "rename " in statement.outline:
            for old, _ in writes.renames(statement.spelled_out(self.tables.rules.dialect)):
                self._renamed.add(self._key(old))

    def forget_writes(self) -> None:
        """Keep only the temporary tables of the statements so far, which belong to other jobs."""
        self._written, self._renames, self._unread = {}, [], 0

    def run(self, statement: TokenizedStatement, place: int) -> None:
        outline = statement.outline
        if dropped := _dropped(statement):
            for table in dropped:
                self._drops_to_come[self._key(table)] -= 1
                self.tables.drop_temporary(table)
        elif _JINJA.search(outline):
            self._count_unread(statement, place)
        elif _CALL.match(outline):
            self._run_code(statement, place)
        elif schema := _SETS_SCHEMA.match(outline):
            self.tables.set_current_schema(statement.table(statement.span(schema, "name")))
        elif renamed := writes.renames(statement.spelled_out(self.tables.rules.dialect)):
            for old, new in renamed:
                self._rename(Rename(self.tables.name(old), self.tables.name(new), place))
        elif insert := writes.exchange_as_insert(statement):
            self._keep(list(self._writes.read(insert)), place)
        elif _WRITE.match(outline):
            try:
                written = self._read(parse(statement, self.tables.rules))
            except Exception:  # whatever the cause, it is counted
                self.tables.take_read()
                written = self._scanned(statement, has_target=True)
                if not (_MAKES_EMPTY.match(outline) or (written and all(each.is_temporary for each in written))):
                    self._unread += 1
            self._keep(written, place)

    def scan(self, statement: TokenizedStatement) -> None:
        for table in tables_read(statement):
            self.tables.read(table)

    def analysis(self) -> Analysis:
        writes = (Write(name, self.tables.analysis(held), places) for name, held, places in self._written.values())
        return Analysis(self.tables.names, writes=tuple(writes), renames=tuple(self._renames), unread=self._unread)

    def _read(self, statement: exp.Expr) -> list[WrittenRows]:
        self.reader.root.followed.clear()
        written = list(self._writes.read(statement))
        left = self.reader.not_followed(statement)
        return [each._replace(rows=replace(each.rows, influences=each.rows.influences | left)) for each in written]

    def _key(self, table: exp.Table) -> TableName:
        return self.tables.name(table).key(self.tables.rules)

    def _run_code(self, statement: TokenizedStatement, place: int) -> None:
        inner = statements_of_block(statement) if self.tables.rules.has_plsql else None
        if inner is None:
            self._count_unread(statement, place)
            return
        statements, has_calls = inner
        if has_calls:
            self._unread += 1
        for each in statements:
            self.run(each, place)

    def _count_unread(self, statement: TokenizedStatement, place: int) -> None:
        self._unread += 1
        self._keep(self._scanned(statement, has_target=False), place)

    def _rename(self, rename: Rename) -> None:
        # What these statements wrote goes with its table.
        self._renames.append(rename)
        if written := self._written.pop(rename.old.key(self.tables.rules), None):
            _, held, places = written
            places = tuple(dict.fromkeys((*places, rename.statement)))
            self._written[rename.new.key(self.tables.rules)] = (rename.new, held, places)

    def _scanned(self, statement: TokenizedStatement, *, has_target: bool) -> list[WrittenRows]:
        """Find the tables of a statement that cannot be parsed. Those in a block may never have been written."""

        def tables(matches: Iterator[re.Match[str] | None]) -> list[exp.Table]:
            return [statement.table(statement.span(match, "name")) for match in matches if match]

        made = tables(_MAKES_TEMPORARY.finditer(statement.outline))
        targets = tables(pattern.match(statement.outline) for pattern in _TARGETS) if not made else []
        targets = [table for table in targets if has_target or self.tables.is_temporary(table)]
        if len(made + targets) == 1:
            self.scan(statement)
        unknown = Rows((UNKNOWN,))
        temporary = [WrittenRows(table, unknown, is_new=True, is_temporary=True) for table in made]
        return temporary + [WrittenRows(table, unknown) for table in targets]

    def _keep(self, written: list[WrittenRows], place: int) -> None:
        read = self.tables.take_read()
        for table, rows, is_new, is_temporary in written:
            key = self._key(table)
            is_scratch = is_new and self._drops_to_come[key] > 0 and key not in self._renamed
            if is_temporary or is_scratch or self.tables.is_temporary(table):
                added = Contents(rows, read)
                self.tables.set_temporary(table, added if is_new else _filled(self.tables.contents(table), added))
            elif read:
                self._write(table, Contents(rows, read), place)

    def _write(self, table: exp.Table, added: Contents, place: int) -> None:
        name, own = self.tables.name(table), self.tables.contents(table)
        fields = [item for item in added.rows.items if isinstance(item, Field)]
        if any(origin.table in own.tables and origin.kind in DIRECT for field in fields for origin in field.origins):
            added = Contents(added.rows, tuple(dict.fromkeys(added.tables + own.tables)))
        key = name.key(self.tables.rules)
        name, held, places = self._written.get(key, (name, Contents(Rows()), ()))
        self._written[key] = (name, _together(held, added), tuple(dict.fromkeys((*places, place))))


def _dropped(statement: TokenizedStatement) -> list[exp.Table]:
    tables, match = [], _DROP.match(statement.outline)
    while match and (match := _LISTED.match(statement.outline, match.end())):
        tables.append(statement.table(statement.span(match, "name")))
        match = match if match["comma"] else None
    return tables


def _together(held: Contents, added: Contents) -> Contents:
    """Join two writes of one table. A column that both name has the origins of both."""
    new = dict(added.rows.by_key)
    items = [
        i.merged(new.pop(i.key)) if isinstance(i, Field) and i.key and i.key in new else i for i in held.rows.items
    ]
    items += [item for item in added.rows.items if not isinstance(item, Field) or item.key in new]
    rows = Rows(tuple(dict.fromkeys(items)), held.rows.influences | added.rows.influences)
    return Contents(rows, tuple(dict.fromkeys(held.tables + added.tables)))


def _filled(temporary: Contents, added: Contents) -> Contents:
    """Add rows to a temporary table, whose columns stay the same.

    A value whose column is not known may have gone into any of them.
    """
    rows = temporary.rows.through(IDENTITY, lost()) if added.rows.unlisted else temporary.rows
    fields = [field for field in added.rows.by_key.values() if field.name and field.key]
    merged = [field.merged(rows.find(field.name or "", field.key or "") or field) for field in fields]
    new_rows = Rows(tuple(merged), added.rows.influences)
    return _together(Contents(rows, temporary.tables), Contents(new_rows, added.tables))


def statements_of_block(statement: TokenizedStatement) -> tuple[list[TokenizedStatement], bool] | None:
    """Return the SQL that a PL/SQL block ran, and whether it also ran code that cannot be read.

    Return None if it may have skipped some SQL.
    """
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
    """Return whether the step gathers statistics, grants rights or does nothing, even in an exception handler."""
    handler = _HANDLER.match(step.outline)
    outline = step.outline[handler.end() if handler else 0 :]
    if outline == _DYNAMIC_SQL:
        return bool(re.match(r"(?i)\s*(grant|revoke|analyze)\s", step.tokens[-1].text))
    return bool(_STATISTICS.match(outline) or _END.match(outline)) or outline in ("null ", "commit ")
