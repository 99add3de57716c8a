"""Whether tests, hooks and functions find their columns in production's next build, by their SQL or their words."""

from collections import defaultdict
from collections.abc import Sequence

from dbt_oci_lineage.answers.gate.comparison import BuildFault, ChangeKind
from dbt_oci_lineage.answers.gate.logic import missing_in
from dbt_oci_lineage.answers.gate.next_build import NextBuild, names_of
from dbt_oci_lineage.dbt.code_readers import COLUMN_TEST, UNIT_TEST
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.warehouses import types


class CodeReaders:
    def __init__(self, build: NextBuild) -> None:
        self._build, self._match = build, build.match
        self._verdicts = build.compiled.tests if build.compiled else {}  # the warehouse's

    def check(self) -> None:
        """Add the faults that they would meet to the build's."""
        match = self._match
        readers = (match.project.code_readers if match.project else None) or {}
        tables = defaultdict(list)
        for unique_id, of_node in readers.items():
            for reader in of_node:
                tables[reader.key].append(match.ids.get(unique_id, unique_id))
        for unique_id, of_node in readers.items():
            id = match.ids.get(unique_id, unique_id)
            for reader in of_node if self._build.next.get(id) is not None else ():
                for name in sorted(self._missing(id, reader, [other for other in tables[reader.key] if other != id])):
                    self._build.note_missing([id], name, reader)
                if self._is_unit_test_of(id, reader):
                    self._check_given(id, reader, tables[reader.key])

    def _is_unit_test_of(self, id: str, reader: Exposure) -> bool:
        model = NodeId.of(self._match.unique_id(id))
        return reader.type == UNIT_TEST and NodeId.of(reader.key).parent_name == model.name

    def _check_given(self, id: str, test: Exposure, given: Sequence[str]) -> None:
        match, was = self._match, self._match.earlier_node(id)
        for parent in sorted(set(match.node(id).parents) - set(was.parents)) if was else ():
            if match.ids.get(parent, parent) not in given and NodeId.of(parent).may_have_table:
                why = f"its unit test {test.name} gives no rows for {NodeId.of(parent).label}"
                self._build.faults.append(BuildFault(id, None, ChangeKind.INVALID, why, test))

    def _missing(self, id: str, reader: Exposure, other_tables: Sequence[str]) -> set[str]:
        build, named = self._build, set(reader.columns or ())
        in_table = set(build.next[id] or ())
        selected = set(names_of(build.differences.table(id)) or in_table)
        # A column that stays in a table, and that its query has lost, is null in new rows.
        columns = in_table & selected
        if self._is_unit_test_of(id, reader):
            columns = selected  # its expected rows are compared with the model's query
        lost = named & ({*(build.old.get(id) or ()), *build.ignored[id]} - columns)
        if reader.type in (COLUMN_TEST, UNIT_TEST):
            return named - columns if self._is_new(id, reader) and self._is_judged(id) else lost
        if reader.key not in self._verdicts and (retyped := named & self._of_another_family(id)):
            what = "its hook" if reader.key == self._match.unique_id(id) else f"the {reader.type} {reader.name}"
            build.not_compared[id] = f"{what} may fail on the new type of {min(retyped)}"
        if self._verdicts.get(reader.key, "not asked") is None:  # the warehouse has accepted it
            lost &= in_table
        if lost and (needed := self._needed_by_sql(id, reader, columns)) is not None:
            return lost & needed
        return lost - {name for other in other_tables for name in build.next.get(other) or ()}

    def _needed_by_sql(self, id: str, reader: Exposure, columns: set[str]) -> set[str] | None:
        """Return what a test's SQL takes from this table, which lacks it. None: its SQL cannot be followed."""
        match = self._match
        if not (match.project and (sql := match.project.test_sql.get(reader.key))):
            return None
        tables = {node.lower(): table for node, table in match.ids.items() if f'"{node}"' in sql}
        known = {
            node: sorted(columns) if table == id else self._build.next.get(table) or ()
            for node, table in tables.items()
        }
        if (missing := missing_in(sql, match.latest(id).rules, known)) is None:
            return None
        return {name for nodes, name in missing if id in map(tables.get, nodes)}

    def _is_new(self, id: str, reader: Exposure) -> bool:
        earlier, was = self._match.earlier, self._match.earlier_node(id)
        if not (earlier and earlier.code_readers is not None):
            return False
        return reader not in earlier.code_readers.get(was.unique_id if was else id, ())

    def _of_another_family(self, id: str) -> set[str]:
        """Return columns that change from text to a number, say."""
        if not (retyped := self._build.differences.retyped(id)):
            return set()
        old = {column.name.lower(): column.type or "" for column in self._match.before.tables[id].columns}
        return {name for name, new in retyped.items() if types.family(new) != types.family(old[name])}

    def _is_judged(self, id: str) -> bool:
        """Return whether its columns in the next build are known, and are not merely the baseline's."""
        earlier = self._match.before.tables.get(id)
        is_unedited = earlier and (
            not earlier.definition or earlier.definition.checksum == self._match.node(id).checksum
        )
        return id not in self._build.not_compared and (id in self._match.built or bool(is_unedited))
