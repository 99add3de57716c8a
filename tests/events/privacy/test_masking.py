"""No secret is sent or stored, and masking changes no answer."""

import gzip
import hashlib
import json
import random
import re
import sqlite3
import zlib

import pytest
from msgspec.structs import replace
from support import postgres
from support.answers import as_json
from support.builds import Warehouse, graph
from support.events import writers

from dbt_oci_lineage.answers.gate.compare import compare
from dbt_oci_lineage.answers.gate.differences import between_builds
from dbt_oci_lineage.events.event import encode_event
from dbt_oci_lineage.events.secrets import known

KEY = "k3y9F8e7d6C5b4a"
BASE = "select id, colour as token, colour as password, price as analytics, id as executed_at from raw.bikes"
EXPRESSIONS = [
    *("analytics + 1", '"analytics" * 2', "token = 'ethereum'", "\"token\" = 'red'", "password='red'", "'analytics'"),
    *(f"md5(token || '{KEY}')", f"$${KEY}$$ || password", f"id -- {KEY}\n", "id + 48151623", "'true'"),
    *("case when executed_at > 0 and token = 'ethereum' then 'x_analytics' end", "{{'token': 'ETH'}}"),
]
CONDITIONS = ["true", "executed_at is not null and token = 'red'", f"password <> '{KEY}'", "token <> 'analytics'"]
VARIABLES = [
    *({"DB_PASSWORD": "analytics"}, {"PII_SALT": KEY}, {"ANY_NAME": KEY}, {"HASH_SALT": "48151623"}),
    *({"FF_SECRET_RESOLVING_FAILS_IF_MISSING": "true"}, {"API_TOKEN": "ethereum"}, {"DB_PW": "executed_at"}),
]


def project(columns, condition):
    selected = ", ".join(f"{expression} as c{place}" for place, expression in columns.items())
    reader = "select c0 from {made}" if 0 in columns else "select 1 as c0 from {made}"
    return {"base": BASE, "made": f"select {selected} from {{base}} where {condition}", "reader": reader}


def edited(choose, columns, condition):
    others = [each for each in EXPRESSIONS if each not in columns.values()]
    return choose(
        [
            (columns, condition),
            (columns | {9: choose(others)}, condition),
            ({place: columns[place] for place in (0, 1)}, condition),
            (columns | {0: f"({columns[0]})::text || 'more'"}, condition),
            (columns, f"{condition} and id > 0"),
        ]
    )


def build(folder, models, environment, schema):
    known._known = known.Known()
    known.remember_environment(environment)
    hashes = {
        name: {"code_hash": hashlib.sha256(sql.encode()).hexdigest(), "variables_hash": "none"}
        for name, sql in models.items()
    }
    warehouse = Warehouse(folder)
    return warehouse, warehouse.build(models, schema, more=hashes)


def answers(before, after):
    _, past = between_builds(graph(before), graph(after))
    lineage = [(d.name, d.facets.get("columnLineage"), d.facets.get("schema")) for e in after for d in e.outputs]
    return json.loads(as_json(compare(graph(before), graph(after)))), [(c.key, c.kind) for c in past], lineage


@pytest.mark.parametrize("seed", range(25))
def test_generated_sql_loses_its_secrets_and_gives_the_same_answers(seed, tmp_path_factory):
    generator, folder = random.Random(seed), tmp_path_factory.getbasetemp() / "masking"
    old = dict(enumerate(generator.sample(EXPRESSIONS, 3))), generator.choice(CONDITIONS)
    versions = project(*old), project(*edited(generator.choice, *old))
    environments = [{k: v for each in generator.sample(VARIABLES, 3) for k, v in each.items()} for _ in versions]

    masked = []
    for models, environment in zip(versions, environments, strict=True):
        warehouse, events = build(folder, models, environment, "prod")
        masked.append(events)
        assert KEY not in environment.values() or not any(KEY.encode() in encode_event(each) for each in events)
        for event in (each for each in events if "sql" in each.job.facets):
            sql = event.job.facets["sql"]["query"]
            assert not any(f"'{value}'" in sql for value in environment.values() if len(value) > 5)
            real = warehouse.duckdb.execute(f"describe {event.outputs[0].name}").fetchall()
            described = warehouse.duckdb.execute(f"describe {sql}").fetchall()
            assert [column[0] for column in described] == [column[0] for column in real]
    plain = [build(folder, models, {}, "prod")[1] for models in versions]
    assert answers(*masked) == answers(*plain)


@pytest.mark.parametrize(
    ("old", "new", "is_changed"),
    [
        ("'analytics'", "'marketing'", True),
        ("'marketing'", "'analytics'", True),
        ("'analytics'", "'analytics' ", False),
    ],
)
def test_an_edit_of_only_a_masked_value(tmp_path, old, new, is_changed):
    builds = [build(tmp_path, project({0: each}, "true"), VARIABLES[0], "prod")[1] for each in (old, new)]
    assert bool(answers(*builds)[1]) is is_changed


def test_what_an_earlier_release_masked_otherwise_is_no_edit(tmp_path):
    models = project({0: f"md5(token || '{KEY}')"}, CONDITIONS[1])

    def as_released(event):
        if "sql" not in (facets := event.job.facets):
            return event
        sql = facets["sql"] | {"query": facets["sql"]["query"].replace("'red'", "*****")}
        own = {"checksum": facets["dbt_oci"]["checksum"], "codeHash": "without true and false"}
        return replace(event, job=replace(event.job, facets=facets | {"sql": sql, "dbt_oci": own}))

    before = list(map(as_released, build(tmp_path, models, {}, "prod")[1]))
    gate, past, _ = answers(before, build(tmp_path, models, {"PII_SALT": KEY}, "prod")[1])
    assert gate["changes"] == past == []


def everything_stored(site):
    texts = [json.dumps(site.received), site.events_file.read_text()]
    texts += [gzip.decompress(path.read_bytes()).decode() for path in site.root.rglob("*.json.gz")]
    for path in (site.root / "state").rglob("*.sqlite*"):
        if not path.name.endswith(("-wal", "-shm")):
            dump = "".join(sqlite3.connect(path).iterdump())
            packed = (bytes.fromhex(blob) for blob in re.findall(r"X'(78(?:01|9C)\w{80,})'", dump))
            texts += [dump, *(zlib.decompress(each).decode() for each in packed)]
    return " ".join(texts).lower()


@pytest.mark.every_dbt
def test_secrets_in_variables_meta_and_hooks_stay_in_dbt_and_names_stay_whole(site):
    environment = {"PII_SALT": "SaltInEnv4", "PLAIN": "behindavariable", "ANY": KEY, "DB_PASSWORD": "analytics"}
    environment |= {"LOADER_PW": "HookPass77", "DAY": "2026-03-01", "DBT_OCI_SHARED_STATE": site.root / "shared"}
    uses = [f"var('{name}')" for name in ("pii_secret_key", "hash_salt", "encryption_key", "anything")]
    uses += ["env_var('PII_SALT')", "env_var('ANY')", "var('api_key', 'InDefault6')", "env_var('DAY')"]
    given = "{encryption_key: OnCommandLine2, anything: x7Kq92LmZp04Tw}"
    site.add_project(
        {
            "dbt_project.yml": "name: shop\nprofile: shop\n"
            "vars: {shop: {pii_secret_key: InProjectFile1}, hash_salt: \"{{ env_var('PLAIN') }}\"}",
            "macros/all.sql": "{% macro login(word) %}select 1{% endmacro %}"
            "{% macro copy(word) %}{% call statement() %}"
            "create table b as select *, '{{ word }}' as word from main_analytics.a{% endcall %}{{ adapter.commit() }}"
            "{% endmacro %}",
            "models/analytics/a.sql": "{{ config(schema='analytics', tags=['analytics'],"
            " meta={'api_token': 'inmetaword', 'team': 'analytics'},"
            " post_hook=\"{{ login('HookPass77') }} from {{ this }}\") }}"
            + "select concat("
            + ", ".join(f"'{{{{ {each} }}}}'" for each in uses)
            + ") as analytics",
        }
    )
    run = site.run("run", "--vars", given, env=environment)
    assert run.code == 0, run.stdout
    assert site.run("send-events", env=environment).code == 0
    operation = site.run("run-operation", "copy", "--args", "{word: Zp04Twx7Kq92Lm}", "--vars", given, env=environment)
    assert "b" in writers(operation.received)
    stored = everything_stored(site)
    secrets = ["SaltInEnv4", "behindavariable", KEY, "HookPass77", "InProjectFile1", "OnCommandLine2", "InDefault6"]
    assert [
        each for each in [*secrets, "inmetaword", "x7Kq92LmZp04Tw", "Zp04Twx7Kq92Lm"] if each.lower() in stored
    ] == []
    event = writers(run.received)["a"]
    assert "'2026-03-01') as analytics" in event["job"]["facets"]["sql"]["query"]
    assert event["job"]["facets"]["dbt_node"]["original_file_path"] == "models/analytics/a.sql"
    tags = {tag["key"]: tag["value"] for tag in event["outputs"][0]["facets"]["tags"]["tags"]}
    assert tags == {"analytics": "true", "api_token": "*****", "team": "analytics"}
    assert '"models/analytics/a.sql"' in json.dumps(run.events[-1])


@pytest.mark.slow
@postgres.needs_postgres
def test_the_gate_fails_real_breaks_whatever_is_masked(site):
    environment = {"TENANT": "7c9e6679-7425-40de-944b-e07fc1f90ae7", "FF_SECRET_RESOLVING_FAILS_IF_MISSING": "true"}
    environment |= {"FF_GIT_URLS_WITHOUT_TOKENS": "false"}
    tenant = "'{{ env_var('TENANT') }}'::uuid"
    settings = "name: shop\nprofile: shop\nvars: {using_price: %s, pii_salt: %s}"
    site.add_project(
        {
            "profiles.yml": postgres.Database().profile(),
            "dbt_project.yml": settings % ("true", "first-salt"),
            "models/fleet.sql": "select 1 as id {% if var('using_price') %}, 2 as price {% endif %}",
            "models/worth.sql": "select price from {{ ref('fleet') }}",
            "models/kept.sql": f"select {tenant} as tenant",
            "models/rewritten.sql": f"select 1 as id where {tenant} is not null",
            "models/salted.sql": "select 1 as id, md5('{{ var('pii_salt') }}') as hashed",
        }
    )
    assert site.run("run", "--target-path=prod", "--oci-dry-run", env=environment).code == 0
    site.write(
        {
            "dbt_project.yml": settings % ("false", "second-salt"),
            "models/kept.sql": f"select {tenant} as tenant, upper(1) as shout",
            "models/rewritten.sql": "select upper(1) as id",
        }
    )
    run = site.run(
        "impact", "-t", "ci", "--baseline=prod/openlineage.jsonl", "--compile", "--format=json", env=environment
    )
    changes = {
        (each["table"]["node"][11:], each["column"], each["change"]) for each in json.loads(run.stdout)["changes"]
    }
    assert {("fleet", "price", "dropped"), ("kept", None, "invalid"), ("rewritten", None, "invalid")} <= changes
    assert {change for change in changes if change[0] == "salted"} == {("salted", "hashed", "changed")}
