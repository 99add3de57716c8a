"""The patterns of `exclude`. One that might not mean what its writer meant is refused, so that nothing is sent."""

import re
from dataclasses import dataclass

from dbt_oci_lineage.settings.values import text

_FORMS = "tag:NAME, tag:KEY=VALUE, package:NAME or a glob of table names, with a final + for all that is downstream"
_KIND = re.compile(r"([A-Za-z_.]+)\s*:(.*)", re.S)
_SEVERAL = re.compile(r"[,;]|\s\S*[:*.]")
_NOT_A_GLOB = re.compile(r"^[+@!~]|^\d+\+|\+\d*$|[\^\\|%{}]|\[[^\]]*$|^(tags?|package)\s*=", re.I)


@dataclass(frozen=True)
class Pattern:
    kind: str  # tag, package, or empty for a table's name
    name: str  # a glob
    value: str | None = None  # of a tag
    has_downstream: bool = False

    def __str__(self) -> str:
        written = f"{self.kind}:{self.name}" if self.kind else self.name
        if self.value is not None:
            written += f"={self.value}"
        return f"{written}+" if self.has_downstream else written


def patterns(value: object) -> tuple[Pattern, ...]:
    written = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):  # YAML reads `tag: pii`, with its space, as a mapping
            written += [f"{kind}:{text(name or '')}" for kind, name in item.items()]
        elif isinstance(value, list):
            written.append(text("" if item is None else item))
        else:
            written += re.split(r"[,;]|(?<![:=\s])\s+(?![=\s])", text(item).strip("[]"))
    return tuple(_pattern(text(each)) for each in written if text(each))


def _pattern(written: str) -> Pattern:
    bare = written.removesuffix("+")
    kind, name, value = "", bare.replace('"', ""), None
    if match := _KIND.fullmatch(bare):
        kind, name = match[1].lower(), text(match[2])
    if kind == "tag" and "=" in name:
        name, _, value = map(text, name.partition("="))
    if _SEVERAL.search(name) or re.search(r"[,;]|\s\S*[:*]", value or ""):
        raise ValueError(f"must have one pattern in each item of its list, not {written!r}")
    if kind not in ("", "tag", "package") or not name or value == "" or _NOT_A_GLOB.search(name):
        raise ValueError(f"must hold {_FORMS}, not {written!r}")
    return Pattern(kind, name, value, has_downstream=bare != written)
