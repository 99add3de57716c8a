"""A judge of the SQL analysis: each function and operator is called on columns, and each of those must be an origin.

PostgreSQL and DuckDB list their own, and say which calls are valid syntax. Oracle's are those of its SQL reference.
"""

import contextlib
import re

import duckdb
import psycopg2

from dbt_oci_lineage.lineage.sql.analysis import AnalysisRequest, TableName
from dbt_oci_lineage.lineage.sql.queries import analyse
from dbt_oci_lineage.warehouses.adapters import WAREHOUSES
from support import postgres

COLUMNS = [f"c{number}" for number in range(1, 13)]
# Where a call stands, and what its arguments are.
FORMS = [("{}", "{}"), ("lower({})", "{}"), ("coalesce(null, {})", "t.{}"), ("{}", "abs({})")]

# By the numbers of their arguments. Those with a syntax of their own are written out below.
_ORACLE = {
    (1,): """
        abs acos ascii asciistr asin atan bitmap_bit_position bitmap_bucket_number bitmap_count cardinality ceil
        chartorowid chr compose con_dbid_to_id con_guid_to_id con_name_to_id con_uid_to_id cos cosh depth deref exp
        floor hextoraw initcap last_day length lengthb lengthc length2 length4 ln lower nchr nls_charset_id
        nls_charset_name nls_collation_id path powermultiset rawtohex rawtonhex reftohex rowidtochar rowidtonchar
        scn_to_timestamp sign sin sinh soundex sqrt sys_extract_utc sys_typeid tan tanh timestamp_to_scn to_lob
        to_multi_byte to_nclob to_single_byte to_utc_timestamp_tz tz_offset unistr upper vsize xmlcdata xmlcomment
        json_scalar json_serialize vector_norm vector_dimension_count vector_dims vector_dimension_format from_vector
        any_value approx_count_distinct approx_count_distinct_agg approx_count_distinct_detail approx_median avg
        bit_and_agg bit_or_agg bit_xor_agg bitmap_construct_agg bitmap_or_agg boolean_and_agg boolean_or_agg checksum
        collect count grouping json_arrayagg json_dataguide kurtosis_pop kurtosis_samp max median min skewness_pop
        skewness_samp stats_mode stddev stddev_pop stddev_samp sum sys_xmlagg var_pop var_samp variance xmlagg
        to_approx_count_distinct to_boolean
    """,
    (1, 2): """
        decompose ltrim rtrim nls_collation_name nls_initcap nls_lower nls_upper nlssort round round_ties_to_even
        standard_hash sys_xmlgen to_blob to_clob trunc xmlsequence grouping_id json_array xmlconcat xmlforest
    """,
    (2,): """
        add_months atan2 bfilename bitand from_tz log mod months_between nanvl next_day nls_charset_decl_len nullif
        numtodsinterval numtoyminterval nvl power powermultiset_by_cardinality remainder sys_connect_by_path xmlpatch
        xmltransform json_mergepatch cosine_distance inner_product l1_distance l2_distance hamming_distance
        jaccard_distance vector_distance corr corr_k corr_s covar_pop covar_samp regr_avgx regr_avgy regr_count
        regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy stats_crosstab stats_f_test stats_ks_test
        stats_mw_test stats_one_way_anova stats_t_test_indep stats_t_test_paired stats_wsr_test to_approx_percentile
    """,
    (1, 2, 3): """
        ora_hash to_binary_double to_binary_float to_char to_date to_nchar to_number to_timestamp to_timestamp_tz
        bin_to_num
    """,
    (
        2,
        3,
    ): """
        coalesce concat convert existsnode extractvalue greatest least lpad rpad regexp_like replace substr substrb
        substrc substr2 substr4 sys_context xmldiff
    """,
    (3,): "new_time nvl2 translate stats_binomial_test",
    (2, 3, 4): "instr instrb instrc instr2 instr4 regexp_count dump",
    (4,): "width_bucket",
    (3, 4, 5, 6): "decode",
    (2, 3, 4, 5, 6): "regexp_replace regexp_substr",
    (2, 3, 4, 5, 6, 7): "regexp_instr",
}
_ORACLE_SYNTAX = """
cast({} as number default 0 on conversion error); to_number({} default {} on conversion error, {});
extract(year from {}); extract({}, {}); trim({}); trim(leading {} from {}); trim({} from {});
translate({} using nchar_cs); chr({} using nchar_cs); treat({} as json); validate_conversion({} as date, {});
to_dsinterval({}); to_yminterval({}); {} at time zone {}; {} collate binary_ci; set({});
listagg({}, {}) within group (order by {});
listagg(distinct {}, ',' on overflow truncate) within group (order by {});
percentile_cont({}) within group (order by {}); percentile_disc({}) within group (order by {});
approx_percentile({}) within group (order by {}); rank({}) within group (order by {});
cume_dist({}) within group (order by {}); max({}) keep (dense_rank first order by {});
lag({}, {}, {}) over (partition by {} order by {}); lead({}, {}, {}) ignore nulls over (order by {});
first_value({} ignore nulls) over (order by {}); last_value({}) over (order by {} range {} preceding);
nth_value({}, {}) from last over (order by {}); ntile({}) over (order by {}); ratio_to_report({}) over ();
json_value({}, '$.a' returning number default {} on error); json_query({}, '$.a' with wrapper);
json_object(key {} value {}); json_object('a' : {}, 'b' value {}); json_objectagg(key {} value {});
json_arrayagg({} order by {}); json_transform({}, set '$.a' = {}); json_value({}, '$?(@ > $x)' passing {} as "x");
xmlelement("a", xmlattributes({} as "b"), {}); xmlquery('/a' passing {} returning content); xmlcast({} as number);
xmlparse(content {}); xmlserialize(content {} as clob); xmlagg({} order by {}); xmlcolattval({}, {});
xmlpi(name "a", {}); fuzzy_match(levenshtein, {}, {}); prediction(m using {}, {}); {} + {}; {} - {}; {} * {};
{} / {}; {} || {}; {} multiset union {}; {} <-> {}; {} <=> {}; {} <#> {}; case when {} like {} escape {} then 1 end;
case when {} between {} and {} then 1 end; case when lnnvl({} > {}) then 1 end; case when {} member of {} then 1 end;
case when {} is json then 1 end; case when json_exists({}, '$.a') then 1 end
"""

_PG_FUNCTIONS = """
select distinct proname, n, prokind = 'w' from pg_proc,
generate_series(pronargs - pronargdefaults, pronargs + (provariadic != 0)::int) n
where prokind != 'p' and n between 1 and 12
"""
_DUCKDB_FUNCTIONS = """
select distinct function_name, len(parameters) + extra, function_type = 'window'
from duckdb_functions(), range(2) r(extra)
where function_type in ('scalar', 'aggregate', 'macro', 'window') and (extra = 0 or varargs is not null)
"""


def _call(name, arguments, is_window=None):
    if re.fullmatch(r"\w+", name):
        return f"{name}({', '.join(['{}'] * arguments)})" + " over ()" * bool(is_window)
    return {1: f"{name} {{}}", 2: f"{{}} {name} {{}}"}.get(arguments)


def _queries(calls):
    for call in sorted(set(filter(None, calls))):
        if columns := COLUMNS[: call.count("{}")]:
            for around, argument in FORMS:
                yield f"select {around.format(call.format(*map(argument.format, columns)))} as x from t"


def postgres_queries():
    with contextlib.closing(psycopg2.connect(host="127.0.0.1", port=postgres.PORT, user="postgres")) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        cursor.execute(_PG_FUNCTIONS)
        rows = cursor.fetchall()
        cursor.execute("select distinct oprname, case oprkind when 'b' then 2 else 1 end from pg_operator")
        for sql in _queries([_call(*row) for row in (*rows, *cursor.fetchall())]):
            try:
                cursor.execute(f"explain {sql}")
            except psycopg2.errors.UndefinedTable:  # so the syntax was accepted
                yield sql
            except psycopg2.errors.SyntaxError:
                continue


def duckdb_queries():
    with duckdb.connect() as database:
        for sql in _queries([_call(*row) for row in database.sql(_DUCKDB_FUNCTIONS).fetchall()]):
            with contextlib.suppress(duckdb.ParserException):
                database.extract_statements(sql)
                yield sql


def oracle_queries():
    plain = [_call(name, count) for counts, names in _ORACLE.items() for name in names.split() for count in counts]
    return _queries([*plain, *map(str.strip, _ORACLE_SYNTAX.split(";"))])


QUERIES = {"postgres": postgres_queries, "duckdb": duckdb_queries, "oracle": oracle_queries}


def verdict(adapter, sql):
    """Return "traced", "not known" if the analysis says so, or "lost"."""
    rules = WAREHOUSES[adapter].rules
    table, *columns = (rules.spell(name, is_quoted=False) for name in ("t", *COLUMNS))
    analysis = analyse(AnalysisRequest(sql, rules, known=((TableName("", "", table), tuple(columns)),)))
    found = {origin.column.lower() for column in analysis.columns for origin in column.origins}
    if found == set(re.findall(r"\bc\d+\b", sql)):
        return "traced"
    return "not known" if analysis.error or analysis.untraced else "lost"
