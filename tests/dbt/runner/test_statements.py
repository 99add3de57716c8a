import pytest

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.statements import of_interest


@pytest.mark.parametrize(
    "sql",
    [
        '/* {"app": "dbt"} */ INSERT INTO a SELECT * FROM b',
        "merge into a using b on (a.k = b.k) when matched then update set a.v = b.v",
        "update a set v = (select max(v) from b)",
        "create table a as (select * from b)",
        "grant select on a to b; insert into a select * from b",
        "begin audit_pkg.note('x'); end;",
        "call refresh()",
        "begin transfer_rows; end;",
        "begin work.refresh(1); end;",
        "insert into p (v, w) select q'[it's]', a from t where b = 'x'",
        "insert into p (v) select nq'!it's!' from t where b = 'x'",
        "alter table sales exchange partition p1 with table u",
        "alter session set current_schema = hr",
        "alter table a rename to b",
        "create temporary table a (n integer)",
    ],
)
def test_a_statement_that_may_be_lineage_is_kept(sql):
    assert of_interest(sql) == sql


@pytest.mark.parametrize(
    "sql",
    [
        "insert into a select 1 from dual",
        "insert into a values ('from b') -- from c",
        "insert into a values " + ", ".join(["(1, 'a note from home')"] * 50_000),
        "insert into a select * from (values (1), (2))",
        "delete from a",
        "select * from a",
        "BEGIN",
        "begin transaction",
        "begin work; select 1",
        "alter table a rename column b to c",
    ],
    ids=lambda sql: sql[:40],
)
def test_any_other_never_reaches_the_journal(sql):
    assert of_interest(sql) is None
