-- case: unquoted names go to lower case
select A as Total, b as "Total" from T
-- total = t.a
-- Total = t.b

-- case: DISTINCT ON, and ORDER BY prefers an alias
select distinct on (k) a as b from t order by k, b
-- b = t.a
-- * = t.a:SORT t.k:FILTER t.k:SORT

-- case: a function's alias stands for its value
select e, j.value as v from t, unnest(a) e, lateral jsonb_each(b) j
-- e = t.a:TRANSFORMATION
-- v = t.b:TRANSFORMATION
-- * = t.a:JOIN t.b:JOIN

-- case: a column that a known table lacks is not invented
select nowhere from t
-- nowhere =
-- untraced = nowhere

-- case: a cast keeps its column's name
with staged as (select k::text, cast(a as int) from t) select k, a from staged
-- k = t.k:TRANSFORMATION
-- a = t.a:TRANSFORMATION

-- case: a function names its column
select q.max from (select max(a) from t) q
-- max = t.a:AGGREGATION

-- case: DISTINCT groups the rows that are counted
select count(*) as n from (select distinct a, b from t) q
-- n =
-- * = t.a:GROUP_BY t.b:GROUP_BY

-- case: without RECURSIVE, a CTE's own name inside it is the table
with u as (select a as x from t union all select x from u) select x from u
-- x = t.a u.x

-- case: a function of one column does not hide an unknown table's
select k, n from unknown, generate_series(a, b) as n
-- k = unknown.k
-- n = unknown.a:TRANSFORMATION unknown.b:TRANSFORMATION
-- * = unknown.a:JOIN unknown.b:JOIN

-- case: ROWS FROM
select p, q from t, rows from (unnest(a), unnest(b)) as z(p, q)
-- p = t.a:TRANSFORMATION
-- q = t.b:TRANSFORMATION
-- * = t.a:JOIN t.b:JOIN

-- case: a function's column has the name that was written
select substr(a, 1), count(*) over (), now() from t
-- substr = t.a:TRANSFORMATION
-- count =
-- now =

-- case: the SHA-2 functions and pgcrypto's DIGEST mask
select sha256(a::bytea) as h, encode(sha384(b::bytea), 'hex') as e, digest(c, 'sha256') as d from t
-- h = t.a:TRANSFORMATION:masked
-- e = t.b:TRANSFORMATION:masked
-- d = t.c:TRANSFORMATION:masked

-- case: a function that returns rows multiplies them, even if its own column is not used
select k from (select k, jsonb_array_elements(a) as e, unnest(b) as f from t) q, generate_series(1, k) g
-- k = t.k
-- * = t.a:JOIN t.b:JOIN t.k:JOIN

-- case: UNION and INTERSECT compare the rows that are counted
select count(*) as n from ((select a from t union select x from u) intersect select b from t) q
-- n =
-- * = t.a:GROUP_BY t.b:GROUP_BY u.x:GROUP_BY

-- case: an arrow in an argument reads JSON
select lower(a -> 'who' ->> 'town') as town, coalesce(b, (c) -> 'x') as other from t
-- town = t.a:TRANSFORMATION
-- other = t.b:CONDITIONAL t.b:TRANSFORMATION t.c:TRANSFORMATION

-- case: a column at a place that is not read is counted
select k from t window unused as (partition by a)
-- k = t.k
-- untraced = a

-- case: two functions with no alias
select unnest, value from t, unnest(a), jsonb_array_elements(b -> 'items')
-- unnest = t.a:TRANSFORMATION
-- value = t.b:TRANSFORMATION
-- * = t.a:JOIN t.b:JOIN
