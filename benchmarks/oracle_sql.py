"""Analyse a folder of Oracle queries, one a file, with no table's columns known, and look for invented names.

python benchmarks/oracle_sql.py FOLDER [--list]
"""

import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from dbt_oci_lineage.lineage.sql.analysis import Analysis, AnalysisRequest
from dbt_oci_lineage.lineage.sql.queries import analyse
from dbt_oci_lineage.warehouses.dialect import RULES

TEXT_OR_COMMENT = re.compile(r"""("[^"]*")|\bn?q'\[.*?\]'|'[^']*'|--[^\n]*|/\*.*?\*/""", re.S | re.I)
SUBSTITUTION = re.compile(r"(?<!\.)&&?\w+|&")  # SQL*Plus's variables are empty, but after a dot they are a name
NEVER_A_COLUMN = re.compile(
    r"row(id|num)|level|sys(date|timestamp)|user|uid|null|prior|(next|curr)val|column_value|connect_by_\w+"
    r"|current_(date|timestamp)|(db|session)timezone|localtimestamp|ora_rowscn|versions_(xid|operation|(start|end)\w+)"
    r"|binary_(float|double)_(nan|infinity)|object_value|xmldata",
    re.I,
)


def invented(analysis: Analysis, code: str) -> Iterator[str]:
    """Judged from the text alone. A column must be written as one: not only before a dot or bracket, or after AS."""
    origins = {*analysis.influences, *(o for column in (*analysis.columns, *analysis.unlisted) for o in column.origins)}
    for name in {origin.column for origin in origins}:
        written = re.finditer(
            rf'(\bas\s+|:)?"?(?<![\w$#]){re.escape(name)}(?![\w$#])"?(?!\s*(\.|\((?!\s*\+)))', code, re.I
        )
        is_keyword = NEVER_A_COLUMN.fullmatch(name) and f'"{name}"' not in code
        if is_keyword or all(found[1] for found in written):
            yield f"column {name}"
    for table in analysis.tables:
        is_cte = re.search(rf"(\bwith|,)\s+{re.escape(table.name)}\s*(\([^()]*\))?\s+as\s*\(", code, re.I)
        if (is_cte and table.schema == "OWN") or table.name.upper() not in re.sub(r'["\s]', "", code).upper():
            yield f"table {table.name}"


def main(folder: Path, *, lists: bool) -> None:
    logging.disable()
    queries = analysed = others = kept_tables = names = 0
    for path in sorted(folder.rglob("*.sql")):
        sql = SUBSTITUTION.sub("", path.read_text("utf-8-sig", "replace"))
        code = TEXT_OR_COMMENT.sub(lambda found: found[1] or " ", sql)
        if not re.match(r"[\s(]*(select|with)\b", code, re.I):
            others += 1
            continue
        analysis = analyse(AnalysisRequest(sql, RULES["oracle"], "", "OWN"))
        found = list(invented(analysis, code))
        queries, analysed, names = queries + 1, analysed + (not analysis.error), names + len(found)
        kept_tables += bool(analysis.error and analysis.tables)
        if lists and (analysis.error or found):
            print(path.name, analysis.error or "", *found, sep="\t")
    print(
        f"{analysed} of {queries} queries analysed ({analysed / queries:.1%}); {kept_tables} others kept their tables"
    )
    print(f"{names} invented names; {others} files held no query")


if __name__ == "__main__":
    main(Path(sys.argv[1]), lists="--list" in sys.argv)
