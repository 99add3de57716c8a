import json
from urllib.parse import quote, quote_plus

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.events import event

from dbt_oci_lineage.dbt import profiles
from dbt_oci_lineage.events import secrets
from dbt_oci_lineage.events.event import encode_event

SPELLINGS = [
    str,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe="")),
    lambda text: text.replace("'", "''"),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(json.dumps(text, ensure_ascii=False)[1:-1])[1:-1],
    lambda text: jinja2.Template("{{ text | tojson }}").render(text=text)[1:-1],
]


@given(st.text("aZ9 '\"\\/+%&<ü\n😀", max_size=8), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_in_each_spelling(middle, spell):
    secrets._known = secrets._Known()
    secrets.remember([secret := f"Pep{middle}per"])
    assert secrets.scrub(f"before {spell(secret)} after") == "before ***** after"


def test_a_short_value_is_left_alone():
    secrets.remember(["order"])
    assert secrets.scrub("select 1 order by 1") == "select 1 order by 1"


def test_only_dbts_secret_variables_count():
    secrets.remember_environment({"DBT_ENV_SECRET_A": "hidden-one", "DBT_USER": "public-one"})
    assert secrets.scrub("hidden-one public-one") == "***** public-one"


def test_an_error_loses_the_part_of_a_secret_that_it_quotes():
    secrets.remember([token := "".join(f"{number:02x}" for number in range(100, 133))])
    assert secrets.scrub_error(f"LINE 1: ...{token[19:]}' as x, '{token[:9]}...") == "LINE 1: ...*****' as x, '*****..."


def test_an_error_loses_the_decoded_password_of_a_url_in_the_code():
    assert secrets.scrub_error("no login with p@ss/word", "attach 'db://me:p%40ss%2Fword@h'") == "no login with *****"


EMBEDDED = [
    ("postgres://me:<hunter22>@db/sales", "hunter22"),
    ("postgres://me:<p%40ss%2Fword>@db", "p@ss/word"),
    ("postgres://me:<p@ssword>@db", "p@ssword"),
    ("AccountName=a;AccountKey=<abc+/def==>;Suffix=b", "abc+/def=="),
    ("https://a.example.com/b?sv=1&sig=<abc%2Bdef>&se=2", "abc+def"),
    ("md:shop?motherduck_token=<abcdefg>", "abcdefg"),
    ("Server=a;Pwd=<{one;two}>;Uid=b", "one;two"),
    ("host=a password=<'first second'> user=b", "first second"),
]


@pytest.mark.parametrize(("marked", "secret"), EMBEDDED)
def test_a_password_in_a_url_or_connection_string_is_masked_unknown_and_learned_from_a_profile(marked, secret):
    text = marked.replace("<", "").replace(">", "")
    assert secrets.scrub(text) == f"{marked.partition('<')[0]}*****{marked.partition('>')[2]}"
    profiles.as_dbt_rendered({"attach": [{"path": text}]}, {})
    assert secrets.scrub(f"with {secret}.") == "with *****."


@pytest.mark.parametrize(
    "sql", ["on a.token=b.token", "where token=other", "select 'password=' || pw || ';'", "'http://a:80/b@c'"]
)
def test_sql_that_only_looks_like_a_secret_is_left_alone(sql):
    assert secrets.scrub(sql) == sql


@pytest.mark.parametrize(
    ("key", "is_secret"),
    [("encryption_key", True), ("AccountKey", True), ("keyfile", False), ("schema_authorization", False)],
)
def test_a_profiles_keys_are_secret_by_their_names(key, is_secret):
    profiles.as_dbt_rendered({"options": {key: "abcdefgh"}}, {})
    assert (secrets.scrub("abcdefgh") == "*****") is is_secret


def test_an_events_text_is_masked_and_its_names_and_structure_are_kept(caplog):
    secrets.remember(["analytics", "COMPLETE"])
    table = {
        "namespace": "db",
        "name": "shop.analytics.orders",
        "facets": {"schema": {"fields": [{"name": "analytics_id"}]}},
    }
    made = event(
        job={"namespace": "a", "name": "b", "facets": {"sql": {"query": "select 'analytics'"}}}, inputs=[table]
    )
    sent = json.loads(encode_event(made))
    assert sent["eventType"] == "COMPLETE"
    assert sent["job"]["facets"]["sql"]["query"] == "select '*****'"
    assert sent["inputs"] == [table]
    assert "is also in a table's or column's name" in caplog.text


def test_a_variable_that_holds_the_schema_is_not_masked_and_the_others_are(caplog):
    variables = {"DBT_ENV_SECRET_USER": "analytics", "DBT_ENV_SECRET_HOST": "db.example.com"}
    for _ in range(2):
        profiles.as_dbt_rendered({"type": "oracle", "user": "analytics", "host": "db.example.com"}, variables)
    assert secrets.scrub("analytics.t at db.example.com") == "analytics.t at *****"
    assert caplog.text.count("DBT_ENV_SECRET_USER is not masked") == 1
