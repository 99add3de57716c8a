"""What to change on one table or column, and what to leave because it may be a person's."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from dbt_oci_lineage.annotate.record import Written, digest
from dbt_oci_lineage.annotate.wanted import HIDDEN_CAUSE, Wanted
from dbt_oci_lineage.catalog.oci.metadata import DESCRIPTION, HEALTH, LAST_BUILT, CatalogTag, as_stored
from dbt_oci_lineage.graph.model import TableState

# If the record is lost, these two would never be updated again and would turn false. So we also know them by form.
_OUR_FORMS = {
    HEALTH: re.compile(rf"healthy|({'|'.join(TableState)}): (\S+|{HIDDEN_CAUSE})"),
    LAST_BUILT: re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC"),
}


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
    """`texts` and `tags` are the catalog's. `tags` is None if they were not read, since none can change."""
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
