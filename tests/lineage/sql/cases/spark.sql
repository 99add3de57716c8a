-- case: LATERAL VIEW
select k, e from t lateral view explode(a) v as e
-- k = t.k
-- e = t.a:TRANSFORMATION
-- * = t.a:JOIN
