"""A generated dbt project of any size: staging models over undocumented sources, then joins of earlier models."""

import json
import random
from pathlib import Path

import duckdb

COLUMNS = [f"measure_{number}" for number in range(20)]
_EXPRESSIONS = (
    "lhs.{this}",
    "rhs.{this}",
    "lhs.{this}",
    "coalesce(lhs.{this}, rhs.{other})",
    "case when rhs.{other} > 0 then lhs.{this} end",
    "min(rhs.{this}) over (partition by lhs.{other})",
)


_BUILDS_NOTHING = """
{% materialization table, adapter="duckdb" %}
  {% call noop_statement("main", message="OK", code="OK", rows_affected=-1) %}{% endcall %}
  {{ return({"relations": []}) }}
{% endmaterialization %}
"""


def write(folder: Path, models: int, *, is_built: bool = False) -> None:
    """With `is_built`, the tables exist and dbt only compiles each model, which shortens its part of a long measure."""
    dice = random.Random(models)
    sources = [f"feed_{number}" for number in range(max(2, models // 5))]
    files = {
        "dbt_project.yml": "{name: wide, profile: wide, models: {+materialized: table}}",
        "profiles.yml": "wide: {target: dev, outputs: {dev: {type: duckdb, path: wide.duckdb, threads: 4}}}",
        "models/sources.yml": json.dumps({"sources": [{"name": "main", "tables": [{"name": s} for s in sources]}]}),
    }
    for number in range(models):
        files[f"models/model_{number}.sql"] = (
            _staging(sources[number]) if number < len(sources) else _join(number, dice)
        )
    files |= {"macros/table.sql": _BUILDS_NOTHING} if is_built else {}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with duckdb.connect(folder / "wide.duckdb") as database:
        for source in [*sources, *(f"model_{number}" for number in range(models) if is_built)]:
            database.execute(f"create table {source} as select 1 as id, {', '.join(f'1 as {c}' for c in COLUMNS)}")


def _staging(source: str) -> str:
    casts = ", ".join(f"{column}::bigint as {column}" for column in COLUMNS)
    return f"with feed as (select * from {{{{ source('main', '{source}') }}}}) select id, {casts} from feed"


def _join(number: int, dice: random.Random) -> str:
    lhs, rhs = (f"select * from {{{{ ref('model_{parent}') }}}}" for parent in dice.sample(range(number), 2))
    columns = [f"{dice.choice(_EXPRESSIONS).format(this=c, other=dice.choice(COLUMNS))} as {c}" for c in COLUMNS]
    joined = f"select id, {', '.join(columns)} from lhs left join rhs using (id)"
    return f"with lhs as ({lhs}), rhs as ({rhs}), joined as ({joined}) select * from joined"
