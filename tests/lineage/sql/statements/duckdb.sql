-- case: a temporary table is traced through
create temp table scratch as select a + 1 as v, b from t where c > 0
select v from scratch
-- tables = t
-- v = t.a:TRANSFORMATION
-- * = t.c:FILTER

-- case: it hides a real table, which its full name still reaches
create or replace temporary view u (x) as select a from t; create temp table unused as from mystery
select p.x, q.y, r.x as z from u p, memory.main.u q, temp.main.u r
-- tables = t u
-- x = t.a
-- y = u.y
-- z = t.a

-- case: it is filled later
create temp table scratch (p int, q int)
insert into scratch select a, b from t; insert into scratch (q) select x from u
update scratch set p = z from mystery
select * from scratch
-- tables = mystery t u
-- p = mystery.z t.a
-- q = t.b u.x

-- case: one that cannot be parsed keeps its tables
create temp table scratch as select a from t where b ?? ?? (
select a from scratch
-- tables = t
-- a =
-- untraced = a

-- case: so does one with Jinja
{% if execute %} create temp table scratch as select {{ columns() }} from t, {{ other() }} {% endif %}
select * from scratch
-- tables = t
-- ... =
-- untraced = *

-- case: one that was cut short
create temp table scratch as select 'one' as a union all select 'tw
select a from scratch
-- tables =
-- a =
-- untraced = a

-- case: columns are named by the list, by place, or by the query
insert into audit (cost, shade) select a, b from t
insert into u select a, b + 1 from t
create table sent as select x as km from u
-- into audit = t
-- cost = t.a
-- shade = t.b
-- into u = t
-- k = t.a
-- x = t.b:TRANSFORMATION
-- into sent = u
-- km = u.x

-- case: the names of an unknown table's columns are not guessed
insert into audit select a from t
-- into audit = t
-- ... =
-- untraced = *

-- case: statements into one table are merged
insert into audit (v) select a from t; insert into other by name select z from mystery
insert into AUDIT (v, w) values ((select max(x) from u), 1)
-- into audit = t u
-- v = t.a u.x:AGGREGATION
-- w =
-- into other = mystery
-- z = mystery.z

-- case: a write through a temporary table, and after it is dropped
create temp table u as select a from t; insert into audit (v) select * from u; drop table u
create view later as select x from u
-- into audit = t
-- v = t.a
-- into later = u
-- x = u.x

-- case: what reads no table is no write
begin; insert into audit values (1); update audit set v = 2 where w = 1; create table empty (v int); commit
delete from audit where v in (select a from t); grant select on t to reader; analyze t; select a from t
-- unread = 0

-- case: an upsert
insert into u (k, x) select k, a from t on conflict (k) do update set y = excluded.x
-- into u = t
-- k = t.k
-- x = t.a
-- y = t.a

-- case: the target is an input only if its own values are kept
update u set x = a from t where t.k = u.k
update audit set v = audit.v + t.a from t where audit.k = t.k
-- into u = t
-- x = t.a
-- * = t.k:JOIN
-- into audit = audit t
-- v = audit.v:TRANSFORMATION t.a:TRANSFORMATION
-- * = audit.k:JOIN t.k:JOIN

-- case: a statement that cannot be parsed is counted, and keeps its tables
insert into audit select a from t where b ?? ?? (
call refresh_all()
-- into audit = t
-- ... =
-- untraced = *
-- unread = 2

-- case: an ordinary table that is made and then dropped is bridged, even in one text
create table work as select a, b from t; create table more (p int); insert into more select a from work
insert into u (x) select p from more; drop table work, more
-- into u = t
-- x = t.a

-- case: a table that is dropped and then made stays
drop table if exists work
create table work as select a from t
-- into work = t
-- a = t.a

-- case: an empty copy gives its columns and no rows
create temp table one as select * from u where 1 = 0; create table two as select * from t limit 0
insert into one select a, b, c from t
insert into u select * from one
-- into u = t
-- k = t.a
-- x = t.b
-- y = t.c
