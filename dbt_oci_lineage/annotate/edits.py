"""Planning the edits of a harvested table and making them, while leaving what may be a person's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.annotate.record import THE_TABLE, Written, digest
from dbt_oci_lineage.annotate.wanted import HIDDEN_CAUSE, Wanted, WantedTable
from dbt_oci_lineage.answers.graph.model import TableState
from dbt_oci_lineage.catalog.oci.metadata import (
    CHANGED_SINCE_READ,
    DESCRIPTION,
    HEALTH,
    LAST_BUILT,
    PROPERTIES,
    Address,
    CatalogObject,
    CatalogTag,
    Metadata,
    as_stored,
)
from dbt_oci_lineage.catalog.oci.resources import CallFailed

# If the record is lost, these two would never be updated again and would turn false. So we also know them by form.
_OUR_FORMS = {
    HEALTH: re.compile(rf"healthy|({'|'.join(TableState)})(: (\S+|the test \S+ failed( on \S+)?|{HIDDEN_CAUSE}))?"),
    LAST_BUILT: re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC"),
}

_TRIES = 5  # of an update, while someone else keeps editing
_CONFLICT = 409


class Edit(Struct, frozen=True):
    old: Mapping[str, str]  # the catalog's texts, by field
    new: Mapping[str, str]  # those that are to change
    kept: tuple[str, ...]  # fields that differ from dbt's, and are a person's
    added_tags: tuple[str, ...]
    removed_tags: tuple[CatalogTag, ...]
    before: Written  # what of ours the catalog holds now

    @property
    def changes_something(self) -> bool:
        return bool(self.new or self.added_tags or self.removed_tags)

    @property
    def during(self) -> Written:
        """Return what may be ours if the run is killed."""
        new = {field: (*self.before.digests.get(field, ()), digest(text)) for field, text in self.new.items() if text}
        return Written({**self.before.digests, **new}, (*self.before.tags, *self.added_tags))

    @property
    def after(self) -> Written:
        digests = {field: listed for field, listed in self.before.digests.items() if field not in self.new}
        digests |= {field: (digest(text),) for field, text in self.new.items() if text}
        removed = {_name(tag) for tag in self.removed_tags}
        return Written(digests, (*(tag for tag in self.before.tags if tag.lower() not in removed), *self.added_tags))


def edit_for(
    wanted: Wanted, texts: Mapping[str, str], tags: Sequence[CatalogTag] | None, written: Written, *, overwrites: bool
) -> Edit:
    # `texts` and `tags` are the catalog's. `tags` is None if they were not read, since none can change.
    new, kept = {}, []
    for field, text in wanted.texts.items():
        old = texts.get(field, "")
        if as_stored(old) == as_stored(text):
            continue
        has_our_form = bool(text and field in _OUR_FORMS and _OUR_FORMS[field].fullmatch(old))
        if not old.strip() or written.has(field, old) or has_our_form or (overwrites and text and field == DESCRIPTION):
            new[field] = text
        elif text:
            kept.append(field)

    digests = {field: listed for field, listed in written.digests.items() if field not in texts}
    digests |= {field: (digest(text),) for field, text in texts.items() if written.has(field, text)}
    if tags is None or wanted.tags is None:
        return Edit(texts, new, tuple(kept), (), (), Written(digests, written.tags))
    present = {_name(tag) for tag in tags}
    plain = [tag for tag in tags if not tag.term_key]  # the others are links to glossary terms
    ours = tuple(name for name in written.tags if name.lower() in map(_name, plain))
    unwanted = {name.lower() for name in ours} - {name.lower() for name in (*wanted.tags, *wanted.unknown_tags)}
    added = tuple(name for name in wanted.tags if name.lower() not in present)
    removed = tuple(tag for tag in plain if _name(tag) in unwanted)
    return Edit(texts, new, tuple(kept), added, removed, Written(digests, ours))


def _name(tag: CatalogTag) -> str:
    return (tag.name or "").lower()


class Plan(Struct, frozen=True):
    """The edit that is planned for one table or column."""

    table: str  # its key in the record
    column: str
    label: str
    address: Address
    wanted: Wanted
    edit: Edit
    item: CatalogObject
    etag: str | None  # a list of columns has none

    @property
    def sets_properties(self) -> bool:
        return any(field in PROPERTIES for field in self.edit.new)


class Editor(Struct, frozen=True):
    """Reads and edits harvested tables in the catalog. Each method raises CallFailed."""

    metadata: Metadata
    overwrites: bool
    properties: Mapping[str, str]  # the keys of those of ours that exist, by name

    def plans(
        self, key: str, address: Address, table: WantedTable, written: Mapping[str, Written]
    ) -> tuple[list[Plan], list[str]]:
        """Return the plans, and the columns that have something to write but are not harvested."""

        def plan(column: str, label: str, at: Address, wanted: Wanted, item: CatalogObject, etag: str | None) -> Plan:
            ours = written.get(column, Written())
            tags = self.metadata.tags(at) if wanted.tags is not None and (wanted.tags or ours.tags) else None
            edit = edit_for(wanted, self._texts(at, item), tags, ours, overwrites=self.overwrites)
            return Plan(key, column, label, at, wanted, edit, item, etag)

        plans = [plan(THE_TABLE, table.label, address, table.itself, *self.metadata.item(address))]
        unmatched = {name: None for name, wanted in table.columns.items() if wanted.has_content}
        if not unmatched and written.keys() <= {THE_TABLE}:
            return plans, []
        for attribute, name in _matched(self.metadata.attributes(address), table.columns):
            wanted = table.columns[name] if name else table.other_columns
            label, at = f"{table.label}.{name or attribute.name}", address._replace(attribute=attribute.key)
            plans.append(plan(attribute.name, label, at, wanted, attribute, None))
            unmatched.pop(name or "", None)
        return plans, [f"{table.label}.{name}" for name in unmatched]

    def apply(self, plan: Plan) -> Plan:
        """Make the edit, and return the plan with the edit that was really made."""
        edit = self._update(plan) if plan.edit.new else plan.edit
        added = tuple(name for name in plan.edit.added_tags if self._add_tag(plan.address, name))
        for tag in plan.edit.removed_tags:
            self._delete_tag(plan.address, tag)
        before = Written(edit.before.digests, plan.edit.before.tags)
        return replace(plan, edit=replace(edit, added_tags=added, removed_tags=plan.edit.removed_tags, before=before))

    def _update(self, plan: Plan) -> Edit:
        """Update the item. If it has changed since it was read, read it again and decide again."""
        item, etag, edit = plan.item, plan.etag, plan.edit
        tries = 0
        while True:
            if etag is None:
                item, etag = self.metadata.item(plan.address)
                edit = edit_for(
                    plan.wanted, self._texts(plan.address, item), None, plan.edit.during, overwrites=self.overwrites
                )
            try:
                if edit.new:
                    self.metadata.update(plan.address, item, etag, edit.new, self.properties)
                return edit
            except CallFailed as error:
                etag, tries = None, tries + 1
                if error.status != CHANGED_SINCE_READ or tries == _TRIES:
                    raise

    def _add_tag(self, address: Address, name: str) -> bool:
        """Add the tag, and return False if someone else has just added it."""
        try:
            self.metadata.add_tag(address, name)
        except CallFailed as error:
            # A conflict may also mean a missing right.
            if error.status != _CONFLICT or not any(tag.name == name for tag in self.metadata.tags(address)):
                raise
            return False
        return True

    def _delete_tag(self, address: Address, tag: CatalogTag) -> None:
        try:
            self.metadata.delete_tag(address, tag)
        except CallFailed as error:
            if not error.is_denied or tag in self.metadata.tags(address):  # or else it is gone already
                raise

    def _texts(self, address: Address, item: CatalogObject) -> dict[str, str]:
        return {DESCRIPTION: item.description or ""} if address.attribute else item.texts(self.properties)


def _matched(
    attributes: list[CatalogObject], columns: Mapping[str, Wanted]
) -> Iterator[tuple[CatalogObject, str | None]]:
    """Yield each attribute with dbt's name for it.

    Another letter case counts only if no other column could be meant.
    """
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in columns:
        spellings[name.lower()].append(name)
    harvested = Counter(attribute.name.lower() for attribute in attributes)
    for attribute in attributes:
        alike = spellings[attribute.name.lower()]
        if attribute.name in columns:
            yield attribute, attribute.name
        else:
            yield attribute, alike[0] if len(alike) == harvested[attribute.name.lower()] == 1 else None
