"""Namespaces: the peer's where it has one, and Oracle's as its own driver reads them."""

import oracledb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openlineage.common.provider.dbt.processor import Adapter, DbtArtifactProcessor

from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.lineage import git, oracle
from dbt_oci_lineage.lineage.warehouses import warehouse_for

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


@pytest.mark.parametrize("adapter", [adapter.value for adapter in Adapter])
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
        ("new_db", {"host": "h", "port": 9}, "new-db://h:9"),
        ("sqlite", {}, "sqlite"),
    ],
)
def test_namespaces_that_dbt_ol_lacks(adapter, profile, namespace):
    assert warehouse_for(adapter).namespace(profile) == namespace


names = st.from_regex(r"[A-Za-z][A-Za-z0-9_]{0,8}(\.[a-z]{2,4})?", fullmatch=True)
addresses = st.lists(st.tuples(names, st.integers(1, 65535)), min_size=1, max_size=3, unique_by=lambda a: a[0].lower())


@given(
    addresses,
    names,
    st.sampled_from(["", "//", "tcps://"]),
    st.sampled_from(["", ":pooled", "?retry_count=3"]),
    st.sampled_from(["", " ", "\n  "]),
)
def test_connect_strings_are_read_as_oracles_driver_reads_them(hosts, service, prefix, suffix, space):
    easy = prefix + ",".join(f"{host}:{port}" for host, port in hosts) + f"/{service}{suffix}"
    listed = "".join(f"{space}(Address{space}={space}(PORT={port}){space}(host ={host}))" for host, port in hosts)
    for text in (easy, f"(DESCRIPTION={listed}(CONNECT_DATA=(SERVICE_NAME={service})))"):
        driver = oracledb.ConnectParams()
        driver.parse_connect_string(text)
        pairs = zip(driver.host, driver.port, strict=True) if len(hosts) > 1 else [(driver.host, driver.port)]
        assert oracle.parse(text) == oracle.Database(
            ",".join(f"{h.lower()}:{p}" for h, p in pairs), driver.service_name
        )


@given(st.text() | st.text("(=)/:,@[]ah1 "))
def test_any_connect_string_gives_an_answer_without_its_password(text):
    assert "hunter2" not in repr(oracle.parse(f"me/hunter2@{text}"))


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
    assert git.public_url(remote) == url
