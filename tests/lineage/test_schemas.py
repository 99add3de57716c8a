from datetime import timedelta

import pytest
from support.nodes import START, invocation, manifest, node, result

from dbt_oci_lineage.dbt.model import DocumentedColumn, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.lineage.analyzer import ModelAnalyzer
from dbt_oci_lineage.lineage.builds import BuildTracer
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.naming import DatasetNamer
from dbt_oci_lineage.lineage.schemas import SchemaResolver
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.lineage.work_tables import WorkTables
from dbt_oci_lineage.settings.keys import Settings

BASE = node("base", code="select cast(1 as int) as id, 'a' as label")
TOP = node("top", BASE, code="select * from db.main.base")
EXACT = (WarehouseColumn("id", "INTEGER"), WarehouseColumn("label", "VARCHAR"))
NOTHING = WarehouseColumns()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    yield (made := AnalysisPool(Cache(tmp_path_factory.mktemp("cache"))))
    made.close()


@pytest.fixture
def columns(pool, tmp_path):
    def traced(*nodes, reported=NOTHING):
        namer, results = DatasetNamer(invocation(), manifest(*nodes), Settings()), list(map(result, nodes))
        schemas = SchemaResolver(namer, tmp_path, reported, {each.unique_id: each.ended_at for each in results}, {})
        tracer = BuildTracer(
            manifest(*nodes), ModelAnalyzer(manifest(*nodes), namer, pool, invocation(), WorkTables(()), {}), schemas
        )
        return {build.model.node.name: build.columns[build.model.table] for build in tracer.trace(results, {})}

    return traced


def test_a_child_is_inferred_after_its_parent_whatever_the_order_of_results(columns):
    assert columns(TOP, BASE)["top"] == (WarehouseColumn("id", "INTEGER"), WarehouseColumn("label"))


def test_the_warehouse_comes_first_in_any_letter_case(columns):
    assert columns(BASE, TOP, reported=WarehouseColumns({("DB", "MAIN", "BASE"): EXACT})) == {
        "base": EXACT,
        "top": EXACT,
    }


@pytest.mark.parametrize(("seconds", "is_used"), [(0, False), (2, True)])
def test_a_report_counts_only_if_it_is_newer_than_the_table(columns, seconds, is_used):
    reported = WarehouseColumns({("db", "main", "base"): EXACT}, START + timedelta(seconds=seconds))
    assert (columns(BASE, reported=reported)["base"] == EXACT) is is_used


@pytest.mark.parametrize("code", ["select * from elsewhere", "select 1 as a, 2 as A", "select 1 + 1"])
def test_columns_that_are_not_all_known_give_no_schema(columns, code):
    assert columns(node("odd", code=code)) == {"odd": None}


def test_a_contract_and_a_seeds_header_declare_columns(columns, tmp_path):
    (tmp_path / "codes.csv").write_text("Code;rate\r\nEUR;1\r\n", "utf-8-sig")
    seed = node("codes", kind="seed", file="codes.csv", config={"delimiter": ";", "column_types": {"rate": "real"}})
    promised = node(
        "promised", columns=(DocumentedColumn("id", data_type="int"),), config={"contract": {"enforced": 1}}
    )
    assert columns(seed, promised) == {
        "codes": (WarehouseColumn("Code"), WarehouseColumn("rate", "FLOAT")),
        "promised": EXACT[:1],
    }


def test_a_table_named_without_ref_is_read_again_with_its_columns(columns):
    hidden = node("hidden", code="select * from db.main.base")
    assert [column.name for column in columns(hidden, BASE)["hidden"]] == ["id", "label"]


def test_a_fault_in_one_models_analysis_costs_no_other_model(columns):
    odd = node("odd", code="select 1 as id from 's3://[broken/a.csv'")
    assert columns(odd, BASE, TOP) == {"odd": None} | columns(BASE, TOP)


@pytest.mark.parametrize(("aliases", "stored"), [(True, "NUMBER"), (False, "FLOAT(126)")])
def test_an_oracle_contract_has_the_types_that_the_adapter_makes_of_it(aliases, stored):
    promised = node(
        "promised",
        columns=(DocumentedColumn("rate", data_type="float"),),
        config={"contract": {"enforced": True, "alias_types": aliases}},
    )
    namer = DatasetNamer(invocation(adapter="oracle", connection={"host": "db"}), manifest(promised), Settings())
    assert SchemaResolver(namer, None, NOTHING, {}, {}).declared(promised) == (WarehouseColumn("RATE", stored),)
