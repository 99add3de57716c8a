-- case: FLATTEN
select f.value:id::int as id, g.value as v from t, lateral flatten(input => t.a) f, table(flatten(t.b)) g
-- ID = T.A:TRANSFORMATION
-- V = T.B:TRANSFORMATION
-- * = T.A:JOIN T.B:JOIN

-- case: a date part is not a column
select datediff(day, a, b) as d, date_trunc(month, c) as m, year from unknown
-- D = UNKNOWN.A:TRANSFORMATION UNKNOWN.B:TRANSFORMATION
-- M = UNKNOWN.C:TRANSFORMATION
-- YEAR = UNKNOWN.YEAR

-- case: a star with ILIKE
select * ilike 'x%' from u
-- X = U.X

-- case: IDENTIFIER names a table
select a from identifier('main.t')
-- A = T.A

-- case: TABLE(FLATTEN) has the same six columns as LATERAL FLATTEN
select k, value from unknown, table(flatten(input => a))
-- K = UNKNOWN.K
-- VALUE = UNKNOWN.A:TRANSFORMATION
-- * = UNKNOWN.A:JOIN
