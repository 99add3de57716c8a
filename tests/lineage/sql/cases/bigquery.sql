-- case: an array of structs
select item.sku, place, t.b.c.d from `memory.main.t` t, unnest(t.a) item with offset place
-- sku = t.a:TRANSFORMATION
-- place = t.a:TRANSFORMATION
-- d = t.b:TRANSFORMATION
-- * = t.a:JOIN

-- case: a star with EXCEPT, and a pseudo-column
select * except (k, y) from u where _partitiontime > 0
-- x = u.x

-- case: an outer table's array is not a table
select (select max(i.price) from z.a as i) as top from t as z
-- top = t.a:AGGREGATION t.a:CONDITIONAL
-- tables = memory.main.t

-- case: a field of the latest whole row comes from that column alone
select latest.a from (select array_agg(z order by z.b desc limit 1)[offset(0)] as latest from t as z group by k)
-- a = t.a:AGGREGATION t.b:SORT
-- * = t.k:GROUP_BY

-- case: the whole row with the greatest value keeps its columns
select best.* from (select any_value(x having max k) as best from (select k, a from t) x)
-- k = t.k:AGGREGATION t.k:SORT
-- a = t.a:AGGREGATION t.k:SORT
