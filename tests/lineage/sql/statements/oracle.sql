-- case: MERGE
merge into u z using (select k, a, b from t) s on (s.k = z.k) when matched then update set z.x = s.a delete where s.b = 0 when not matched then insert (k, x) values (k, b) where a > 0
-- into U = T
-- X = T.A T.B
-- K = T.K
-- * = T.A:FILTER T.K:JOIN

-- case: INSERT ALL
insert all when c > 0 then into p (v) values (a) into u when b > 0 then into q (w) values (b) select a, b, c from t
-- into P = T
-- V = T.A
-- * = T.C:FILTER
-- into U = T
-- K = T.A
-- X = T.B
-- Y = T.C
-- * = T.C:FILTER
-- into Q = T
-- W = T.B
-- * = T.B:FILTER

-- case: UPDATE from a subquery
update u z set (x, y) = (select a, b from t where t.k = z.k)
-- into U = T
-- X = T.A T.K:CONDITIONAL
-- Y = T.B T.K:CONDITIONAL

-- case: how a table is stored changes nothing
create table sent (p) nologging parallel 4 tablespace users as select a from t
create materialized view kept build immediate refresh complete on demand as select x from u
insert /*+ append */ into audit_log (v) select b from t log errors into mistakes reject limit unlimited
-- into SENT = T
-- P = T.A
-- into KEPT = U
-- X = U.X
-- into AUDIT_LOG = T
-- V = T.B

-- case: temporary tables
create private temporary table ora$ptt_one on commit preserve definition as select a from t
create global temporary table two on commit preserve rows as select * from ora$ptt_one
select a from main.two
-- tables = T
-- A = T.A

-- case: a PL/SQL block is one statement, and nothing in it is taken to have run
begin if ready then null; insert into p (v) select a from t; end if; end;
declare n number; begin load(n); end;
create or replace procedure load as begin null; insert into p (v) select a from t; end;
-- unread = 2

-- case: a procedure's name may start with TRAN, WORK or READ
begin transfer_rows; end;
begin work_orders.refresh(1); end;
begin read_feed; end;
-- unread = 3

-- case: EXCHANGE PARTITION fills the partitioned table, as INSERT of SELECT * would
alter table sales exchange partition p1 with table u without validation
-- into SALES = U
-- ... =
-- untraced = *

-- case: statistics and grants move no data
begin dbms_stats.gather_table_stats('MAIN', 'T'); end;
begin execute immediate 'grant select on t to reporting'; end;
-- unread = 0

-- case: a block with no branch, loop or handler has run all of its statements
begin delete from p; insert into p (v) select a from t; commit; end;
-- into P = T
-- V = T.A

-- case: EXECUTE IMMEDIATE of one literal, in either kind of quotes
begin execute immediate 'insert into p (v) select a from t where b = ''y'''; end;
begin execute immediate q'[insert into r (w) select x from u where y = 'y']'; end;
-- into P = T
-- V = T.A
-- * = T.B:FILTER
-- into R = U
-- W = U.X
-- * = U.Y:FILTER

-- case: after CURRENT_SCHEMA changes, T is another table, whose columns are not known
alter session set current_schema = hr
select * from t
-- tables = T
-- ... = T

-- case: a block with a branch, a loop, a handler or variables may not have run its statements
begin if 1 = 2 then insert into p (v) select a from t; end if; end;
begin for r in (select 1 from dual) loop insert into p (v) select a from t; end loop; end;
begin insert into p (v) select a from t; exception when others then null; end;
declare n number := 1; begin insert into p (v) select n from t; end;
begin execute immediate 'insert into p (v) select a from ' || 't'; end;
-- unread = 5

-- case: a call beside static SQL is counted, and the SQL is read
begin work.refresh(1); insert into p (v) select case when b = 1 then a end from t; end;
-- into P = T
-- V = T.A:TRANSFORMATION T.B:CONDITIONAL
-- unread = 1

-- case: statistics and grants move no data, even under a handler or as a call
begin execute immediate 'grant select on t to reporting'; exception when others then null; end;
call sys.dbms_stats.gather_schema_stats('MAIN')
-- unread = 0

-- case: CURRENT_SCHEMA may be set in a block
begin execute immediate 'alter session set current_schema = "Hr"'; end;
select * from t
-- tables = T
-- ... = T

-- case: what was written goes with its table when that is renamed
create table p_new as select a from t
rename p to p_old
alter table p_new rename to p
-- into P = T
-- A = T.A
