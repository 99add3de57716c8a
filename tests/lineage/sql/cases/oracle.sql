-- case: unquoted names go to upper case, and quoted ones stay
select a, b as "Mixed b", z."lower" from t, unknown z
-- A = T.A
-- Mixed b = T.B
-- lower = UNKNOWN.lower

-- case: the (+) join
select /*+ parallel(t 4) */ nvl(x, 0) x from t, u where t.k = u.k(+) and u.y(+) = 1 and a > 0
-- X = U.X:CONDITIONAL U.X:TRANSFORMATION
-- * = T.A:FILTER T.K:JOIN U.K:JOIN U.Y:JOIN

-- case: DECODE and NVL2
select decode(k, 1, a, b) d, nvl2(c, a, 0) n from t
-- D = T.A:TRANSFORMATION T.B:TRANSFORMATION T.K:CONDITIONAL
-- N = T.A:TRANSFORMATION T.C:CONDITIONAL

-- case: CONNECT BY
select id, level depth, connect_by_isleaf leaf, connect_by_root id top from unknown start with boss is null connect by prior id = boss
-- ID = UNKNOWN.ID
-- DEPTH =
-- LEAF =
-- TOP = UNKNOWN.ID:TRANSFORMATION
-- * = UNKNOWN.BOSS:FILTER UNKNOWN.BOSS:JOIN UNKNOWN.ID:JOIN

-- case: pseudo-columns and sequences
select rownum n, z.rowid r, sysdate d, user u, ids.nextval i, ora_rowscn s from unknown z where rownum < 5
-- N =
-- R =
-- D =
-- U =
-- I =
-- S =

-- case: DUAL is not a table
select level n from dual connect by level < 5
-- N =
-- tables =

-- case: database links
select e.id, d.name from hr.emp@erp.example.com e, dept@erp d
-- ID = EMP@ERP.EXAMPLE.COM.ID
-- NAME = DEPT@ERP.NAME
-- tables = HR.EMP@ERP.EXAMPLE.COM DEPT@ERP

-- case: JSON_TABLE
select j.* from t, json_table(t.a, '$' columns (x number path '$.x', nested path '$.y' columns (z varchar2(9) path '$'))) j
-- X = T.A:TRANSFORMATION
-- Z = T.A:TRANSFORMATION
-- * = T.A:JOIN

-- case: XMLTABLE
select x.n from t, xmltable('/a' passing t.b columns n number path 'n') x
-- N = T.B:TRANSFORMATION
-- * = T.B:JOIN

-- case: LISTAGG, KEEP and percentiles
select listagg(a, ',') within group (order by b) l, max(a) keep (dense_rank first order by c) f,
    percentile_cont(0.5) within group (order by k) p
from t fetch first 5 rows only
-- L = T.A:AGGREGATION T.B:SORT
-- F = T.A:AGGREGATION T.C:WINDOW
-- P = T.K:AGGREGATION

-- case: MINUS
select a from t minus select x from u
-- A = T.A
-- * = U.X:FILTER

-- case: recursion without the keyword
with r (n) as (select a from t union all select n + x from r, u) select n from r
-- N = T.A T.A:TRANSFORMATION U.X:TRANSFORMATION

-- case: PIVOT with aliases
select * from (select k, a, b from t) pivot (sum(a) as s for b in (1 as one))
-- K = T.K
-- ONE_S = T.A:AGGREGATION T.B:CONDITIONAL
-- * = T.K:GROUP_BY

-- case: UNPIVOT
select label, amount from u unpivot (amount for label in (x as 'x', y as 'y'))
-- LABEL =
-- AMOUNT = U.X:TRANSFORMATION U.Y:TRANSFORMATION

-- case: USING puts the shared column first
select * from (select a, k from t) join (select x, k from u) using (k)
-- K = T.K
-- A = T.A
-- X = U.X
-- * = T.K:JOIN U.K:JOIN

-- case: an alias is not seen by the select list or by WHERE
select a as b, b as c from unknown where c = 1
-- B = UNKNOWN.A
-- C = UNKNOWN.B
-- * = UNKNOWN.C:FILTER

-- case: STANDARD_HASH masks
select standard_hash(a, 'MD5') h from t
-- H = T.A:TRANSFORMATION:masked

-- case: a package's function without brackets is not a column
select a, app_ctx.user_name who from unknown where b = app_ctx.tenant_id
-- A = UNKNOWN.A
-- WHO =
-- * = UNKNOWN.B:FILTER

-- case: nor is it a reference that could not be traced
select a from t where b = app_ctx.tenant_id
-- A = T.A
-- * = T.B:FILTER

-- case: a method of an expression, as in the XMLAGG way to make a long list
select rtrim(xmlagg(xmlelement(e, a || ',') order by b).extract('//text()').getclobval(), ',') l from t
-- L = T.A:AGGREGATION T.B:SORT

-- case: a method of a column, and JSON dot notation
select z.a.getclobval() v, z.b.address.city.string() w from t z
-- V = T.A:TRANSFORMATION
-- W = T.B:TRANSFORMATION

-- case: a PIVOT where only some totals have an alias
select * from (select k, a, b, c from t) pivot (sum(a), max(c) top for b in ('n' north, 's' south))
-- K = T.K
-- NORTH = T.A:AGGREGATION T.B:CONDITIONAL
-- NORTH_TOP = T.B:CONDITIONAL T.C:AGGREGATION
-- SOUTH = T.A:AGGREGATION T.B:CONDITIONAL
-- SOUTH_TOP = T.B:CONDITIONAL T.C:AGGREGATION
-- * = T.K:GROUP_BY

-- case: an old-style join with bare names, or in brackets
select c from t, u where a = x and (t.k = u.k and t.b > 0)
-- C = T.C
-- * = T.A:JOIN T.B:FILTER T.K:JOIN U.K:JOIN U.X:JOIN

-- case: a union of stars does not name the first table as the only origin
select a from (select * from unknown union all select * from mystery)
-- A = MYSTERY.A UNKNOWN.A

-- case: a column may be called DAY or HOUR
select trunc(day) d, to_timestamp(hour) h from unknown
-- D = UNKNOWN.DAY:TRANSFORMATION
-- H = UNKNOWN.HOUR:TRANSFORMATION

-- case: GROUP BY cannot mean the alias of a total
select sum(b) a from unknown group by a
-- A = UNKNOWN.B:AGGREGATION
-- * = UNKNOWN.A:GROUP_BY

-- case: Oracle's own aggregates
select stats_mode(a) m, collect(b) l, approx_median(c) d from t
-- M = T.A:AGGREGATION
-- L = T.B:AGGREGATION
-- D = T.C:AGGREGATION

-- case: COLUMN_VALUE is the collection's
select column_value v from unknown z, table(text_util.pieces(z.a))
-- V = UNKNOWN.A:TRANSFORMATION
-- * = UNKNOWN.A:JOIN

-- case: a quoted table keeps its link
select a from "Stock"@erp
-- A = Stock@ERP.A

-- case: MATCH_RECOGNIZE
select k, low from t match_recognize (partition by k order by a measures min(dip.b) as low pattern (dip+) define dip as c < 0)
-- K = T.K
-- LOW = T.B:AGGREGATION
-- * = T.A:SORT T.C:FILTER T.K:GROUP_BY

-- case: a date with a default on conversion error
select to_date(a default null on conversion error, 'YYYYMMDD') d from t
-- D = T.A:TRANSFORMATION

-- case: a JSON_TABLE column with an error clause
select j.n from t, json_table(t.a, '$[*]' columns (n number path '$.n' null on error)) j
-- N = T.A:TRANSFORMATION
-- * = T.A:JOIN

-- case: the clauses of JSON_QUERY and JSON_SERIALIZE
select json_query(a, '$.tags' with wrapper) q, json_serialize(b returning clob) s from t
-- Q = T.A:TRANSFORMATION
-- S = T.B:TRANSFORMATION

-- case: XMLTABLE with an untyped column, outer joined
select z.n from t, xmltable('/r' passing t.a columns n path '@n') (+) z
-- N = T.A:TRANSFORMATION
-- * = T.A:JOIN

-- case: XMLQUERY and XMLSERIALIZE
select xmlcast(xmlquery('/r/n' passing a returning content) as number) n, xmlserialize(content b as clob) s from t
-- N = T.A:TRANSFORMATION
-- S = T.B:TRANSFORMATION

-- case: a partitioned outer join
select t.a, u.x from t partition by (t.a) right join u on t.k = u.k
-- A = T.A
-- X = U.X
-- * = T.K:JOIN U.K:JOIN

-- case: WITH FUNCTION
with function twice(n number) return number is begin return n * 2; end;
select twice(a) v from t
-- V = T.A:TRANSFORMATION

-- case: operators on collections
select a multiset union distinct b m, set(c) s from t
-- M = T.A:TRANSFORMATION T.B:TRANSFORMATION
-- S = T.C:TRANSFORMATION

-- case: a space inside an operator, and TRANSLATE USING
select translate(a using nchar_cs) v from t where b > = 1
-- V = T.A:TRANSFORMATION
-- * = T.B:FILTER

-- case: the user's own function may be called SPLIT
select z.column_value v from t, table(split(t.a)) z
-- V = T.A:TRANSFORMATION
-- * = T.A:JOIN

-- case: a quoted table's link may have a domain, and its columns may be named through it
select "Stock".a, emp.b from hr."Stock"@erp.example.com, emp@erp
-- A = Stock@ERP.EXAMPLE.COM.A
-- B = EMP@ERP.B

-- case: a column may be named with its table's schema
select main.t.a from t
-- A = T.A

-- case: old-style joins on ranges and expressions
select a from t, u where t.a between u.x and u.y and (trunc(b) = x or u.k is null) and (c = 1 or y = 2)
-- A = T.A
-- * = T.A:JOIN T.B:JOIN T.C:FILTER U.K:JOIN U.X:JOIN U.Y:FILTER U.Y:JOIN

-- case: beside JOIN ON, a comparison of two tables filters
select a from t join u on t.k = u.k where t.a > u.x
-- A = T.A
-- * = T.A:FILTER T.K:JOIN U.K:JOIN U.X:FILTER

-- case: a function of a package has only its arguments' origins
select hr.pay.net(z.a) n from unknown z
-- N = UNKNOWN.A:TRANSFORMATION

-- case: MATCH_RECOGNIZE with all rows
select m.* from u match_recognize (order by y measures first(up.x) as f all rows per match pattern (up+) define up as x > 0) m
-- Y = U.Y
-- F = U.X:AGGREGATION
-- K = U.K
-- X = U.X
-- * = U.X:FILTER U.Y:SORT

-- case: MODEL keeps a measure's other cells, and its dimension chooses the cell
select k, v from t model dimension by (k) measures (a v, b) rules (v[1] = b[1] * 2)
-- K = T.K
-- V = T.A T.B:TRANSFORMATION T.K:CONDITIONAL

-- case: PIVOT XML makes one column, which holds the keys as well as the totals
select * from (select k, a, b from t) pivot xml (sum(a) for b in (any))
-- K = T.K
-- B_XML = T.A:AGGREGATION T.B:AGGREGATION
-- * = T.K:GROUP_BY

-- case: the metric of VECTOR_DISTANCE is not a column
select vector_distance(a, b, cosine) d from unknown
-- D = UNKNOWN.A:TRANSFORMATION UNKNOWN.B:TRANSFORMATION

-- case: a partition named by a value
select a from t partition for (date '2026-01-01')
-- A = T.A

-- case: a flashback query of row versions
select a from t versions between scn minvalue and maxvalue
-- A = T.A

-- case: JSON_TRANSFORM
select json_transform(a, set '$.total' = b) j from t
-- J = T.A:TRANSFORMATION T.B:TRANSFORMATION

-- case: MODEL with partitions, a reference query, a loop, and a rule that reads a later rule's measure
select * from t where c > 0 model return updated rows reference r on (select k, x from u) dimension by (k) measures (x) main m partition by (c) dimension by (k) measures (0 v, 0 w, a, b) ignore nav rules upsert sequential order iterate (3) until (v[1] > 9) (v[for k from 1 to 5 increment 1] = w[cv()], update w[any] order by k = sum(a)[k <= cv(k)] * r.x[cv(k)]) order by b
-- C = T.C
-- K = T.K
-- V = T.A:AGGREGATION T.K:CONDITIONAL U.X:TRANSFORMATION
-- W = T.A:AGGREGATION T.K:CONDITIONAL U.X:TRANSFORMATION
-- A = T.A
-- B = T.B
-- * = T.B:SORT T.C:FILTER

-- case: PIVOT XML on two keys, which a subquery chooses
select * from t pivot xml (sum(a) total for (b, c) in (select x, k from u))
-- K = T.K
-- B_C_XML = T.A:AGGREGATION T.B:AGGREGATION T.C:AGGREGATION U.K:CONDITIONAL U.X:CONDITIONAL
-- * = T.K:GROUP_BY

-- case: row versions between two times, with their pseudo-columns
select versions_starttime s, v.a from unknown versions between timestamp sysdate - 1 and sysdate v where b = 1
-- S =
-- A = UNKNOWN.A
-- * = UNKNOWN.B:FILTER

-- case: JSON_TRANSFORM with several operations and handlers
select json_transform(a, remove '$.x', append '$.y' = b create on missing, rename '$.z' = 'w', keep '$.k' returning clob) j from unknown
-- J = UNKNOWN.A:TRANSFORMATION UNKNOWN.B:TRANSFORMATION

-- case: a mining model's name is not a column
select prediction(churn cost model using a, b) p from unknown
-- P = UNKNOWN.A:TRANSFORMATION UNKNOWN.B:TRANSFORMATION
