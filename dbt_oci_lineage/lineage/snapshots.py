"""The columns that dbt adds to a snapshot's query."""

from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import Node
from dbt_oci_lineage.lineage.sql.question import DIRECT, TRANSFORMATION, Analysis, Language, Origin, OutputColumn


def with_own_columns(analysis: Analysis, snapshot: Node, language: Language) -> Analysis:
    if analysis.error:
        return analysis
    config = snapshot.config
    unique_key = config.get("unique_key") or []
    updated_at = _origins(analysis, [config.get("updated_at") or ""], language)
    keys = _origins(analysis, unique_key if isinstance(unique_key, list) else [str(unique_key)], language)
    added = {
        "dbt_scd_id": tuple(origin._replace(is_masked=True) for origin in keys + updated_at),
        "dbt_updated_at": updated_at,
        "dbt_valid_from": updated_at,
        "dbt_valid_to": updated_at,
    }
    if config.get("hard_deletes") == "new_record":
        added["dbt_is_deleted"] = ()
    names = config.get("snapshot_meta_column_names") or {}
    own = [OutputColumn(language.spell(names.get(name) or name, False), origins) for name, origins in added.items()]
    return replace(analysis, columns=(*analysis.columns, *own))


def _origins(analysis: Analysis, names: list[str], language: Language) -> tuple[Origin, ...]:
    keys = {language.key(language.spell(name.strip('" '), '"' in name)) for name in names}
    return tuple(
        origin._replace(kind=TRANSFORMATION) if origin.kind in DIRECT else origin
        for column in analysis.columns
        if column.name and language.key(column.name) in keys
        for origin in column.origins
    )
