import json
import random
import re
import string
import tracemalloc
from urllib.parse import quote, quote_plus

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.events import content, event

from dbt_oci_lineage.dbt import profiles
from dbt_oci_lineage.events.event import encode_event, masked
from dbt_oci_lineage.events.files import read_events, read_stored
from dbt_oci_lineage.events.secrets import known
from dbt_oci_lineage.events.secrets.known import remember_environment, remember_secrets
from dbt_oci_lineage.events.secrets.looks import looks_generated
from dbt_oci_lineage.events.secrets.masking import scrub, scrub_error, scrub_facet
from dbt_oci_lineage.events.secrets.sql import scrub_sql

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
    known._known = known.Known()
    remember_secrets([secret := f"Pep{middle}per"])
    assert scrub(f"before {spell(secret)} after") == "before ***** after"


def test_a_short_value_is_left_alone():
    remember_secrets(["order"])
    assert scrub("select 1 order by 1") == "select 1 order by 1"


def test_dbts_secret_variables_count():
    remember_environment({"DBT_ENV_SECRET_A": "hidden-one", "DBT_USER": "public-one"})
    assert scrub("hidden-one public-one") == "***** public-one"


def test_an_error_loses_the_part_of_a_secret_that_it_quotes():
    remember_secrets([token := "".join(f"{number:02x}" for number in range(100, 133))])
    assert scrub_error(f"LINE 1: ...{token[19:]}' as x, '{token[:9]}...") == "LINE 1: ...*****' as x, '*****..."


def test_an_error_loses_a_secret_that_the_warehouse_took_for_a_name():
    remember_secrets(["Zq17EnvPw5Xc"])
    assert scrub_error('relation "zq17envpw5xc" does not exist') == 'relation "*****" does not exist'
    assert scrub_sql("select Zq17EnvPw5Xc as a", "postgres") == 'select "*****" as a'


def test_an_error_loses_the_decoded_password_of_a_url_in_the_code():
    assert scrub_error("no login with p@ss/word", "attach 'db://me:p%40ss%2Fword@h'") == "no login with *****"


EMBEDDED = [
    ("postgres://me:<hunter22>@db/sales", "hunter22"),
    ("postgres://me:<p%40ss%2Fword>@db", "p@ss/word"),
    ("postgres://me:<p@ssword>@db", "p@ssword"),
    ("AccountName=a;AccountKey=<abc+/def==>;Suffix=b", "abc+/def=="),
    ("https://a.example.com/b?sv=1&sig=<abc%2Bdef>&se=2", "abc+def"),
    ("md:shop?motherduck_token=<abcdefg>", "abcdefg"),
    ("Server=a;Pwd={<one;two>};Uid=b", "one;two"),
    ("host=a password='<first second>' user=b", "first second"),
]


@pytest.mark.parametrize(("marked", "secret"), EMBEDDED)
def test_a_password_in_a_url_or_connection_string_is_masked_unknown_and_learned_from_a_profile(marked, secret):
    text = marked.replace("<", "").replace(">", "")
    assert scrub(text) == f"{marked.partition('<')[0]}*****{marked.partition('>')[2]}"
    profiles.as_dbt_rendered({"attach": [{"path": text}]}, {})
    assert scrub(f"with {secret}.") == "with *****."


@pytest.mark.parametrize(
    "sql", ["on a.token=b.token", "where token=other", "select 'password=' || pw || ';'", "'http://a:80/b@c'"]
)
def test_sql_that_only_looks_like_a_secret_is_left_alone(sql):
    assert scrub(sql) == sql


@pytest.mark.parametrize(
    ("key", "is_secret"),
    [("encryption_key", True), ("AccountKey", True), ("keyfile", False), ("schema_authorization", False)],
)
def test_a_profiles_keys_are_secret_by_their_names(key, is_secret):
    profiles.as_dbt_rendered({"options": {key: "abcdefgh"}}, {})
    assert (scrub("abcdefgh") == "*****") is is_secret


def test_an_events_text_is_masked_and_its_names_and_structure_are_kept(caplog):
    remember_secrets(["analytics", "COMPLETE"])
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


def test_a_facet_that_was_masked_before_loses_a_secret_that_is_learned_later():
    facet = {"query": "select 'learned-later'"}
    assert scrub_facet(facet, "sql") == facet
    remember_secrets(["learned-later"])
    assert scrub_facet(facet, "sql") == {"query": "select '*****'"}


@pytest.mark.parametrize("facet", ["columnLineage", "documentation", "theirs"])
@pytest.mark.parametrize("key", ["description", "message", "url", "query"])
@pytest.mark.parametrize("text", ["'Kx81-hunter2'", "https://me:Kx81-hunter2@db/x", "x;password=Kx81-hunter2"])
@pytest.mark.parametrize("is_escaped", [False, True])
def test_a_file_of_events_is_masked_wherever_its_secret_is(tmp_path, facet, key, text, is_escaped):
    if text.startswith("'"):
        remember_secrets(["Kx81-hunter2"])
    output = {"namespace": "db", "name": "bikes", "facets": {facet: {"fields": {"id": {key: text}}}}}
    line = json.dumps(content(outputs=[output]), separators=(",", ":"))
    line = line.replace("hunter", "\\u0068unter") if is_escaped else line
    (path := tmp_path / "events.jsonl").write_text(f"{line}\n" * 3)
    bodies = [bytes(each.body) for each in read_stored([path], pytest.fail)]
    bodies += map(encode_event, read_events([path], pytest.fail))
    assert len(bodies) == 6
    assert not [body for body in bodies if b"unter2" in body]


def test_masking_a_backlog_keeps_none_of_its_facets_in_memory():
    plans = [{"spark.logicalPlan": {"plan": f"{number} " + "x" * 100_000}} for number in range(20)]
    backlog = [event(run={"runId": "run", "facets": facets}) for facets in plans]
    tracemalloc.start()
    for waiting in backlog:
        masked(waiting)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 1_000_000


def test_a_variable_that_holds_the_schema_is_not_masked_and_the_others_are(caplog):
    variables = {"DBT_ENV_SECRET_USER": "analytics", "DBT_ENV_SECRET_HOST": "db.example.com"}
    for _ in range(2):
        profiles.as_dbt_rendered({"type": "oracle", "user": "analytics", "host": "db.example.com"}, variables)
    assert scrub("analytics.t at db.example.com") == "analytics.t at *****"
    assert caplog.text.count("DBT_ENV_SECRET_USER is not masked") == 1


@pytest.mark.parametrize(
    "name",
    [
        *("PII_SECRET_KEY", "db_password", "PGPASSWORD", "MYSQL_PWD", "DB_PASS", "GithubToken", "LOADER_CREDENTIALS"),
        *("OPENAI_API_KEY", "apikey", "AWS_ACCESS_KEY_ID", "SSH_PRIVATE_KEY", "KEY_PASSPHRASE", "DBT_ENV_SECRET_NAME"),
        *("PII_SALT", "HMAC_KEY", "DB_PW", "hash_pepper"),
    ],
)
def test_a_variable_whose_name_says_so_is_secret(name):
    remember_environment({name: "hidden-one"})
    assert scrub("sha256(x || 'hidden-one')") == "sha256(x || '*****')"


@pytest.mark.parametrize(
    "name",
    ["PWD", "OLDPWD", "REGION_KEY", "FIRST_PASS_DATE", "TOKENIZER", "TOKEN_TABLE", "SECRETARY", "BYPASS", "SALT_LAKE"],
)
def test_any_other_variable_is_not(name):
    remember_environment({name: "public-one"})
    assert scrub("public-one") == "public-one"


def test_a_password_that_is_the_adapters_name_leaves_the_namespace_whole():
    remember_environment(variables := {"POSTGRES_PASSWORD": "postgres"})
    table = {"namespace": "postgres://db:5432", "name": "a.b"}
    assert json.loads(encode_event(event(inputs=[table])))["inputs"] == [table]
    profiles.as_dbt_rendered({"type": "postgres"}, variables)
    assert scrub("postgres://db:5432") == "postgres://db:5432"


# Each secret is between « and ».
STATEMENTS = [
    "begin dbms_cloud.create_credential(credential_name => 'C', username => 'u', password => '«it''s; x»'); end;",
    "dbms_cloud.create_credential(credential_name=>'C', private_key=>'«MIIEogIBAA»', fingerprint=>'f2:db')",
    "dbms_cloud.create_credential('C', 'scott', '«tiger-1»')",
    "dbms_cloud.update_credential(credential_name => 'C', attribute => 'PASSWORD', value => '«tiger-1»')",
    "dbms_credential.update_credential('C', 'password', q'[«ti'ger»]')",
    "declare l_password varchar2(30) := '«tiger-1»'; begin null; end;",
    "params => json_object('client_secret' value '«tiger-1»')",
    "create public database link erp connect to scott identified by \"«tiger 1»\" using 'erp'",
    "ALTER USER scott\n  IDENTIFIED BY «tiger#1» REPLACE «lion_2»;",
    "create user scott identified by values '«S:1A2B;T:3C»'",
    "execute immediate 'alter user scott identified by «tiger1»'",
    "execute immediate 'begin login(password => ''«tiger-1»''); end;'",
    "administer key management set keystore open identified by «tiger1» with backup",
    "create role loader login encrypted password E'«tiger-1»' valid until 'infinity'",
    "create user mapping for me server erp options (user 'scott', password '«tiger-1»')",
    "copy t from 's3://b' access_key_id 'AKIA' secret_access_key '«abc/def»' session_token '«ghi»'",
    "copy t from 's3://b' credentials 'aws_access_key_id=AKIA;aws_secret_access_key=«abc/def»'",
    "create secret (type s3, key_id 'AKIA', secret '«abc/def»', region 'eu')",
    "set s3_secret_access_key = '«abc/def»'",
    "attach 'vault.db' (encryption_key '«abc/def»')",
    "copy into @s from (select 1) credentials=(aws_key_id='AKIA' aws_secret_key='«abc/def»' aws_token='«ghi»')",
    "create stage s credentials = (azure_sas_token = '«?sv=1»') encryption = (master_key = '«abc=»')",
    "create secret s type = generic_string secret_string = $$«abc»$$",
    "alter login loader with password = N'«tiger-1»' old_password = '«lion-2»'",
    "create database scoped credential c with identity = 'me', secret = '«tiger-1»'",
    "create user loader identified with sha256_password by '«tiger-1»'",
    "create table t using jdbc options ('user' = 'scott', 'password' = '«tiger-1»')",
    "SET spark.hadoop.fs.s3a.secret.key=«abc/def»",
    "select http_get('https://a.example', 'Authorization: Bearer «abc.def»')",
    "begin utl_http.set_header(request, 'Authorization', 'Basic «bWU6dGlnZXI=»'); end;",
    "call connect_to('host=a password=«tiger-1»')",
    "update logins set password = '«tiger-1»' where token = 'red'",
    'select http_post(\'{"api_key": "«abc-def»"}\')',
]


@pytest.mark.parametrize("marked", STATEMENTS)
def test_a_password_in_a_statement_is_masked_and_nothing_else(marked):
    masked = re.sub("«.*?»", "*****", marked)
    assert scrub(re.sub("[«»]", "", marked)) == masked
    assert scrub(masked) == masked
    adapter = "oracle" if "q'" in marked or "scott" in marked else "postgres"
    as_sql = scrub_sql(re.sub("[«»]", "", marked), adapter)
    assert as_sql.replace('"*****"', "*****") == masked.replace('"*****"', "*****")


@pytest.mark.parametrize(
    "text",
    [
        "select * from words where kind = 'a' and token = 'start'",
        "select case when t.secret='yes' then 1 end as is_secret from t",
        "select 'Reset your password ' || name || '.' from users",
        'select token as "Token", api_key from keys',
        "select 1 from t where executed_at is not null and options is null and token = 'red'",
        "select 1 from t where \"token\" = 'ethereum' or payload->>'token' = 'ethereum'",
        "Each user is identified by user_id, and has one token.",
    ],
)
def test_queries_and_prose_about_passwords_are_left_alone(text):
    assert scrub(text) == scrub_sql(text, "postgres") == text


@pytest.mark.parametrize(
    "sql",
    [
        'select token "Token name", secret from t',
        "select a, -- create one; it's\n token = 'ethereum' as b from t where password='in-query'",
        "select 'set' as a, token = 'ethereum' from t where url like '%?token=%'",
        'select analytics, "analytics".x, analytics_id, t.hunter9x9x9x from analytics.t join "analytics" using (id)',
        "select * from read_csv('data/analytics/a.csv') where kind = 'analytics.t'",
    ],
)
def test_names_paths_and_comparisons_in_sql_are_left_alone(sql):
    remember_secrets(["analytics", "hunter9x9x9x"])
    assert scrub_sql(sql, "postgres") == sql


@pytest.mark.parametrize(
    ("adapter", "marked"),
    [
        ("bigquery", r'''select "«k3y9f8e7d6»", 'it\'s «k3y9f8e7d6»', r"""«k3y9f8e7d6»""" # «k3y9f8e7d6»'''),
        ("oracle", "select q'[it's «k3y9f8e7d6»]', '\\', n'«k3y9f8e7d6»', 'scott/«swordfish»@db' from dual"),
        ("postgres", "select $a$«k3y9f8e7d6»$a$, e'\\'«k3y9f8e7d6»', 'v1_«swordfish»' /* «swordfish» */"),
        ("postgres", "select 'never closed «k3y9f8e7d6»"),
        ("postgres", "select '«K3Y9F8E7D6»'"),
        (None, 'select "«k3y9f8e7d6»"'),
    ],
)
def test_a_known_secret_is_masked_in_each_kind_of_literal(adapter, marked):
    remember_secrets(["k3y9f8e7d6", "swordfish"])
    assert scrub_sql(re.sub("[«»]", "", marked), adapter) == re.sub("«.*?»", "*****", marked)


@pytest.mark.parametrize(
    "value",
    [
        *("2026-03-01", "2026-03-01T06:00:00.123456+00:00", "20260301T060000Z", "scheduled__2026-03-01T06:00:00+00:00"),
        *("12345678901234", "3.14159265358979", "a1b2c3d", "9fceb02d0ae5", "9fceb02d0ae598e95dc970b74767f19372d61af8"),
        *("production", "internationalization", "eu-frankfurt-1", "America/Los_Angeles", "NorthAmericaSales2026"),
        *(
            "release-2026.03.1",
            "v1.4.2-12-g9fceb02d",
            "feature/JIRA-1234-add-orders",
            "ORCLPDB1_HIGH",
            "STG_CUST_ORDERS",
        ),
        *("/var/tmp/tmpx8f7a6d5/data", "https://db.example.com:8443/orders", "data-team@example.com", "en_US.UTF-8"),
    ],
)
def test_an_ordinary_value_does_not_look_generated(value):
    assert not looks_generated(value)


@pytest.mark.parametrize(
    ("letters", "length"),
    [
        *((string.ascii_letters + string.digits + more, length) for more in ("", "+/", "-_") for length in (24, 40)),
        (string.ascii_letters + string.digits + "!#$%&*", 20),
        (string.ascii_uppercase + string.digits, 20),
        ("0123456789abcdef", 32),
        ("0123456789abcdef", 64),
    ],
)
def test_random_keys_look_generated(letters, length):
    generator = random.Random(length)
    keys = ["".join(generator.choices(letters, k=length)) for _ in range(1000)]
    assert sum(map(looks_generated, keys)) >= 980
