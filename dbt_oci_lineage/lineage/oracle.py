"""Oracle's names: the hosts and service of a database, however the profile reaches it, and what must be quoted."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.files import read_text

DEFAULT_PORT = "1521"
_HOST = re.compile(r"(\[[^\]]*\]|[^:,;\s]+)(?::(\d+))?")
_MAX_INCLUDE_DEPTH = 4
# The reserved words that people name columns with.
_RESERVED = re.compile(
    "admin|block|body|cache|change|check|close|cluster|column|comment|contents|count|current|cycle|database|date|default"
    "|desc|end|events|file|from|function|group|groups|index|indicator|initial|instance|key|language|layer|level|link"
    "|manual|max|min|mode|module|new|next|normal|number|offline|old|online|open|option|order|package|plan|precision"
    "|primary|private|procedure|profile|public|quota|raw|read|resource|role|roles|row|rows|schema|section|segment"
    "|sequence|session|set|share|size|snapshot|sort|start|statistics|stop|storage|sum|system|table|thread|time|to"
    "|transaction|uid|user|values|view|work",
    re.I,
)


@dataclass(frozen=True)
class Database:
    addresses: str  # host:port, with commas between several
    service: str


def locate(connection: Mapping[str, Any]) -> Database:
    """In dbt-oracle's order of precedence."""
    if not connection.get("connection_string") and connection.get("host"):
        return Database(_address(connection["host"], connection.get("port")), str(connection.get("service") or ""))
    text = str(connection.get("connection_string") or connection.get("tns_name") or "").strip()
    if re.search(r"[(/:]", text):
        return parse(text)
    folders = [Path(folder) for name in ("CONFIG_DIR", "TNS_ADMIN") if (folder := os.getenv(name))]
    folders += [Path(home, "network", "admin")] if (home := os.getenv("ORACLE_HOME")) else []
    for path in (folder / "tnsnames.ora" for folder in folders):
        if path.exists() and (entry := dict(aliases(path)).get(text.lower())):
            return parse(entry)
    raise UserError(
        f"The Oracle alias {text!r} is in no tnsnames.ora, so its tables cannot be named. "
        "Set TNS_ADMIN to the folder that holds the file."
    )


def parse(text: str) -> Database:
    """A connect descriptor, or an Easy Connect string."""
    text = re.sub(r"^[^(?]*@", "", text.strip())
    return _descriptor(text) if text.startswith("(") else _easy_connect(text)


def aliases(path: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each alias of a tnsnames.ora, in lower case, with what it stands for."""
    text = re.sub(r'("[^"\n]*")|#.*', lambda found: found[1] or "", read_text(path, errors="replace"))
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
    """Whether dbt-oracle quotes this header of a seed."""
    return not re.fullmatch(r"[A-Za-z][\w$#]*", name) or bool(_RESERVED.fullmatch(name))


def _descriptor(text: str) -> Database:
    def value(name: str, within: str) -> str:
        found = re.search(rf"\(\s*{name}\s*=([^()]*)\)", within, re.I)
        return found[1].strip().strip("\"'") if found else ""

    parts = re.split(r"\(\s*address\s*=", text, flags=re.I)[1:]
    addresses = [_address(value("host", part), value("port", part)) for part in parts if value("host", part)]
    service = value("service_name", text) or value("sid", text) or value("instance_name", text)
    return Database(",".join(dict.fromkeys(addresses)), service)


def _easy_connect(text: str) -> Database:
    hosts, _, path = re.sub(r"^(\w+:)?//", "", text.partition("?")[0]).partition("/")
    if not path and (with_sid := re.fullmatch(r"([^:]+:\d+):([\w.$#]+)", hosts)):
        hosts, path = with_sid.groups()
    addresses: list[str] = []
    port = ""
    for host, own_port in reversed(_HOST.findall(hosts)):  # a port also serves the hosts listed before it
        port = own_port or port
        addresses.insert(0, _address(host, port))
    return Database(",".join(dict.fromkeys(addresses)), re.split("[:/]", path)[0].strip())


def _address(host: object, port: object) -> str:
    name = str(host).strip().lower()
    return f"{f'[{name}]' if ':' in name and name[0] != '[' else name}:{port or DEFAULT_PORT}"
