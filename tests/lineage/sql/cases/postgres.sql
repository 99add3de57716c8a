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

-- case: ROWS FROM
select p, q from t, rows from (unnest(a), unnest(b)) as z(p, q)
-- p = t.a:TRANSFORMATION
-- q = t.b:TRANSFORMATION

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
