"""Finding every mention of an excluded table, and taking it out of an event.

It walks the event's JSON, so it also covers facets and fields that it has never heard of. A text that names such a
table goes, and takes with it the object that it is a field of, since that object may need it.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.events.event import RunEvent, encode_event, typed_event, without_datasets
from dbt_oci_lineage.events.facets import listed, section
from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.secrets.passwords import Span

# Names are compared word by word, so that write_offs is also found in "Write offs", WriteOffs and ref_write_offs_.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_ESCAPE = re.compile(r"\\[nrt]")
_HASH_OR_UUID = re.compile(r"[0-9a-f-]{32,}", re.I)
_NAME_LETTER = r"[\w$#]"
_DOT = r"""[\\"`\]]*(?:\.|\s+\.\s*)[\\"`\[]*"""

REPLACEMENT = "excluded"

_GONE = object()
_OWNERS = ("", "run", "job", "inputs", "outputs")  # the event and its parts stay, whatever field they lose
# By the name of a list: the fields that its items are valid without.
_OPTIONAL = {
    "fields": ("description", "type"),
    "tests": ("description", "type"),
    "assertions": ("description",),
    "transformations": ("description",),
    "exposures": ("type", "url"),
    "owners": ("type",),
}
# An event is not valid without these, so the name is replaced within them. So it is in a job's name and namespace.
_IDENTIFIERS = ("producer", "_producer", "schemaURL", "_schemaURL", "runId")
_FACETS = ("facets", "inputFacets", "outputFacets")
# In our own events, these fields hold only words that we chose.
_OUR_CONSTANTS = frozenset(
    {
        *_IDENTIFIERS,
        *("eventType", "eventTime", "jobType", "integration", "processingType", "subtype", "severity", "status"),
        *("datasetType", "subType", "lifecycleStateChange", "programmingLanguage", "language", "dialect", "command"),
    }
)
# OpenLineage's own words, which do not count even if an excluded table is called `fields` or `event`.
_STRUCTURE = {
    *_OWNERS,
    *_IDENTIFIERS,
    *("description", "type", "url", "eventType", "eventTime", "namespace", "name", "field"),
    *_FACETS,
    *("schema", "fields", "columnLineage", "inputFields", "dataset"),
}


class Mentions:
    def __init__(self, names: Iterable[str], globs: Iterable[str], other_names: Iterable[str]) -> None:
        # `other_names` are those of the tables that are not excluded.
        names, globs = list(names), list(globs)
        names += [_endings(glob)[-1] for glob in globs if not re.search(r"[*?\[]", _endings(glob)[-1])]
        self._names = {"".join(_WORD.findall(ending)).lower() for name in names for ending in _endings(name)}
        self._beginnings = {name[:end] for name in self._names for end in range(1, len(name) + 1)}
        expressions = "|".join(expression for glob in globs for expression in _expressions(glob))
        self._globs = re.compile(rf"(?<!{_NAME_LETTER})(?:{expressions or '(?!)'})(?!{_NAME_LETTER})", re.I)
        self._other_names = list(other_names)
        self._found: dict[str, list[Span]] = {}

    def spans(self, text: str, allowed: Iterable[str] = ()) -> list[Span]:
        """Find where the text names an excluded table.

        A part of a longer name that is allowed, such as my_write_offs, does not count.
        """
        if not (spans := self._all_spans(text)):
            return []
        lower, covers = text.lower(), []
        for name in (*self._longer_names, *allowed):
            if (name := name.lower()) == lower:
                return []
            if name and name in lower:
                covers += [each.span() for each in re.finditer(re.escape(name), lower)]
        return [span for span in spans if not any(span != c and c[0] <= span[0] and span[1] <= c[1] for c in covers)]

    def has_full_name(self, text: str) -> bool:
        """Return whether the text has a name with its schema, and not as a part of a longer word."""
        for start, end in self._all_spans(text):
            if "." in text[start:end] and not re.search(r"\w", text[start - 1 : start] + text[end : end + 1]):
                return True
        return False

    @cached_property
    def _longer_names(self) -> set[str]:
        names = {_endings(name)[-1] for name in self._other_names if " " not in name}
        return {name for name in names if self._all_spans(name) and (0, len(name)) not in self._all_spans(name)}

    def _all_spans(self, text: str) -> list[Span]:
        if text not in self._found:
            if len(self._found) > 20_000:
                self._found.clear()
            readings = () if _HASH_OR_UUID.fullmatch(text) else {text, _ESCAPE.sub("  ", text)}
            self._found[text] = sorted({span for reading in readings for span in self._search(reading)})
        return self._found[text]

    def _search(self, text: str) -> Iterator[Span]:
        yield from (match.span() for match in self._globs.finditer(text))
        words = list(_WORD.finditer(text))
        for first in range(len(words)):
            joined, last = "", first
            while last < len(words) and (joined := joined + words[last][0].lower()) in self._beginnings:
                if joined in self._names:
                    yield words[first].start(), words[last].end()
                last += 1


def _endings(name: str) -> list[str]:
    """Return the name with its schema, and then alone. A file goes by its last part."""
    if "/" in name:
        return [name.rstrip("/").rpartition("/")[2]]
    parts = name.split(".")
    return [".".join(parts[-2:]), parts[-1]]


def _expressions(glob: str) -> Iterator[str]:
    # SQL may leave out a name's first parts. A last part such as `s*` would match too much alone.
    parts = glob.split(".")
    for start in range(max(len(parts) - 1, 1)):
        if "".join(parts[start:]).strip("*?"):
            yield _DOT.join(map(_part_expression, parts[start:]))


def _part_expression(part: str) -> str:
    if part == "*":
        return f"{_NAME_LETTER}+"
    wildcards = {"*": f"{_NAME_LETTER}*", "?": _NAME_LETTER}
    return "".join(wildcards.get(letter) or re.escape(letter) for letter in re.sub(r"\[.+?\]", "?", part))


def without_mentions(event: RunEvent, mentions: Mentions, withheld: dict[str, str]) -> RunEvent | None:
    """Remove the names of excluded tables, or return None for a test that is named after one.

    `withheld` gets each text that goes, with the name that it mentions.
    """
    tables = [table for table in (*event.facts.inputs, *event.facts.outputs) if _is_named_after_one(table, mentions)]
    if event.facts.is_check:  # a table of failures is named after its test
        tables += [
            table for table in event.facts.outputs if mentions.spans(table.name) or mentions.spans(table.node or "")
        ]
    if unwanted := {(table.namespace, table.name) for table in tables}:
        event = without_datasets(event, lambda *name: name in unwanted)
    pruner = _Pruner(mentions, event, withheld)
    if event.facts.node_id.is_test and pruner.spans(event.facts.node or ""):
        return None
    content = msgspec.json.decode(encode_event(event))
    pruned = pruner.pruned(content, "", "")
    return event if pruned == content else replace(typed_event(pruned), facts=event.facts)


def _is_named_after_one(table: TableFacts, mentions: Mentions) -> bool:
    # A producer may name a dataset by its query, or with a database link.
    texts = () if table.node else (table.namespace, table.name)
    return any(mentions.has_full_name(text) or (" " in text and mentions.spans(text)) for text in texts)


def _own_names(event: RunEvent) -> Iterator[str]:
    """Yield the names of the tables and columns that stay.

    They may hold an excluded table's name, and are not that table.
    """
    facts = event.facts
    yield from filter(None, (facts.project, facts.target, facts.project and f"-{facts.project}"))
    yield from ("models/", "seeds/", "snapshots/", "tests/")  # dbt's usual folders, in a file's path
    if facts.retires:  # the catalog has this name already, and nothing else can withdraw the job
        yield event.job.name
    if facts.node and not facts.node_id.is_test and not facts.node_id.is_operation:
        yield from (event.job.name, facts.node)
    for table in (*facts.inputs, *facts.outputs):
        yield from filter(None, (table.namespace, table.name, table.node, table.dataset_id.table))
    for dataset in (*event.inputs, *event.outputs):
        lineage = section(dataset.facets, "columnLineage")
        origins = [
            each for field in section(lineage, "fields").values() for each in listed(section(field), "inputFields")
        ]
        columns = [field.get("name") for field in listed(section(dataset.facets, "schema"), "fields")]
        columns += [
            *section(lineage, "fields"),
            *(each.get("field") for each in (*origins, *listed(lineage, "dataset"))),
        ]
        yield from (name for name in map(str, columns) if re.fullmatch(r"[\w$#]+", name))


class _Pruner:
    def __init__(self, mentions: Mentions, event: RunEvent, withheld: dict[str, str]) -> None:
        self._mentions, self._allowed, self._is_ours = mentions, set(_own_names(event)), event.is_ours
        self._withheld = withheld

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self._mentions.spans(text, self._allowed)

    def pruned(self, value: Any, key: str, owner: str) -> Any:
        if isinstance(value, dict):
            return self._object(value, key)
        if isinstance(value, list):
            items = (self.pruned(item, key, "") for item in value)
            return [item for item in items if item is not _GONE]
        is_constant = key in _OUR_CONSTANTS if self._is_ours else not owner and key in ("eventType", "eventTime")
        if not isinstance(value, str) or is_constant or not (spans := self.spans(value)):
            return value
        is_needed = key in _IDENTIFIERS or (owner == "job" and key in ("name", "namespace"))
        if is_needed:
            return self._replaced(value)
        self._withheld[value] = re.sub(r'["`]', "", value[slice(*spans[0])]).lower()
        return _GONE

    def _object(self, fields: dict[str, Any], key: str) -> Any:
        kept = {}
        for name, value in fields.items():
            is_facet = key in _FACETS and isinstance(value, dict)
            is_structure = name in _STRUCTURE or is_facet or (self._is_ours and key != "fields")
            is_named = not is_structure and self.spans(name)
            left = _GONE if is_named else self.pruned(value, name, key)
            if left is not _GONE:
                kept[name] = left
            elif not (key in _OWNERS or name in _OPTIONAL.get(key, ()) or isinstance(value, dict)):
                return _GONE
        return kept

    def _replaced(self, text: str) -> str:
        parts, shown_from = [], 0
        for start, end in self.spans(text):
            if start >= shown_from:
                parts += [text[shown_from:start], REPLACEMENT]
            shown_from = max(shown_from, end)
        return "".join([*parts, text[shown_from:]])
