"""Answers a request: the lineage of a model's query, or else of what some statements wrote."""

from msgspec.structs import replace
from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import Analysis, AnalysisRequest
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.rows import Rows
from dbt_oci_lineage.lineage.sql.session import Session
from dbt_oci_lineage.lineage.sql.tables import Contents
from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement, split

_QUERIES = (exp.Query, exp.Pivot, exp.Values)


def analyse(request: AnalysisRequest) -> Analysis:
    def numbered(texts: tuple[str, ...]) -> list[tuple[int, TokenizedStatement]]:
        return [(place, each) for place, text in enumerate(texts) for each in split(text, request.rules.dialect)]

    session = Session(request)
    earlier, own, later = map(numbered, (request.earlier, request.statements, request.later))
    for _, statement in (*earlier, *own, *later):
        session.expect(statement)
    for place, statement in earlier:
        session.run(statement, place)
    session.forget_writes()
    for place, statement in own:
        session.run(statement, place)
    return _of_query(request, session) if request.sql or not request.statements else session.analysis()


def _of_query(request: AnalysisRequest, session: Session) -> Analysis:
    # The last query counts. What comes before it is like a `sql_header`.
    statements, tables = list(split(request.sql, request.rules.dialect)), session.tables
    try:
        while statements and not isinstance(query := parse(statements[-1], request.rules), _QUERIES):
            statements.pop()
        if not statements:
            return Analysis(error="The SQL is not a query.")
        for statement in statements[:-1]:
            session.run(statement, 0)
        session.reader.root.followed.clear()
        rows = session.reader.read(query, session.reader.root)
        rows = Rows(rows.items, rows.influences | session.reader.not_followed(query))
        return tables.analysis(Contents(rows, tables.take_read()))
    except UnreadableError as error:
        reason = str(error)
    except RecursionError:
        reason = "The SQL is nested too deeply."
    except Exception:  # its text may quote the SQL, and would mean nothing to a user
        reason = "The SQL has a form that dbt-oci cannot trace."
    for statement in statements[:-1]:
        session.run(statement, 0)
    session.scan(statements[-1])
    return replace(tables.analysis(Contents(Rows(), tables.take_read())), error=reason)
