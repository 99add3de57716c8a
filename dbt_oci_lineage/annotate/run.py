"""Reading every table, recording what is about to be written, writing it, and recording what was."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from dbt_oci_lineage.annotate.edits import Editor, Plan
from dbt_oci_lineage.annotate.matching import Matches
from dbt_oci_lineage.annotate.record import AnnotationRecord, Written, WrittenTable
from dbt_oci_lineage.annotate.wanted import Wanted
from dbt_oci_lineage.catalog.oci.metadata import DESCRIPTION, PROPERTIES, Metadata
from dbt_oci_lineage.catalog.oci.resources import CallFailed
from dbt_oci_lineage.util.threads import Progress

T = TypeVar("T")

_MOST_FAILURES = 20  # after so many, the rest would fail too


class AnnotationRun:
    def __init__(
        self,
        metadata: Metadata,
        matches: Matches,
        record: AnnotationRecord,
        *,
        overwrites: bool,
        concurrency: int,
        progress: Progress,
    ) -> None:
        self.failures: dict[str, list[str]] = defaultdict(list)
        self.not_tried = 0
        self.skipped_columns: list[str] = []
        self._metadata, self._tables, self._record = metadata, matches.tables, record
        self._concurrency, self._progress = concurrency, progress
        self._editor = Editor(metadata, overwrites, {})

    def read(self) -> list[Plan]:
        if not self._tables:
            return []
        can_read_properties = self._try_properties(self._metadata.properties)
        tasks = []
        for key, (address, table) in self._tables.items():
            if not can_read_properties:
                table = replace(table, itself=_without_properties(table.itself))
            written = self._record.tables[key].items if key in self._record.tables else {}
            tasks.append((table.label, partial(self._editor.plans, key, address, table, written)))
        plans = []
        for of_table, skipped_columns in self._in_parallel(tasks):
            plans += of_table
            self.skipped_columns += skipped_columns
        return plans

    def write(self, plans: list[Plan]) -> list[Plan]:
        """Carry out the plans, and return those that succeeded or needed no write."""
        types = {plan.item.type_key or "" for plan in plans if plan.sets_properties}
        if types and not self._try_properties(partial(self._prepare_properties, types)):
            plans = list(map(_without_property_edits, plans))
        # Recorded first, so that a run which is killed still knows its own texts.
        ours = {(plan.table, plan.column): plan.edit.during for plan in plans}
        self._save(ours, being_written={plan.table for plan in plans if plan.edit.changes_something})
        done = [plan for plan in plans if not plan.edit.changes_something]
        tasks = [(plan.label, partial(self._editor.apply, plan)) for plan in plans if plan.edit.changes_something]
        done += self._in_parallel(tasks)
        self._save(ours | {(plan.table, plan.column): plan.edit.after for plan in done})
        return done

    def _prepare_properties(self, types: Iterable[str]) -> Mapping[str, str]:
        keys = self._editor.properties
        if len(keys) < len(PROPERTIES):
            keys = self._metadata.create_properties()
        for type_key in filter(None, types):
            self._metadata.associate(type_key, keys)
        return keys

    def _try_properties(self, find_keys: Callable[[], Mapping[str, str]]) -> bool:
        """Return False if the custom properties are refused. Descriptions and tags are still worth writing."""
        try:
            self._editor = replace(self._editor, properties=find_keys())
        except CallFailed as error:
            self.failures[str(error)].append("the custom properties")
            return False
        return True

    def _save(self, ours: Mapping[tuple[str, str], Written], being_written: Collection[str] = ()) -> None:
        items: dict[str, dict[str, Written]] = {key: {} for key, _ in ours}
        for (key, column), written in ours.items():
            if written != Written():
                items[key][column] = written
        tables, run_id = {}, uuid.uuid4().hex
        for key, of_table in items.items():
            _, table = self._tables[key]
            run = run_id if key in being_written else None
            tables[key] = WrittenTable(table.node, table.name, of_table, self._record.target, run)
        self._record.save(tables)

    def _in_parallel(self, tasks: Sequence[tuple[str, Callable[[], T]]]) -> Iterator[T]:
        """Yield the results of those that succeed. Each task has a label."""
        pool, failed = ThreadPoolExecutor(self._concurrency), 0
        try:
            labels = {pool.submit(task): label for label, task in tasks}
            for number, future in enumerate(as_completed(labels), 1):
                self._progress(number, len(tasks))
                try:
                    yield future.result()
                except CancelledError:
                    self.not_tried += 1
                except CallFailed as error:
                    self.failures[str(error)].append(labels[future])
                    failed += 1
                    if failed == _MOST_FAILURES:
                        for each in labels:
                            each.cancel()
        finally:
            pool.shutdown(cancel_futures=True)


def _without_properties(wanted: Wanted) -> Wanted:
    return replace(wanted, texts=_only_description(wanted.texts))


def _without_property_edits(plan: Plan) -> Plan:
    edit = replace(plan.edit, new=_only_description(plan.edit.new))
    return replace(plan, wanted=_without_properties(plan.wanted), edit=edit)


def _only_description(texts: Mapping[str, str]) -> dict[str, str]:
    return {field: text for field, text in texts.items() if field == DESCRIPTION}
