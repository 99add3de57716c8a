"""Namespaces: the peer's where it has one, and Oracle's as its own driver reads them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openlineage.common.provider.dbt.processor import Adapter, DbtArtifactProcessor

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.columns import ANY_ADAPTER, PLANS
from dbt_oci_lineage.lineage.facets.job import public_url
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.warehouses import oracle
from dbt_oci_lineage.warehouses.adapters import WAREHOUSES, warehouse_for

PROFILE = {
    "host": "db.example.com",
    "server": "db.example.com",
    "software_host": "db.example.com",
    "port": 1234,
    "account": "xy12345.us-east-2",
    "path": "/data/shop.duckdb",
    "method": "thrift",
    "region_name": "eu-west-1",
    "region": "eu-west-1",
    "role_arn": "arn:aws:iam::123456789012:role/dbt",
}
TNSNAMES = """\
# The wallet's own file. (
IFILE = "more.ora"
shop_high, shop = (description = (retry_count=20)  # a comment
  (address_list = (address=(protocol=tcps)(port=1522)(host=One.example.com)) (address=(host=two.example.com)))
  (connect_data=(service_name=shop_high.adb.example.com))(security=(ssl_server_cert_dn="CN=a#b")))

by_sid =
  (DESCRIPTION=(ADDRESS=(HOST=db)(PORT=1526))(CONNECT_DATA=(SID=ORCL)))
"""


# dbt-ol gives dbt-polars a namespace for each Iceberg catalog, and we give it one.
@pytest.mark.parametrize("adapter", [adapter.value for adapter in Adapter if adapter.value != "polars"])
def test_namespaces_equal_dbt_ols(adapter):
    profile = PROFILE | {"type": adapter}
    peer = DbtArtifactProcessor(producer="https://example.com", job_namespace="dbt")
    peer.extract_adapter_type(profile)
    assert warehouse_for(adapter).namespace(profile) == peer.extract_namespace(profile)


@pytest.mark.parametrize(
    ("adapter", "profile", "namespace"),
    [
        ("duckdb", {}, "duckdb://:memory:"),
        ("mysql", {"server": "heat"}, "mysql://heat:3306"),
        ("oracle", {"host": "DB", "service": "s"}, "oracle://db:1521"),
        ("spark", {"method": "session", "host": "NA"}, "spark://NA"),
        ("sqlserver", {"server": "db\\SQLEXPRESS", "port": 1433}, "mssql://db\\SQLEXPRESS"),
        ("synapse", {"server": "dw.example.com"}, "sqlserver://dw.example.com:1433"),
        ("db2", {"host": "h"}, "db2://h:50000"),
        ("teradata", {"server": "td"}, "teradata://td:1025"),
        ("new_db", {"host": "h", "port": 9}, "new-db://h:9"),
        ("sqlite", {}, "sqlite"),
        ("polars", {"catalog_type": "iceberg"}, "polars"),
        ("fabric", {"server": "DW.example.com", "port": 1433}, "fabric-warehouse://DW.example.com:1433"),
    ],
)
def test_namespaces_that_dbt_ol_lacks_or_writes_differently(adapter, profile, namespace):
    assert warehouse_for(adapter).namespace(profile) == namespace


def test_the_observer_spells_names_as_the_table_does_wherever_case_matters():
    for adapter, warehouse in WAREHOUSES.items():
        rules, fold = warehouse.rules, PLANS.get(adapter, ANY_ADAPTER).fold
        assert rules.key(fold("Orders")) == rules.key(rules.spell("Orders", is_quoted=False)), adapter


@pytest.mark.parametrize(
    ("text", "addresses", "service"),
    [
        ("DB/sales", "db:1521", "sales"),
        ("tcps://a,b:1522,c/sales:pooled/one?retry_count=3", "a:1522,b:1522,c:1521", "sales"),
        ("//a:1; b:2/SYS$USERS", "a:1,b:2", "SYS$USERS"),
        ("db:1526", "db:1526", ""),
        ("me/secret@db:1526:ORCL", "db:1526", "ORCL"),
        ("jdbc:oracle:thin:@//[::1]:1600/sales", "[::1]:1600", "sales"),
        ("ldap://directory:389/sales", "directory:389", "sales"),
        ("(DESCRIPTION=\n (Address = (PORT=9) (host =A))(CONNECT_DATA=(INSTANCE_NAME=one)))", "a:9", "one"),
        (
            "(DESCRIPTION=(ADDRESS_LIST=(ADDRESS=(PROTOCOL=IPC)(KEY=k))(ADDRESS=(HOST=a)))(CONNECT_DATA=(SID='x')))",
            "a:1521",
            "x",
        ),
        (
            "(DESCRIPTION_LIST=(DESCRIPTION=(ADDRESS=(HOST=a))(CONNECT_DATA=(SERVICE_NAME=x)))"
            "(DESCRIPTION=(ADDRESS=(HOST=b))(CONNECT_DATA=(SERVICE_NAME=y))))",
            "a:1521,b:1521",
            "x",
        ),
    ],
)
def test_connect_strings(text, addresses, service):
    assert oracle.parse(text) == oracle.Database(addresses, service)


@given(st.text() | st.text("(=)/:,@[]ah1 "))
def test_no_connect_string_gives_away_its_password(text):
    try:
        parsed = oracle.parse(f"me/hunter2@{text}")
    except UserError as error:
        parsed = error
    assert "hunter2" not in repr(parsed)


@pytest.mark.parametrize(("codec", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_aliases_are_found_in_tnsnames(tmp_path, monkeypatch, codec, newline):
    (tmp_path / "tnsnames.ora").write_text(TNSNAMES, codec, newline=newline)
    (tmp_path / "more.ora").write_text("extra = [::1]:1600/extra\nifile = tnsnames.ora")
    monkeypatch.setenv("TNS_ADMIN", str(tmp_path))
    assert [oracle.locate({"tns_name": alias}) for alias in ("SHOP", "by_sid", "extra")] == [
        oracle.Database("one.example.com:1522,two.example.com:1521", "shop_high.adb.example.com"),
        oracle.Database("db:1526", "ORCL"),
        oracle.Database("[::1]:1600", "extra"),
    ]
    with pytest.raises(UserError, match="Set TNS_ADMIN"):
        oracle.locate({"tns_name": "nowhere"})


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("git@example.com:team/shop.git", "https://example.com/team/shop"),
        ("ssh://git@example.com:2222/team/shop.git", "https://example.com/team/shop"),
        ("https://me:p@ss/w@example.com:8443/team/shop?token=x", "https://example.com:8443/team/shop"),
        ("/srv/git/shop", None),
        ("C:/git/shop", None),
    ],
)
def test_a_remote_loses_its_credentials(remote, url):
    assert public_url(remote) == url


def test_thick_mode_looks_further_and_adds_the_default_domain(tmp_path, monkeypatch):
    (admin := tmp_path / "instantclient/network/admin").mkdir(parents=True)
    (admin / "tnsnames.ora").write_text("erp = wrong/wrong\nerp.example.com = db:1600/erp")
    (admin / "sqlnet.ora").write_text("NAMES.DEFAULT_DOMAIN = example.com")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "instantclient"))
    with pytest.raises(UserError, match="Set TNS_ADMIN"):
        oracle.locate({"tns_name": "erp"})
    monkeypatch.setenv("ORA_PYTHON_DRIVER_TYPE", "thick")
    assert oracle.locate({"tns_name": "erp"}) == oracle.Database("db:1600", "erp")


@pytest.mark.parametrize("text", ["config-ociobject://store.example.com/n/a/b/c/o/d", "me@ldaps://directory/erp,dc=a"])
def test_a_string_that_only_leads_to_an_address_names_no_host(text):
    with pytest.raises(UserError, match="Set `namespace`"):
        oracle.locate({"connection_string": text})


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("integer", "NUMBER(*,0)"),
        ("number(5)", "NUMBER(5,0)"),
        ("decimal(12, 2)", "NUMBER(12,2)"),
        ("varchar(20)", "VARCHAR2(20)"),
        ("varchar2(20 byte)", "VARCHAR2(20)"),
        ("varchar2(20 char)", "VARCHAR2(20 CHAR)"),
        ("char", "CHAR(1)"),
        ("timestamp with time zone", "TIMESTAMP(6) WITH TIME ZONE"),
        ("date", "DATE"),
    ],
)
def test_oracles_types_are_spelled_as_its_dictionary_spells_them(written, stored):
    assert WAREHOUSES["oracle"].type_name(written) == stored


def test_a_wallet_login_has_its_bare_names_in_the_profiles_schema():
    assert WAREHOUSES["oracle"].default_schema({"schema": "marts"}) == "marts"
    assert WAREHOUSES["oracle"].default_schema({"schema": "marts", "user": "proxy[owner]"}) == "owner"
