"""Oracle's names: the hosts and service of a database, however the profile reaches it, and what must be quoted."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_text

DEFAULT_PORT = "1521"
FOLDER_VARIABLES = {"CONFIG_DIR": "", "TNS_ADMIN": "", "ORACLE_HOME": "network/admin"}  # the way to tnsnames.ora
VARIABLES = (*FOLDER_VARIABLES, "ORA_PYTHON_DRIVER_TYPE", "ORACLE_BASE_HOME", "LD_LIBRARY_PATH")  # all that are read
# Forms that Oracle's thick client or JDBC takes and python-oracledb's parser does not, each with its replacement.
_FOR_THE_DRIVER = (
    (r"^[^(?]*@", ""),  # user/password@
    (r"^(\w+:)?//", ""),  # the handlers of some protocols would reach the network
    (r"^([^(?]*)\?.*", r"\1"),  # options
    (r"^([^(:/]+:\d+):([\w.$#]+)$", r"\1/\2"),  # host:port:sid
    (r"(?i)\(\s*address\s*=(\s*\((?!\s*host\b)[^()]*\))+\s*\)", ""),  # an address with no host, such as IPC
)
_MAX_INCLUDE_DEPTH = 4
# Oracle's reserved words and keywords, which dbt-oracle quotes. A test compares them with the adapter's.
_KEYWORDS = """
    ACCESS ADD ADMIN AFTER ALL ALLOCATE ALTER ANALYZE AND ANY ARCHIVE ARCHIVELOG ARRAYLEN AS ASC AUDIT AUTHORIZATION AVG
    BACKUP BECOME BEFORE BEGIN BETWEEN BLOCK BODY BY CACHE CANCEL CASCADE CHANGE CHAR CHARACTER CHECK CHECKPOINT CLOSE
    CLUSTER COBOL COLUMN COMMENT COMMIT COMPILE COMPRESS CONNECT CONSTRAINT CONSTRAINTS CONTENTS CONTINUE CONTROLFILE
    COUNT CREATE CURRENT CURSOR CYCLE DATABASE DATAFILE DATE DBA DEC DECIMAL DECLARE DEFAULT DELETE DESC DISABLE
    DISMOUNT DISTINCT DOUBLE DROP DUMP EACH ELSE ENABLE END ESCAPE EVENTS EXCEPT EXCEPTIONS EXCLUSIVE EXEC EXECUTE
    EXISTS EXPLAIN EXTENT EXTERNALLY FETCH FILE FLOAT FLUSH FOR FORCE FOREIGN FORTRAN FOUND FREELIST FREELISTS FROM
    FUNCTION GO GOTO GRANT GROUP GROUPS HAVING IDENTIFIED IMMEDIATE IN INCLUDING INCREMENT INDEX INDICATOR INITIAL
    INITRANS INSERT INSTANCE INT INTEGER INTERSECT INTO IS KEY LANGUAGE LAYER LEVEL LIKE LINK LISTS LOCK LOGFILE LONG
    MANAGE MANUAL MAX MAXDATAFILES MAXEXTENTS MAXINSTANCES MAXLOGFILES MAXLOGHISTORY MAXLOGMEMBERS MAXTRANS MAXVALUE MIN
    MINEXTENTS MINUS MINVALUE MODE MODIFY MODULE MOUNT NEW NEXT NOARCHIVELOG NOAUDIT NOCACHE NOCOMPRESS NOCYCLE
    NOMAXVALUE NOMINVALUE NONE NOORDER NORESETLOGS NORMAL NOSORT NOT NOTFOUND NOWAIT NULL NUMBER NUMERIC OF OFF OFFLINE
    OLD ON ONLINE ONLY OPEN OPTIMAL OPTION OR ORDER OWN PACKAGE PARALLEL PCTFREE PCTINCREASE PCTUSED PLAN PLI PRECISION
    PRIMARY PRIOR PRIVATE PRIVILEGES PROCEDURE PROFILE PUBLIC QUOTA RAW READ REAL RECOVER REFERENCES REFERENCING RENAME
    RESETLOGS RESOURCE RESTRICTED REUSE REVOKE ROLE ROLES ROLLBACK ROW ROWID ROWLABEL ROWNUM ROWS SAVEPOINT SCHEMA SCN
    SECTION SEGMENT SELECT SEQUENCE SESSION SET SHARE SHARED SIZE SMALLINT SNAPSHOT SOME SORT SQL SQLBUF SQLCODE
    SQLERROR SQLSTATE START STATEMENT_ID STATISTICS STOP STORAGE SUCCESSFUL SUM SWITCH SYNONYM SYSDATE SYSTEM TABLE
    TABLES TABLESPACE TEMPORARY THEN THREAD TIME TO TRACING TRANSACTION TRIGGER TRIGGERS TRUNCATE UID UNDER UNION UNIQUE
    UNLIMITED UNTIL UPDATE USE USER USING VALIDATE VALUES VARCHAR VARCHAR2 VIEW WHEN WHENEVER WHERE WITH WORK WRITE
"""


class Database(Struct, frozen=True):
    addresses: str  # host:port, with commas between several
    service: str


def locate(connection: Mapping[str, Any]) -> Database:
    """Find the database in dbt-oracle's order of precedence."""
    if not connection.get("connection_string") and connection.get("host"):
        return Database(_address(connection["host"], connection.get("port")), str(connection.get("service") or ""))
    text = str(connection.get("connection_string") or connection.get("tns_name") or "").strip()
    if re.match(r"(?i)(?:[^(?]*@)?(?:config-\w+|ldaps?)://", text):
        raise UserError(
            "The Oracle connect string only says where to look up the database's address, so its tables cannot be "
            "named. Set `namespace`."
        )
    if re.search(r"[(/:]", text):
        return parse(text)
    given = {name: str(value) for name in VARIABLES if (value := connection.get(name) or os.getenv(name))}
    is_thick = given.get("ORA_PYTHON_DRIVER_TYPE", "thin").lower() != "thin"
    paths = [Path(given[name], below, "tnsnames.ora") for name, below in FOLDER_VARIABLES.items() if name in given]
    alias = text.lower()
    if is_thick:
        paths = _with_thick_paths(paths, given)
        alias = _with_default_domain(alias, paths)
    for path in filter(Path.exists, paths):
        if entry := dict(aliases(path)).get(alias):
            return parse(entry)
    raise UserError(
        f"The Oracle alias {text!r} was not found in tnsnames.ora, so its tables cannot be named. "
        "Set TNS_ADMIN to the folder that holds the file."
    )


def _with_thick_paths(paths: list[Path], variables: Mapping[str, str]) -> list[Path]:
    # Oracle's client also looks in these places. Instant Client's own folder is on the library path.
    named = sum(name in variables for name in ("CONFIG_DIR", "TNS_ADMIN"))
    homes = [variables.get("ORACLE_BASE_HOME", ""), *variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    own = [Path(home, "network/admin/tnsnames.ora") for home in homes if home]
    return [*paths[:named], Path.home() / ".tnsnames.ora", Path("/etc/tnsnames.ora"), *own, *paths[named:]]


def _with_default_domain(alias: str, paths: list[Path]) -> str:
    files = (path.with_name(path.name.replace("tnsnames", "sqlnet")) for path in paths)
    settings = next((dict(aliases(file)) for file in files if file.exists()), {})
    domain = settings.get("names.default_domain", "").strip("\"'() ").lower()
    return f"{alias}.{domain}" if domain and "." not in alias else alias


def parse(text: str) -> Database:
    """Parse a connect descriptor, or an Easy Connect string."""
    import oracledb

    for pattern, replacement in _FOR_THE_DRIVER:
        text = re.sub(pattern, replacement, text.strip())
    # The driver refuses `$` and `#` in an Easy Connect string's service, so it is given only the hosts.
    hosts, _, service = text.replace(" ", "").partition("/")
    params = oracledb.ConnectParams()
    try:
        params.parse_connect_string(text if text.startswith("(") else f"{hosts}/")
    except oracledb.Error:  # its message quotes the string, which may hold a password
        raise UserError("The Oracle connect string could not be parsed. Fix it, or set `namespace`.") from None
    pairs = zip(_listed(params.host), _listed(params.port), strict=True)
    # python-oracledb 2, which dbt-oracle 1.8 and 1.9.0 require, does not give the instance's name.
    instances = re.findall(r"""(?i)\(\s*instance_name\s*=\s*"?([^()"\s]+)""", text)
    names = [*_listed(params.service_name), *_listed(params.sid), *instances]
    service = next(filter(None, names), "") if text.startswith("(") else re.split("[:/]", service)[0]
    return Database(",".join(dict.fromkeys(_address(*pair) for pair in pairs if pair[0])), service.strip("'"))


def aliases(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield each alias of a tnsnames.ora, in lower case, with its connect string.

    python-oracledb's reader is not used: it fails on UTF-16, on `#` within quotes and on a missing IFILE.
    """
    text = re.sub(r'("[^"\n]*")|#.*', lambda match: match[1] or "", read_text(path, errors="replace"))
    entry = ""
    for line in text.splitlines():
        entry += line
        names, _, value = (part.strip() for part in entry.partition("="))
        if not value or value.count("(") > value.count(")"):
            continue
        entry = ""
        if names.lower() != "ifile":
            yield from ((name.strip().lower(), value) for name in names.split(","))
        elif depth < _MAX_INCLUDE_DEPTH and (included := path.parent / value.strip("\"'")).exists():
            yield from aliases(included, depth + 1)


def needs_quotes(name: str) -> bool:
    """Return whether dbt-oracle quotes this header of a seed."""
    return not (name[:1].isalpha() and re.fullmatch(r"[\w$#]+", name)) or name.upper() in _KEYWORDS.split()


def counts_rows(materialized: str | None, language: str) -> bool:
    # Incremental models, view refreshes and Python models run in PL/SQL blocks, whose count is not of their rows.
    return language == "sql" and materialized in ("table", "seed", "snapshot")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _address(host: object, port: object) -> str:
    name = str(host).strip().lower()
    if ":" in name and not name.startswith("["):  # IPv6
        name = f"[{name}]"
    return f"{name}:{port or DEFAULT_PORT}"


def table_fault(columns: Mapping[str, str | None], unnamed: str | None, *, is_view: bool) -> str | None:
    """Return Oracle's error for what a query may have, and a table or a view may not.

    `columns` has each one's type, and `unnamed` is an expression that the query selects with no alias.
    """
    if unnamed:
        return f"ORA-00998: must name this expression with a column alias: {unnamed}"
    if not is_view and (empty := next((name for name, kind in columns.items() if kind in ("VARCHAR2", "CHAR")), None)):
        return f"ORA-01723: zero-length columns are not allowed. Cast the null or the empty text in {empty}"
    return None


def may_be_no_column(error: str, sql: str) -> bool:
    """Return whether ORA-00904 names a function, a package or a field of JSON, and so no column.

    CI may lack the first two, and a stand-in is not known to hold JSON.
    """
    if not (match := re.search(r'ORA-00904: ((?:"[^"]+"\.?)+)', error)):
        return False
    parts = [rf'"?{re.escape(part)}"?' for part in re.findall(r'"([^"]+)"', match[1])]
    is_called = re.search(r"(?i)(?<![\w$#])" + r"\s*\.\s*".join(parts) + r"\s*\((?!\s*\+)", sql)
    # A table's alias stands after the table, where no dot follows it.
    is_alias = re.search(rf'(?i)(?:[\w$#")]\s+|\.){parts[0]}(?![\w$#"]|\s*\.)', sql)
    return len(parts) > 2 or bool(is_called) or (len(parts) == 2 and not is_alias)
