"""A small dbt project with every kind of model, and seeded edits to it."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

WAREHOUSE = """
create schema raw;
create table raw.orders as select i::int as id, (i % 3)::int as shop_id, (i * 10)::int as amount, 'new' as status,
    'note ' || i as note, timestamp '2026-01-01' + to_days(i::int) as seen from range(1, 7) t(i);
create table raw.shops as select i::int as id, 'shop ' || i as title, 'north' as region, 'a' as grade,
    timestamp '2026-01-01' as seen from range(3) t(i);
"""
# Rows that arrive before production's next build, so that incremental models and snapshots have something to merge.
NEW_ROWS = """
insert into raw.orders values (9, 1, 90, 'paid', 'late', timestamp '2026-02-01');
update raw.shops set title = 'renamed', seen = timestamp '2026-02-01' where id = 1;
"""
MODES = ("ignore", "fail", "append_new_columns", "sync_all_columns")
NEWER = "{% if is_incremental() %} where seen > (select max(seen) from {{ this }}) {% endif %}"
LISTS_COLUMNS = (
    "{% macro columns_of(table) %}{% if execute %}"
    "{{ adapter.get_columns_in_relation(table) | map(attribute='name') | join(', ') or '*' }}{% endif %}{% endmacro %}"
)


@dataclass
class Model:
    parent: str
    columns: dict[str, str]  # expressions, by name. Empty for `select *`.
    config: dict[str, Any] = field(default_factory=dict)
    rest: str = ""

    def sql(self) -> str:
        selected = ", ".join(value if value == name else f"{value} as {name}" for name, value in self.columns.items())
        config = ", ".join(f"{key}={value!r}" for key, value in self.config.items())
        header = f"{{{{ config({config}) }}}}\n" if config else ""
        return f"{header}select {selected or '*'} from {self.parent} {self.rest}"


@dataclass
class Project:
    models: dict[str, Model]
    latest_version: int = 1
    since: str = "2020-01-01"

    def files(self) -> dict[str, str]:
        tested = [{"name": "id", "data_tests": ["unique"]}, {"name": "status", "data_tests": ["not_null"]}]
        properties = {
            "sources": [{"name": "raw", "tables": [{"name": "orders"}, {"name": "shops"}]}],
            "models": [
                {"name": "orders", "columns": tested},
                {"name": "outlet", "latest_version": self.latest_version, "versions": [{"v": 1}, {"v": 2}]},
            ],
        }
        project = {
            "name": "gate",
            "profile": "gate",
            "vars": {"since": self.since},
            "models": {"+materialized": "table"},
        }
        outputs = {name: {"type": "duckdb", "path": "gate.duckdb", "schema": name} for name in ("prod", "ci")}
        files = {
            "dbt_project.yml": json.dumps(project),
            "profiles.yml": json.dumps({"gate": {"target": "ci", "outputs": outputs}}),
            "models/properties.yml": json.dumps(properties),
            "macros/columns_of.sql": LISTS_COLUMNS,
            "tests/no_region_is_empty.sql": f"select * from {ref('shops')} where region = ''",
            "models/listed.sql": f"select {{{{ columns_of(ref('outlet', v=2)) }}}} from {ref('outlet', 2)}",
        }
        for name, model in self.models.items():
            if "strategy" in model.config:
                files[f"snapshots/{name}.sql"] = f"{{% snapshot {name} %}}\n{model.sql()}\n{{% endsnapshot %}}"
            else:
                files[f"models/{name}.sql"] = model.sql()
        return files


def ref(name: str, version: int | None = None) -> str:
    return f"{{{{ ref('{name}', v={version}) }}}}" if version else f"{{{{ ref('{name}') }}}}"


def plain(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


def original() -> Project:
    view, hook = {"materialized": "view"}, {"post_hook": "update {{ this }} set grade = 'b' where false"}
    since = "where seen > '{{ var(\"since\") }}'"
    models = {
        "orders": Model("{{ source('raw', 'orders') }}", plain("id shop_id amount status note seen"), view, since),
        "shops": Model("{{ source('raw', 'shops') }}", plain("id title region grade seen"), hook),
        "outlet_v1": Model(ref("shops"), plain("id title region")),
        "outlet_v2": Model(ref("shops"), plain("id title")),
        "regions": Model(ref("outlet"), {"region": "region", "shops": "count(*)"}, rest="group by region"),
        "history": Model(
            ref("shops"),
            plain("id title region seen"),
            {"strategy": "timestamp", "unique_key": "id", "updated_at": "seen"},
        ),
        "titles": Model(ref("history"), plain("id title"), dict(view), "where dbt_valid_to is null"),
        "small": Model(ref("orders"), plain("id status note"), rest="where amount < 30"),
        "large": Model(ref("orders"), plain("id status note"), rest="where amount >= 30"),
        "stacked": Model(ref("small"), {}, dict(view), f"union all select * from {ref('large')}"),
        "copied": Model(ref("small"), {}),
        "counted": Model(ref("copied"), {"status": "status", "orders": "count(*)"}, rest="group by status"),
    }
    for mode in MODES:
        config = {"materialized": "incremental", "unique_key": "id", "on_schema_change": mode}
        models[f"log_{mode}"] = Model(ref("orders"), plain("id shop_id amount note seen"), config, NEWER)
        models[f"sum_{mode}"] = Model(ref(f"log_{mode}"), {"total": "sum(amount)"})
    return Project(models)


Edit = Callable[[Project, random.Random], str]


def _choose(project: Project, dice: random.Random, prefix: str = "") -> tuple[str, Model, str]:
    """A model that lists its columns, and one of them."""
    listing = [name for name, model in project.models.items() if len(model.columns) > 1 and name.startswith(prefix)]
    model = project.models[name := dice.choice(listing)]
    return name, model, dice.choice(list(model.columns))


def drop(project: Project, dice: random.Random) -> str:
    name, model, column = _choose(project, dice)
    del model.columns[column]
    return f"{name}.{column}"


def rename(project: Project, dice: random.Random) -> str:
    name, model, column = _choose(project, dice)
    model.columns = {f"{each}_2" if each == column else each: value for each, value in model.columns.items()}
    return f"{name}.{column}"


def add(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice)
    model.columns["extra"] = dice.choice(["1", "'x'"])
    return name


def add_and_read(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice, dice.choice(["log", "history", ""]))
    model.columns["extra"] = "1"
    project.models["newcomer"] = Model(ref("outlet", int(name[-1])) if "_v" in name else ref(name), plain("extra"))
    return name


def retype(project: Project, dice: random.Random) -> str:
    name, model, column = _choose(project, dice)
    is_number = column in ("id", "shop_id", "amount", "shops", "orders")
    form = dice.choice(["{}::bigint", "{} || ' EUR'", "[{}]", "{} + 1"] if is_number else ["{} || '!'", "[{}]"])
    model.columns[column] = form.format(model.columns[column])
    return f"{name}.{column} {form}"


def reorder(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice, dice.choice(["", "small", "large"]))
    model.columns = dict(dice.sample(list(model.columns.items()), len(model.columns)))
    return f"{name} {list(model.columns)}"


def new_key(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice, dice.choice(["log", "history"]))
    model.config["unique_key"] = key = dice.choice(["seen", "code", "code", "absent"])
    if key == "code":
        model.columns["code"] = "id + 100"
    return f"{name} {key}"


def new_branch(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice, "log")
    model.rest = NEWER.replace("seen", column := dice.choice(["id", "status", "absent"]))
    if column == "status" and dice.random() < 0.5:
        model.columns["status"] = "status"
    return f"{name} {column} {list(model.columns)}"


def new_reader(project: Project, dice: random.Random) -> str:
    parent, column = dice.choice(["orders", "shops", "copied", "log_ignore"]), dice.choice(["id", "note", "title"])
    project.models["newcomer"] = Model(ref(parent), plain(column))
    return f"{parent}.{column}"


def repoint(project: Project, dice: random.Random) -> str:
    name, parent = dice.choice(["counted", "titles", "sum_fail"]), dice.choice(["large", "shops", "orders"])
    project.models[name].parent = ref(parent)
    return f"{name} {parent}"


def new_version(project: Project, dice: random.Random) -> str:
    project.latest_version = 2
    if dice.random() < 0.5:
        project.models["outlet_v2"].columns["region"] = "region"
    return str(list(project.models["outlet_v2"].columns))


def harmless(project: Project, dice: random.Random) -> str:
    name, model, _ = _choose(project, dice)
    match kind := dice.choice(["comment", "variable", "alias", "nothing"]):
        case "comment":
            model.rest += "\n-- tidied\n"
        case "variable":
            project.since = "2021-06-01"
        case "alias" if "_v" not in name:
            model.config["alias"] = f"{name}_table"
    return f"{name} {kind}"


EDITS: list[Edit] = [drop, drop, drop, rename, add, add_and_read, retype, retype, reorder, new_key, new_branch]
EDITS += [new_reader, repoint, new_version, harmless, harmless]


def edited(seed: int) -> tuple[Project, str]:
    dice, project = random.Random(seed), original()
    edit = EDITS[seed % len(EDITS)]
    return project, f"{edit.__name__} {edit(project, dice)}"
