"""The `exclude` setting: keeping tables out of the events that leave this machine."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from dbt_oci_lineage.events.event import RunEvent, map_facets, without_datasets
from dbt_oci_lineage.events.facets import OWN_FACET, Facets, section
from dbt_oci_lineage.events.facts import TableFacts, Tag

_TEXT_FACETS = ("sql", "sourceCode", "errorMessage", "extractionError")
_LISTS_OF_TESTS = {"dataQualityAssertions": "assertions", "test": "tests", OWN_FACET: "brokenTests"}
_WORD = re.compile(r"[\w$#]+")
_EPHEMERAL = re.compile(r"_*dbt__cte__(\w+?)(?:__)?")
# dbt names a generic test after its arguments, as in relationships_a_id__id__ref_b_.
_TEST_ARGUMENT = re.compile(r"(?=_(?:ref|source)_(\w+))")


class Exclusion:
    """An event may name a table without its tags, so each table that matches is remembered for later events."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.tables_met: set[tuple[str, str]] = set()  # excluded tables that were in some event
        self._patterns, self._matched = patterns, set[str]()
        self._tables: set[tuple[str, str]] = set()
        self._nodes: set[str] = set()
        self._jobs: set[tuple[str, str]] = set()
        self._words: set[str] = set()  # by which SQL would name them

    @property
    def unmatched(self) -> tuple[str, ...]:
        return tuple(pattern for pattern in self._patterns if pattern not in self._matched)

    def learn_tables(self, tables: Iterable[TableFacts]) -> None:
        for table in tables if self._patterns else ():
            if self._matches(table.tags, table.node, table.name) or _key(table.namespace, table.name) in self._tables:
                self._tables.add(_key(table.namespace, table.name))
                self._words.add(table.name.rpartition("/" if "/" in table.name else ".")[2].lower())
                if table.node:
                    self._nodes.add(table.node)
                    self._words.add(re.sub(r"\.v\d+$", "", table.node).rpartition(".")[2].lower())

    def learn(self, event: RunEvent) -> None:
        self.learn_tables((*event.facts.inputs, *event.facts.outputs))
        written = [self._is_excluded(dataset.namespace, dataset.name) for dataset in event.outputs]
        if written and (written[0] if event.is_ours and not event.facts.is_check else all(written)):
            self._jobs.add((event.job.namespace, event.job_key))

    def apply(self, event: RunEvent) -> RunEvent | None:
        """None if the job itself is excluded."""
        if not self._patterns:
            return event
        self.learn(event)
        met = {_key(dataset.namespace, dataset.name) for dataset in (*event.inputs, *event.outputs)} & self._tables
        self.tables_met |= met
        if self._is_excluded_job(event):
            return None
        of_tests = {(table.namespace, table.name) for table in event.facts.outputs if self._names_in_test(table.node)}
        event = without_datasets(event, lambda *key: key in of_tests or self._is_excluded(*key))
        return map_facets(event, self._without_mentions)

    def _matches(self, tags: Iterable[Tag], node: str | None, name: str | None = None) -> bool:
        own = {f"tag:{tag.key.lower()}" for tag in tags if tag.value != "false"}
        own |= {f"package:{part.lower()}" for part in (node or "").split(".")[1:2]}
        found = {p for p in self._patterns if p.lower() in own or (name and _matches_glob(name, p))}
        self._matched |= found
        return bool(found)

    def _is_excluded(self, namespace: str, name: str) -> bool:
        return _key(namespace, name) in self._tables or any(_matches_glob(name, glob) for glob in self._patterns)

    def _is_excluded_job(self, event: RunEvent) -> bool:
        node = event.facts.node or ""
        if node in self._nodes or (event.job.namespace, event.job_key) in self._jobs:
            return True
        if node and self._matches(event.facts.tags, node):
            return True
        if node.startswith("unit_test."):  # it has no inputs, and its model's name is in its own
            return self._names_in_text(node.split(".", 2)[2])
        # The tests on one table have it first, and only lose the others.
        tested = event.inputs[:1] if node and not node.startswith("test.") else event.inputs
        return event.facts.is_check and any(self._is_excluded(d.namespace, d.name) for d in tested)

    def _without_mentions(self, facets: Facets) -> Facets:
        kept = {k: facet for k, facet in facets.items() if k not in _TEXT_FACETS or not self._names_in_text(facet)}
        for name, field in _LISTS_OF_TESTS.items():
            if isinstance(tests := section(kept, name).get(field), list):
                others = [test for test in tests if not self._names_in_test(section(test).get("name"))]
                kept[name] = kept[name] | {field: others}
        return kept

    def _names_in_text(self, value: Any) -> bool:
        if isinstance(value, dict | list):
            items = [item for key, item in value.items() if key[:1] != "_"] if isinstance(value, dict) else value
            return any(map(self._names_in_text, items))
        words = set(_WORD.findall(text := str(value).lower()))
        words |= {found[1] for word in words if "__cte__" in word and (found := _EPHEMERAL.fullmatch(word))}
        unusual = (word for word in self._words if not word.isidentifier())
        return bool(words & self._words) or any(word in text for word in unusual) or self._names_in_test(text)

    def _names_in_test(self, name: object) -> bool:
        arguments = _TEST_ARGUMENT.findall(str(name or "").lower())
        return any(f"_{word}_" in f"_{argument}_" for argument in arguments for word in self._words)


def _matches_glob(name: str, glob: str) -> bool:
    """A glob may leave out the first parts of a name, as SQL may."""
    return fnmatchcase(name.lower(), glob.lower()) or fnmatchcase(name.lower(), f"*.{glob.lower()}")


def _key(namespace: str, name: str) -> tuple[str, str]:
    return namespace, name.lower()
