"""What `impact --format json` prints. Fields are only ever added."""

import json

from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.graph.model import Exposure, Table
from dbt_oci_lineage.impact.changes import Change, Comparison
from dbt_oci_lineage.impact.reach import Impact, Use
from dbt_oci_lineage.impact.tags import How, Spread


def as_json(found: Impact | Spread | Comparison) -> str:
    if isinstance(found, Impact):
        content = _impact(found)
    elif isinstance(found, Spread):
        content = _spread(found)
    else:
        content = _comparison(found)
    return json.dumps(content | {"breaking": found.is_breaking}, indent=2, ensure_ascii=False)


def _table(table: Table) -> Json:
    return {"name": table.name, "namespace": table.namespace, "node": table.node}


def _readers(found: Impact | Spread) -> Json:
    def reader(each: Exposure) -> Json:
        return {name: value for name in ("name", "type", "url") if (value := getattr(each, name))}

    return {"exposures": list(map(reader, found.exposures)), "metrics": list(map(reader, found.metrics))}


def _impact(impact: Impact) -> Json:
    content: Json = {"table": _table(impact.table), "column": impact.column, "downstream": list(map(_use, impact.uses))}
    content |= _readers(impact)
    if impact.upstream is not None:
        content["upstream"] = list(map(_use, impact.upstream))
    return content


def _use(use: Use) -> Json:
    return _table(use.table) | {"columns": use.columns, "whole": use.whole}


def _spread(found: Spread) -> Json:
    columns = [
        {"table": _table(h.table), "column": h.column, "how": h.how.name.lower(), "masked": h.how is How.MASKED}
        for h in found.holders
    ]
    return {"tag": found.tag, "columns": columns, **_readers(found)}


def _change(change: Change) -> Json:
    readers = [{"name": each.name, "type": each.type, "node": each.unique_id} for each in change.impact.other_readers]
    verdict = {
        "other_readers": readers,
        "reason": change.reason,
        "breaking": change.is_breaking,
        "accepted": change.is_accepted,
    }
    return _impact(change.impact) | {"change": change.kind, "before": change.before, "after": change.after, **verdict}


def _comparison(found: Comparison) -> Json:
    spread = [
        {"tag": each.tag, "table": _table(each.table), "column": each.column, "accepted": each.is_accepted}
        for each in found.spread or ()
    ]
    return {
        "compared": found.compared,
        "changes": list(map(_change, found.changes)),
        "new": list(map(_table, found.new)),
        "not_compared": [_table(each.table) | {"reason": each.reason} for each in found.not_compared],
        "rebuild": found.rebuild,
        "full_refresh": found.full_refresh,
        "blind_spots": found.blind_spots,
        **({} if found.spread is None else {"spread": spread}),
    }
