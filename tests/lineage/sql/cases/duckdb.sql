-- case: a star through a chain of CTEs
with one as (select * from t), two as (select k, a + b as total from one) select * from two
-- k = t.k
-- total = t.a:TRANSFORMATION t.b:TRANSFORMATION

-- case: an unqualified column belongs to the table that has it
select a, x from t join u on t.k = u.k
-- a = t.a
-- x = u.x
-- * = t.k:JOIN u.k:JOIN

-- case: names ignore case, and a bare column keeps its stored spelling
select A, "B" as Big from t
-- a = t.a
-- Big = t.b

-- case: a CTE hides a table of the same name
with u as (select a as x from t) select x from u
-- x = t.a

-- case: a CTE may read the table that it hides
with t as (select a from t) select * from t
-- a = t.a

-- case: exclude, replace and rename
select * exclude (k) replace (a + b as a) rename (c as d) from t
-- a = t.a:TRANSFORMATION t.b:TRANSFORMATION
-- b = t.b
-- d = t.c

-- case: USING shows the shared column once, in its place
select * from (select a, k from t) left join u using (k)
-- a = t.a
-- k = t.k
-- x = u.x
-- y = u.y
-- * = t.k:JOIN u.k:JOIN

-- case: a full natural join takes the shared column from both sides
select k from t natural full join u
-- k = t.k u.k
-- * = t.k:JOIN u.k:JOIN

-- case: a semi join adds no columns
select * from u semi join t on t.a = u.x
-- k = u.k
-- x = u.x
-- y = u.y
-- * = t.a:JOIN u.x:JOIN

-- case: a join in brackets
select t.a, y from (t join u on t.k = u.k)
-- a = t.a
-- y = u.y
-- * = t.k:JOIN u.k:JOIN

-- case: a join written in WHERE
select a from t, u where t.k = u.k and y > 0
-- a = t.a
-- * = t.k:JOIN u.k:JOIN u.y:FILTER

-- case: fully qualified columns
select main.t.a, memory.main.t.b from memory.main.t
-- a = t.a
-- b = t.b

-- case: a union matches by place
select a, b from t union all select x, 1 from u order by a
-- a = t.a u.x
-- b = t.b
-- * = t.a:SORT u.x:SORT

-- case: a union by name
select k, a from t union all by name select x, k from u
-- k = t.k u.k
-- a = t.a
-- x = u.x

-- case: EXCEPT only filters
select a from t except select x from u
-- a = t.a
-- * = u.x:FILTER

-- case: a lateral alias, but a real column comes first
select a + 1 as plus, plus * 2 as twice, c as b, b as old from t
-- plus = t.a:TRANSFORMATION
-- twice = t.a:TRANSFORMATION
-- b = t.c
-- old = t.b

-- case: CASE conditions stay on their column
select case when c > 0 then a else b end as v, case k when 1 then 'x' end as w from t
-- v = t.a:TRANSFORMATION t.b:TRANSFORMATION t.c:CONDITIONAL
-- w = t.k:CONDITIONAL

-- case: coalesce both tests and uses all but its last argument
select coalesce(a, b) as v from t
-- v = t.a:CONDITIONAL t.a:TRANSFORMATION t.b:TRANSFORMATION

-- case: window keys stay on their column
select sum(a) over w as s, row_number() over (order by c) as n from t window w as (partition by b) qualify n = 1
-- s = t.a:AGGREGATION t.b:WINDOW
-- n = t.c:WINDOW
-- * = t.c:FILTER

-- case: grouping by place, HAVING and sorting by alias
select k, sum(a) filter (where b > 0) as s, count(*) as n from t group by 1 having max(c) > 0 order by s
-- k = t.k
-- s = t.a:AGGREGATION t.b:CONDITIONAL
-- n =
-- * = t.a:SORT t.b:SORT t.c:FILTER t.k:GROUP_BY

-- case: GROUP BY ALL
select k, min(a) as m from t group by all
-- k = t.k
-- m = t.a:AGGREGATION
-- * = t.k:GROUP_BY

-- case: hashes and counts mask, through later steps too
with h as (select md5(cast(a as text)) as m, b from t) select upper(m) as m, count(distinct b) as n from h group by m
-- m = t.a:TRANSFORMATION:masked
-- n = t.b:AGGREGATION:masked
-- * = t.a:GROUP_BY

-- case: the strongest step names the path
select s + 1 as v from (select sum(a) as s from t)
-- v = t.a:AGGREGATION

-- case: correlated subqueries
select (select max(x) from u where u.k = t.k) as m from t where a in (select y from u) and exists (select * from u where x = b)
-- m = t.k:CONDITIONAL u.k:CONDITIONAL u.x:AGGREGATION
-- * = t.a:FILTER t.b:FILTER u.x:FILTER u.y:FILTER

-- case: a CTE that is not read filters nothing
with unused as (select * from u where x = 1) select a from t
-- a = t.a

-- case: recursion carries origins round the loop
with recursive r(p, q, n) as (select a, b, 0 from t union all select q, p, n + 1 from r where n < 3) select p, n from r
-- p = t.a t.b
-- n =

-- case: a struct's field
select s.f, n.s.f as g from (select {'f': a} as s from t) n
-- f = t.a:TRANSFORMATION
-- g = t.a:TRANSFORMATION

-- case: unnest, a lateral subquery and VALUES
select e, l.z, v.one from t, unnest([a, b]) as n(e), lateral (select c + 1 as z) l, (values (1)) v(one)
-- e = t.a:TRANSFORMATION t.b:TRANSFORMATION
-- z = t.c:TRANSFORMATION
-- one =
-- * = t.a:JOIN t.b:JOIN

-- case: the variables of lambdas are not columns
select list_transform([a], lambda v: v + b) as l, [w * 2 for w in [c]] as m from unknown
-- l = unknown.a:TRANSFORMATION unknown.b:TRANSFORMATION
-- m = unknown.c:TRANSFORMATION

-- case: COLUMNS()
select columns('^[ab]$') from t
-- a = t.a
-- b = t.b

-- case: PIVOT
select * from (select k, a, b from t) pivot (sum(a) for b in (1 as one, 2 as two))
-- k = t.k
-- one = t.a:AGGREGATION t.b:CONDITIONAL
-- two = t.a:AGGREGATION t.b:CONDITIONAL
-- * = t.k:GROUP_BY

-- case: a PIVOT whose columns depend on the data
pivot t on b using sum(a) group by k
-- k = t.k
-- ... = t.a:AGGREGATION t.b:CONDITIONAL
-- * = t.k:GROUP_BY

-- case: UNPIVOT
select * from t unpivot (amount for label in (a, b, c))
-- k = t.k
-- label =
-- amount = t.a:TRANSFORMATION t.b:TRANSFORMATION t.c:TRANSFORMATION

-- case: the UNPIVOT statement
unpivot u on columns(* exclude (k)) into name label value amount
-- k = u.k
-- label =
-- amount = u.x:TRANSFORMATION u.y:TRANSFORMATION

-- case: what --empty wraps a ref in
select a from (select * from t where false limit 0) as _dbt_limit_subq_t
-- a = t.a

-- case: a whole row
select to_json(u) as j from u
-- j = u.k:TRANSFORMATION u.x:TRANSFORMATION u.y:TRANSFORMATION

-- case: an expression with no name
select a + 1 from t
-- ? = t.a:TRANSFORMATION

-- case: named columns of an unknown table, through a star
with s as (select * from unknown) select a as first, trim(cast(b as text)) as b, b as raw from s
-- first = unknown.a
-- b = unknown.b:TRANSFORMATION
-- raw = unknown.b

-- case: a star on an unknown table
select *, 1 as one from unknown
-- one =
-- ... = unknown

-- case: beside a known table, an unknown one has the other names
select x, a from u join unknown on u.k = unknown.k
-- x = u.x
-- a = unknown.a
-- * = u.k:JOIN unknown.k:JOIN

-- case: between two unknown tables nothing is guessed
select a from unknown, mystery
-- a =
-- untraced = a

-- case: chained functions
select a.abs() as v, abs(b).sqrt() as w from t
-- v = t.a:TRANSFORMATION
-- w = t.b:TRANSFORMATION

-- case: UNNEST of a whole row gives back its columns
select x from (select unnest(z) from u z)
-- x = u.x:TRANSFORMATION

-- case: the whole row that an aggregate picks can be spread
select unnest(best) from (select arg_max_null(x, x.k) as best from (select k, a from t) x)
-- k = t.k:AGGREGATION t.k:SORT
-- a = t.a:AGGREGATION t.k:SORT

-- case: an arrow is a lambda only where a function takes one
select lower(a -> 'who' ->> 'town') as town, list_transform([b], lambda a: a) as each from (select a::json a, b::json b from t)
-- town = t.a:TRANSFORMATION
-- each = t.b:TRANSFORMATION
