-- Reads of the fixture that must give the same reply with and without its data rules. Each line starts with
-- the engines that it is for.
all: SELECT (SELECT max(id) FROM users), (SELECT count(*) FROM orders)
all: SELECT name FROM user_directory ORDER BY id
all: SELECT u.name, o.id FROM (users u JOIN orders o ON o.user_id = u.id) LEFT JOIN contractors c ON c.id = u.id ORDER BY 2
all: SELECT CASE WHEN email IS NULL THEN 'none' ELSE lower(email) END AS e, id * -1 FROM users WHERE NOT id IN (2) ORDER BY id
all: SELECT id FROM users UNION SELECT user_id FROM orders EXCEPT SELECT 3 ORDER BY 1 LIMIT 5
all: WITH orders AS (SELECT 7 AS id), users (n) AS (SELECT 8) SELECT orders.id, u.n FROM orders, users u
all: SELECT name, rank() OVER (PARTITION BY email IS NULL ORDER BY id DESC) FROM users ORDER BY id
all: SELECT c.ssn FROM users u JOIN contractors c ON c.id = u.id WHERE EXISTS (SELECT 1 FROM contractors WHERE ssn > '') ORDER BY 1
all: SELECT x.name FROM (SELECT * FROM users) x NATURAL JOIN user_directory ORDER BY x.id
all: SELECT CAST(id AS CHAR(3)), CAST(id AS DECIMAL(5, 1)), coalesce(email, name), nullif(id, 1) FROM users ORDER BY users.id
all: SELECT count(DISTINCT user_id), count(*) * 2 FROM orders o WHERE o.id BETWEEN 1 AND 3 HAVING count(*) > 0
sqlite postgres: SELECT count(*) FILTER (WHERE email IS NOT NULL), name || '!' FROM users GROUP BY name ORDER BY name NULLS LAST
sqlite postgres: SELECT id FROM users WHERE email ISNULL OR name IS NOT DISTINCT FROM 'Ada' ORDER BY 1
sqlite mysql: SELECT users.name FROM (users) ORDER BY id
sqlite mysql: SELECT name FROM (users, orders) WHERE orders.id = 1 ORDER BY users.id
sqlite: SELECT u.rowid, name FROM users u NOT INDEXED WHERE name NOT GLOB 'B*' AND email IS NOT name ORDER BY 1
sqlite: SELECT u.name FROM (users) AS u CROSS JOIN orders o ON o.user_id = u.id WHERE o.note NOT NULL ORDER BY o.id
sqlite: SELECT j.value, group_concat(name, ',' ORDER BY name) FROM users, json_each('[1]') j
sqlite: SELECT highlight(notes_fts, 0, '[', ']') FROM notes_fts('gift')
sqlite: SELECT "plain text", [name], iif(id > 1, 'a', 'b'), x'00' FROM 'users' ORDER BY id LIMIT 2 OFFSET 1
postgres: SELECT u.id, u.name, u.email FROM users u GROUP BY 1 ORDER BY 1
postgres: SELECT u.id AS k, upper(name) FROM users u GROUP BY k HAVING length(u.email) > 0 ORDER BY k
postgres: SELECT DISTINCT ON (name) name, id::text, now() > '2020-01-01'::timestamp with time zone FROM users* ORDER BY name, id USING >
postgres: SELECT xmlelement(name p, xmlattributes(id AS n), name), substring(name SIMILAR '#"A%#"' ESCAPE '#') FROM ONLY users ORDER BY id
postgres: SELECT extract(year FROM created_at), trim(BOTH 'p' FROM status), position('a' IN status), overlay(status PLACING 'x' FROM 1) FROM orders ORDER BY id
postgres: WITH RECURSIVE t (n) AS (SELECT min(id) FROM users UNION ALL SELECT n + 1 FROM t WHERE n < 3) SEARCH DEPTH FIRST BY n SET o CYCLE n SET c USING p SELECT n FROM t ORDER BY o
postgres: SELECT status, grouping(status), count(*) FROM orders GROUP BY DISTINCT ROLLUP (status), GROUPING SETS ((), (user_id)) ORDER BY 1, 2, 3
postgres: SELECT (jsonb_each_text(meta)).* FROM orders WHERE id = 3 AND meta ? 'sku' AND note ~* 'PAY' AND note OPERATOR(pg_catalog.<>) ''
postgres: SELECT JSON_VALUE(meta, '$.qty' RETURNING int DEFAULT 0 ON ERROR), JSON_QUERY(meta, '$.tags' WITH WRAPPER), meta IS JSON OBJECT FROM orders ORDER BY id
postgres: SELECT ARRAY(SELECT name FROM users ORDER BY id), id = ANY (SELECT id FROM users), format('%s', VARIADIC ARRAY[name]) FROM users ORDER BY id FETCH FIRST 2 ROWS ONLY
postgres: SELECT r.* FROM jsonb_to_recordset('[{"a": 1}]') AS r (a int), generate_series(1, 2) WITH ORDINALITY g (v, n), LATERAL unnest(ARRAY[v]) x
postgres: SELECT date '2024-01-01' + interval '1' day, timestamp '2024-01-01' AT TIME ZONE 'UTC', 1::numeric(3, 1), 'a'::character varying(2), current_date > '2020-01-01', |/ 4.0
postgres: SELECT string_agg(name, ',' ORDER BY id), percentile_cont(0.5) WITHIN GROUP (ORDER BY id), jsonb_agg(jsonb_build_object('n', name) ORDER BY id) FROM users
postgres: SELECT count(*) FROM users TABLESAMPLE BERNOULLI ((SELECT 100 + 0 * count(*) FROM users)) WHERE name LIKE ANY (ARRAY['A%']) AND name NOT SIMILAR TO 'x'
postgres: SELECT id, spent FROM order_totals t JOIN (VALUES (1), (2)) v (id) ON v.id = t.user_id ORDER BY 1
postgres: SELECT (date '2024-01-01', date '2024-02-01') OVERLAPS (created_at, created_at), make_interval(days => id), U&'\0041', B'01' FROM orders ORDER BY id
postgres: TABLE contractors UNION ALL SELECT id, name, email FROM users ORDER BY 1, 3
mysql: SELECT id FROM users USE INDEX (PRIMARY) IGNORE INDEX FOR ORDER BY (users_login) ORDER BY id
mysql: SELECT SQL_NO_CACHE STRAIGHT_JOIN u.name FROM users u STRAIGHT_JOIN orders o ON o.user_id = u.id WHERE !(u.id = 2) AND u.name SOUNDS LIKE 'Ada'
mysql: SELECT u.name, o.id FROM { OJ users u LEFT OUTER JOIN orders o ON o.user_id = u.id } ORDER BY 2
mysql: SELECT u.name FROM users u JOIN (orders o, contractors c) ON o.user_id = u.id AND c.id = u.id WHERE BINARY u.name = 'Ada' AND u.name REGEXP '^A'
mysql: SELECT CHAR(65 USING ascii), DATE_ADD(created_at, INTERVAL '1:2' HOUR_MINUTE), TIMESTAMPDIFF(DAY, created_at, '2026-01-01'), CONVERT(id, CHAR), CAST(id AS UNSIGNED) FROM orders ORDER BY id
mysql: SELECT status, count(*), IF(count(*) > 1, 'many', 'one') FROM orders GROUP BY status WITH ROLLUP
mysql: SELECT j.tag FROM orders, JSON_TABLE(meta, '$.tags[*]' COLUMNS (n FOR ORDINALITY, tag VARCHAR(9) PATH '$')) j ORDER BY n
mysql: SELECT * FROM events PARTITION (web) e, (SELECT 1 AS 1st) d WHERE d.1st = e.id
mysql: SELECT TRIM(LEADING 'A' FROM name), EXTRACT(YEAR_MONTH FROM '2024-02-03'), name COLLATE utf8mb4_bin, @nothing, @@time_zone FROM users ORDER BY id
all: SELECT top, sample.view, trim FROM (SELECT id AS top, name AS view, 1 AS trim FROM users) sample ORDER BY top
all: SELECT a.id, u.name FROM contractors a JOIN contractors b USING (ssn) JOIN users u ON u.id = a.id ORDER BY 1
all: SELECT u.name FROM users u JOIN (contractors a NATURAL JOIN contractors b) ON a.id = u.id ORDER BY 1
all: WITH a (x) AS (SELECT 1), nextval (x) AS (SELECT 2) SELECT a.x, nextval.x FROM a, nextval
postgres mysql: SELECT * FROM ((SELECT id, name FROM users) UNION ALL SELECT id, name FROM contractors ORDER BY 1, 2) a ORDER BY 1, 2
postgres mysql: SELECT name FROM users WHERE id = ((SELECT 1) UNION (SELECT 1)) OR id = ANY ((SELECT 2) UNION (SELECT 3)) ORDER BY id
postgres mysql: SELECT extract(year FROM date '2020-01-01') AS y, trim(BOTH 'A' FROM name) AS n FROM users ORDER BY id
postgres: SELECT u.id, u.email, count(*) FROM users u GROUP BY u.id, ROLLUP (u.email) ORDER BY 1, 2
postgres: SELECT u.id, u.name FROM users u GROUP BY (u.id, email) ORDER BY 1
postgres: SELECT a, inet('10.0.0.1'), json_array(SELECT id FROM users ORDER BY 1), pg_table_size('orders') > 0 FROM jsonb_to_record('{"a": 1}') AS (a int)
postgres: SELECT point '(1,2)', '(1,2)'::point, CAST('(1,2)' AS point), '1 day'::interval, CAST('1 day' AS interval)
sqlite: SELECT x.rowid FROM (SELECT rowid, name FROM users) x ORDER BY 1
sqlite: SELECT pragma_table_info.name FROM pragma_table_info("contractors")
mysql: SELECT name FROM ((users)) ORDER BY id
