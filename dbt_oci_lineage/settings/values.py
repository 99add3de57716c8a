"""Parsers for the values of settings. Each raises ValueError with words that follow the setting's name.

An `exclude` pattern that might not mean what its writer meant is refused, so that nothing is sent.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from dbt_oci_lineage.util.enums import EventType

TRUTH = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(("false", "no", "n", "off", "0"), False)

_FORMS = "tag:NAME, tag:KEY=VALUE, package:NAME or a glob of table names, with a final + for all that is downstream"
_KIND = re.compile(r"([A-Za-z_.]+)\s*:(.*)", re.S)
_SEVERAL = re.compile(r"[,;]|\s\S*[:*.]")
_NOT_A_GLOB = re.compile(r"^[+@!~]|^\d+\+|\+\d*$|[\^\\|%{}]|\[[^\]]*$|^(tags?|package)\s*=", re.I)


MISSING = object()  # stands for the value of a flag that was given none

_CATALOG_OCID = re.compile(r"ocid1\.datacatalog\.[a-z0-9]+\.[a-z0-9-]*\.[a-z0-9._-]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PASTED_AROUND = " \t\r\n\"'`\u00a0\u200b\ufeff\u2018\u2019\u201c\u201d"

RenameRule = tuple[re.Pattern[str], str]


class BucketAddress(NamedTuple):
    bucket: str
    namespace: str
    prefix: str  # with no slash at either end

    def __str__(self) -> str:
        return f"oci://{self.bucket}@{self.namespace}/{self.prefix}".rstrip("/")


def plain(word: object) -> str:
    """Return one spelling for `catalog_id`, `catalogId` and `CATALOG-ID`."""
    return re.sub(r"[\W_]", "", str(word).lower())


def text(value: object) -> str:
    if value is MISSING:
        raise ValueError("needs a value")
    if isinstance(value, dict | list):
        raise ValueError("must be one value")
    if "{{" in str(value):
        raise ValueError("cannot hold Jinja; set its DBT_OCI_ variable instead")
    return str(value).strip(_PASTED_AROUND)


def path(value: object) -> Path:
    try:
        return Path(text(value)).expanduser()
    except RuntimeError:
        raise ValueError("names a home folder that does not exist") from None


def bucket_or_folder(value: object) -> BucketAddress | Path:
    if match := re.fullmatch(r"oci://([\w.-]+)@([\w-]+)(/[^\x00-\x1f]{0,800})?", text(value), re.I | re.A):
        return BucketAddress(match[1], match[2], (match[3] or "").strip("/"))
    if re.match(r"\w{2,}:|[\w.-]+@", text(value)):
        raise ValueError(f"must be oci://BUCKET@NAMESPACE/PREFIX or a folder, not {text(value)!r}")
    return path(value)


def switch(value: object) -> bool:
    if (word := text(value).lower()) not in TRUTH:
        raise ValueError(f"must be true or false, not {word!r}")
    return TRUTH[word]


def seconds(value: object) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?s?", text(value))
    if not match or not float(match[1]):
        raise ValueError(f"must be a number of seconds above 0, not {text(value)!r}")
    return float(match[1])


def days(value: object) -> float:
    if not (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(d|days?)?", text(value))):
        raise ValueError(f"must be a number of days, not {text(value)!r}")
    return float(match[1])


def concurrency(value: object) -> int:
    if not text(value).isdecimal() or not 1 <= int(text(value)) <= 128:
        raise ValueError(f"must be a whole number from 1 to 128, not {text(value)!r}")
    return int(text(value))


def one_of(*choices: str, **aliases: str) -> Callable[[object], str]:
    meanings = {plain(choice): choice for choice in choices} | {plain(k): choice for k, choice in aliases.items()}

    def parse(value: object) -> str:
        if plain(text(value)) not in meanings:
            raise ValueError(f"must be one of {', '.join(choices)}, not {text(value)!r}")
        return meanings[plain(text(value))]

    return parse


def words(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else re.split(r"[,;\s]+", text(value).strip("[]"))
    return tuple(word for word in map(text, items) if word)


def event_types(value: object) -> tuple[EventType, ...]:
    return tuple(EventType(one_of(*EventType)(word)) for word in words(value))


def catalog_id(value: object) -> str:
    ocid = text(value).lower()
    if _UUID.fullmatch(ocid):
        raise ValueError("holds a data asset's key; swap it with data_asset_key")
    if not _CATALOG_OCID.fullmatch(ocid):
        raise ValueError(f"must be the catalog's OCID, like ocid1.datacatalog.oc1.iad.aaaa..., not {text(value)!r}")
    return ocid


def data_asset_key(value: object) -> str:
    key = text(value).lower()
    if _CATALOG_OCID.fullmatch(key):
        raise ValueError("holds the catalog's OCID; swap it with catalog_id")
    if not _UUID.fullmatch(key):
        raise ValueError(f"must be the key on the data asset's page, a UUID, not {text(value)!r}")
    return key


def url(value: object) -> str:
    address = text(value).rstrip("/")
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.port == 0:
        raise ValueError("must be a URL like https://datacatalog.us-ashburn-1.oci.oraclecloud.com")
    return address


def renames(value: object) -> tuple[RenameRule, ...]:
    rules = []
    for rule in value if isinstance(value, list) else [value]:
        parts = {plain(key): str(part or "") for key, part in rule.items()} if isinstance(rule, dict) else {}
        if set(parts) != {"from", "to"}:
            raise ValueError("must be a list of {from: REGEX, to: TEXT}")
        try:
            pattern = re.compile(parts["from"])
            pattern.sub(parts["to"], "")
        except (re.error, IndexError) as error:
            raise ValueError(f"has a bad rule for {parts['from']!r}: {error}") from None
        rules.append((pattern, parts["to"]))
    return tuple(rules)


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
