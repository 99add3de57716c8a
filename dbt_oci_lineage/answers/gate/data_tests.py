"""The warehouse's answer for each data test that a change reaches, and the hooks that only a build can check."""

from collections import Counter
from collections.abc import Iterator, Mapping

from dbt_oci_lineage.answers.gate.edits import Edits, Findings
from dbt_oci_lineage.answers.gate.warehouse import DescribedTables, StandInWarehouse, shown_error
from dbt_oci_lineage.dbt.model import Node
from dbt_oci_lineage.dbt.runner.waiting import RefusedError
from dbt_oci_lineage.events.ids import NodeId, ResourceType


class DataTests:
    def __init__(self, edits: Edits, warehouse: StandInWarehouse, old: DescribedTables, findings: Findings) -> None:
        self._edits, self._warehouse, self._old, self._findings = edits, warehouse, old, findings

    def check(self, altered: set[str], unknown: Mapping[str, str]) -> None:
        """Describe each test that is new or edited, or that reads a table whose columns are `altered`."""
        edits, findings = self._edits, self._findings
        edited = _edited_code(edits)
        for id, test in edits.manifest.nodes.items():
            if test.kind is not ResourceType.TEST:
                continue
            parents = [edits.ids[parent.unique_id] for parent in edits.manifest.ancestors(test)]
            if id not in edited and altered.isdisjoint(parents):
                continue
            if not unknown.keys().isdisjoint(parents):  # that table is listed, and the test goes by its words
                continue
            if (why := self._describe(test, parents, is_edited=id in edited)) and id in edited:
                findings.code_not_compared[id] = why

    def _describe(self, test: Node, parents: list[str], *, is_edited: bool) -> str | None:
        """Record the warehouse's verdict, or return why it gives none."""
        id, calculation = test.unique_id, test.config.get("fail_calc", "count(*)")
        rendering = self._warehouse.render(id)
        if rendering.sql.rstrip().endswith(";"):
            self._findings.tests[id] = "its SQL ends with a semicolon, and dbt puts that in a subquery"
            return None
        sql = f"select {calculation} as failures from ({rendering.sql}\n) dbt_internal_test"
        if rendering.refusal or not self._warehouse.can_describe(sql):
            return rendering.refusal or "its SQL is not a plain query"
        try:
            if rendering.error:
                raise RefusedError(rendering.error)
            self._warehouse.describe(sql)
            self._findings.tests[id] = None
        except RefusedError as refusal:
            # The control: an unedited test is at fault only if this target accepts it over production's columns.
            has_control = not is_edited and not rendering.error
            is_unsure = rendering.is_made_from_rows or (has_control and not self._warehouse.accepts(sql, self._old))
            if is_unsure or self._warehouse.may_be_its_own_lack(str(refusal), sql, parents, has_control=has_control):
                return f"this target may lack what production has: {shown_error(str(refusal))}"
            self._findings.tests[id] = shown_error(str(refusal))
        return None


def with_new_hooks(edits: Edits) -> Iterator[str]:
    """Yield the unique id of each new or edited hook of the project, and of each node that has such a hook."""
    earlier, project = edits.earlier, edits.match.project
    edited = _edited_code(edits)
    yield from (id for id in sorted(edited) if NodeId.of(id).is_operation)
    if not (earlier and project):
        return
    # A hook that production runs for several nodes, as from dbt_project.yml, is no news on one more.
    uses = Counter(hook for node in earlier.nodes.values() for hook in node.hook_hashes)
    for id, node in edits.nodes.items():
        was = edits.match.earlier_node(id)
        new = edits.match.node(id).hook_hashes - (was.hook_hashes if was else frozenset())
        is_new = any(uses[hook] < 2 for hook in new) if earlier.code_hashes is not None else node.unique_id in edited
        if is_new and edits.is_edited(id) is not False:
            yield node.unique_id


def _edited_code(edits: Edits) -> set[str]:
    """Find the tests and hooks that production lacks in this form. A baseline with no hashes has only their words."""
    earlier, project = edits.earlier, edits.match.project
    if not (earlier and project):
        return set()
    if earlier.code_hashes is not None:
        known = set(earlier.code_hashes.values())  # a hook's id changes with its place in the list
        return {id for id, code_hash in (project.code_hashes or {}).items() if code_hash not in known}
    was, now = ({r for readers in (each.code_readers or {}).values() for r in readers} for each in (earlier, project))
    reworded = {reader.key for reader in now - was} if earlier.is_detailed else set()
    return reworded | (set() if earlier.checks is None else set(project.checks or ()) - earlier.checks)
