"""`impact`: following one name through the graph, or comparing a build with its baseline."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Graph
from dbt_oci_lineage.graph.not_run import with_every_node
from dbt_oci_lineage.impact import reach, tags
from dbt_oci_lineage.impact.selectors import plain_name
from dbt_oci_lineage.impact.subject import subject
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

if TYPE_CHECKING:
    from dbt_oci_lineage.impact.changes import Comparison
    from dbt_oci_lineage.impact.compiled import Compiled

log = logging.getLogger(__name__)


def follow(graph: Graph, name: str, with_expressions: bool) -> reach.Impact | tags.Spread:
    graph = with_every_node(graph)
    if name.startswith("tag:"):
        return tags.spread(graph.with_older_rows(), name.removeprefix("tag:"))
    if not (asks_upstream := re.fullmatch(r"\d*\+(.+)", name)):
        return reach.of_name(graph, name)
    from dbt_oci_lineage.impact.origins import origins_of  # sqlglot is slow to import

    name = asks_upstream[1]
    if name.startswith("tag:"):
        raise UserError(f"A leading + takes one table, column or exposure. `dbt-oci impact {name}` lists the columns.")
    above = origins_of(subject(graph.with_older_rows(), name), with_expressions)
    if re.search(r"\+\d*$", name):
        return replace(reach.of_name(graph, name), upstream=above.upstream, steps=above.steps)
    return above


def compare_builds(
    baseline: Graph, current: Graph, accept: Sequence[str], compiled: "Compiled | None", tags: Sequence[str]
) -> "Comparison":
    from dbt_oci_lineage.impact.changes import is_called
    from dbt_oci_lineage.impact.compare import compare

    if current.error:
        raise UserError(
            f"Nothing was compared, because dbt's last run failed before any node: {one_line(current.error)}"
        )
    both = dataclasses.replace(baseline, projects=(*baseline.projects, *current.projects))
    names = {given: plain_name(both, given) for given in accept}
    found = compare(baseline, current, list(names.values()), compiled, tags)
    for given, name in names.items():
        is_spread = any(is_called(each.table, each.column, name) for each in found.spread or ())
        if not (is_spread or any(change.is_breaking and change.is_called(name) for change in found.changes)):
            log.warning("--accept %s matches no breaking change.", given)
    return found
