-- check: slow_statements
-- needs: performance_schema = ON, and SELECT on performance_schema.*
SELECT CAST(NULL AS CHAR), CAST(NULL AS CHAR), finding, statement
FROM (
  SELECT sum_timer_wait AS weight, digest_text AS statement,
    CONCAT(ROUND(sum_timer_wait / 1000000000), ' ms in all, ', count_star, ' calls, mean ',
      ROUND(avg_timer_wait / 1000000000, 1), ' ms, longest ', ROUND(max_timer_wait / 1000000000, 1), ' ms, ',
      sum_rows_examined, ' rows examined, ', sum_rows_sent, ' sent, ', sum_no_index_used, ' calls without an index') AS finding
  FROM performance_schema.events_statements_summary_by_digest
  WHERE schema_name = DATABASE() AND count_star > 0
  UNION ALL
  SELECT 0, NULL, 'not checked: this needs performance_schema = ON' FROM DUAL WHERE NOT @@performance_schema
) f
ORDER BY weight DESC LIMIT 20

-- check: locks
-- needs: the PROCESS privilege, and on MySQL performance_schema = ON and SELECT on performance_schema.*
SELECT table_schema, table_name, finding, statement
FROM (
  SELECT l.object_schema AS table_schema, l.object_name AS table_name, t.processlist_time AS seconds,
    CONCAT('session ', t.processlist_id, ' waits for a row lock, ', t.processlist_time,
      ' s into its statement, blocked by session ', COALESCE(b.processlist_id, 'unknown'),
      IF(b.processlist_command = 'Sleep', CONCAT(' (idle for ', b.processlist_time, ' s)'), '')) AS finding,
    (SELECT MAX(digest_text) FROM performance_schema.events_statements_current WHERE thread_id = t.thread_id) AS statement
  FROM performance_schema.data_lock_waits w
  JOIN performance_schema.data_locks l ON l.engine_lock_id = w.requesting_engine_lock_id AND l.engine = w.engine
  JOIN performance_schema.threads t ON t.thread_id = w.requesting_thread_id
  LEFT JOIN performance_schema.threads b ON b.thread_id = w.blocking_thread_id
  WHERE l.object_schema = DATABASE()
  UNION ALL
  SELECT w.object_schema, w.object_name, t.processlist_time,
    CONCAT('session ', t.processlist_id, ' waits for a metadata lock, ', t.processlist_time,
      ' s into its statement; the table is held by session ', COALESCE((
        SELECT SUBSTRING_INDEX(GROUP_CONCAT(DISTINCT b.processlist_id), ',', 5)
        FROM performance_schema.metadata_locks h
        JOIN performance_schema.threads b ON b.thread_id = h.owner_thread_id
        WHERE h.object_type = 'TABLE' AND h.object_schema = w.object_schema AND h.object_name = w.object_name
          AND h.lock_status = 'GRANTED' AND h.owner_thread_id <> w.owner_thread_id), 'unknown')),
    (SELECT MAX(digest_text) FROM performance_schema.events_statements_current WHERE thread_id = t.thread_id)
  FROM performance_schema.metadata_locks w
  JOIN performance_schema.threads t ON t.thread_id = w.owner_thread_id
  WHERE w.object_type = 'TABLE' AND w.lock_status = 'PENDING' AND w.object_schema = DATABASE()
  UNION ALL
  SELECT NULL, NULL, 0, 'not checked: this needs performance_schema = ON', NULL FROM DUAL WHERE NOT @@performance_schema
) f
ORDER BY seconds DESC LIMIT 20

-- check: locks
-- needs: the PROCESS privilege, and on MySQL performance_schema = ON and SELECT on performance_schema.*
SELECT table_schema, table_name, finding, CAST(NULL AS CHAR)
FROM (
  SELECT DATABASE() AS table_schema, p.time AS seconds,
    REPLACE(SUBSTRING(SUBSTRING_INDEX(l.lock_table, '` /* ', 1), CHAR_LENGTH(here.prefix) + 1,
      CHAR_LENGTH(SUBSTRING_INDEX(l.lock_table, '` /* ', 1)) - CHAR_LENGTH(here.prefix) - (l.lock_table LIKE '%`')), '``', '`') AS table_name,
    CONCAT('session ', t.trx_mysql_thread_id, ' waits for a row lock, ', p.time,
      ' s into its statement, blocked by session ', b.trx_mysql_thread_id,
      IF(b.trx_query IS NULL, ' (idle in a transaction)', '')) AS finding
  FROM information_schema.innodb_lock_waits w
  JOIN information_schema.innodb_locks l ON l.lock_id = w.requested_lock_id
  JOIN information_schema.innodb_trx t ON t.trx_id = w.requesting_trx_id AND t.trx_requested_lock_id = w.requested_lock_id
  JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id
  JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id
  JOIN (SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`.`') AS prefix) here
    ON CAST(LEFT(l.lock_table, CHAR_LENGTH(here.prefix)) AS BINARY) = CAST(here.prefix AS BINARY)
  UNION ALL
  SELECT NULL, time, NULL, CONCAT('session ', id, ' waits for a table or metadata lock, ', time, ' s into its statement')
  FROM information_schema.processlist
  WHERE db = DATABASE() AND state LIKE 'Waiting for %lock'
) f
ORDER BY seconds DESC LIMIT 20

-- check: unused_indexes
-- needs: performance_schema = ON, and SELECT on performance_schema.*
WITH leading_columns AS (
  SELECT CAST(table_name AS BINARY) AS relation, CAST(LOWER(column_name) AS BINARY) AS head,
    CAST(index_name AS BINARY) AS name, 0 AS foreign_key
  FROM information_schema.statistics
  WHERE table_schema = DATABASE() AND non_unique = 1 AND seq_in_index = 1 AND index_type <> 'FULLTEXT'
  UNION ALL
  SELECT IF(side.parent, CAST(referenced_table_name AS BINARY), CAST(table_name AS BINARY)),
    IF(side.parent, CAST(LOWER(referenced_column_name) AS BINARY), CAST(LOWER(column_name) AS BINARY)), NULL, 1
  FROM information_schema.key_column_usage STRAIGHT_JOIN (SELECT 0 AS parent UNION ALL SELECT 1) side
  WHERE table_schema = DATABASE() AND referenced_table_name IS NOT NULL AND ordinal_position = 1
), facts AS (
  SELECT relation, name, MAX(foreign_key) OVER (PARTITION BY relation, head) AS needed, NULL AS uses, NULL AS writes
  FROM leading_columns
  UNION ALL
  SELECT CAST(object_name AS BINARY), CAST(index_name AS BINARY), NULL, count_star,
    SUM(count_write) OVER (PARTITION BY CAST(object_name AS BINARY))
  FROM performance_schema.table_io_waits_summary_by_index_usage WHERE object_schema = DATABASE()
)
SELECT table_schema, table_name, finding, CAST(NULL AS CHAR)
FROM (
  SELECT DATABASE() AS table_schema, CONVERT(relation USING utf8mb4) AS table_name, MAX(writes) AS weight,
    CONCAT('index ', CONVERT(name USING utf8mb4), ' has found no row since this server started, against ',
      MAX(writes), ' row writes; check the replicas before dropping it') AS finding
  FROM facts
  GROUP BY relation, name
  HAVING MAX(needed) = 0 AND MAX(uses) = 0
  UNION ALL
  SELECT NULL, NULL, 0, 'not checked: this needs performance_schema = ON' FROM DUAL WHERE NOT @@performance_schema
) f
ORDER BY weight DESC, table_name, finding LIMIT 20

-- check: duplicate_indexes
WITH indexes AS (
  SELECT MAX(table_name) AS table_name, CAST(SHA2(table_name, 256) AS CHAR(64)) AS id, index_name,
    MAX(index_type) AS kind, MAX(non_unique) AS non_unique, COUNT(*) AS width, MIN(is_visible) = 'YES' AS usable,
    GROUP_CONCAT(LEFT(SHA2(CONCAT_WS('/', column_name, expression, sub_part, collation), 256), 16) ORDER BY seq_in_index) AS parts
  FROM information_schema.statistics WHERE table_schema = DATABASE()
  GROUP BY id, index_name
)
SELECT DATABASE(), MAX(a.table_name),
  CONCAT('index ', a.index_name, IF(MAX(b.width) = MAX(a.width), ' repeats index ', ' is a prefix of index '),
    SUBSTRING(MIN(CONCAT(99 - b.width, b.non_unique, b.index_name <> 'PRIMARY', b.index_name)), 5), ' and can be dropped'),
  CAST(NULL AS CHAR)
FROM indexes a
JOIN indexes b ON b.id = a.id AND b.kind = a.kind AND LEFT(b.parts, LENGTH(a.parts)) = a.parts
WHERE a.index_name <> 'PRIMARY' AND b.usable AND IF(a.width = b.width,
  (b.non_unique, b.index_name <> 'PRIMARY', b.index_name) < (a.non_unique, TRUE, a.index_name),
  a.non_unique AND a.kind = 'BTREE')
GROUP BY a.id, a.index_name
ORDER BY MAX(b.width) - MAX(a.width), 2, 3 LIMIT 20

-- check: duplicate_indexes
WITH indexes AS (
  SELECT MAX(table_name) AS table_name, CAST(SHA2(table_name, 256) AS CHAR(64)) AS id, index_name,
    MAX(index_type) AS kind, MAX(non_unique) AS non_unique, COUNT(*) AS width, MAX(ignored) = 'NO' AS usable,
    CAST(GROUP_CONCAT(LEFT(SHA2(CONCAT_WS('/', column_name, sub_part, collation), 256), 12) ORDER BY seq_in_index) AS CHAR(420)) AS parts
  FROM information_schema.statistics WHERE table_schema = DATABASE()
  GROUP BY id, index_name
)
SELECT DATABASE(), MAX(a.table_name),
  CONCAT('index ', a.index_name, IF(MAX(b.width) = MAX(a.width), ' repeats index ', ' is a prefix of index '),
    SUBSTRING(MIN(CONCAT(99 - b.width, b.non_unique, b.index_name <> 'PRIMARY', b.index_name)), 5), ' and can be dropped'),
  CAST(NULL AS CHAR)
FROM indexes a
JOIN indexes b ON b.id = a.id AND b.kind = a.kind AND LEFT(b.parts, LENGTH(a.parts)) = a.parts
WHERE a.index_name <> 'PRIMARY' AND b.usable AND IF(a.width = b.width,
  (b.non_unique, b.index_name <> 'PRIMARY', b.index_name) < (a.non_unique, TRUE, a.index_name),
  a.non_unique AND a.kind = 'BTREE')
GROUP BY a.id, a.index_name
ORDER BY MAX(b.width) - MAX(a.width), 2, 3 LIMIT 20

-- check: missing_indexes
-- needs: performance_schema = ON, and SELECT on performance_schema.*
SELECT table_schema, table_name, finding, CAST(NULL AS CHAR)
FROM (
  SELECT object_schema AS table_schema, object_name AS table_name, scanned AS weight,
    CONCAT(scanned, ' rows read by full scans, against ', fetched - scanned,
      ' through indexes; look for a filter without an index') AS finding
  FROM (
    SELECT MAX(object_schema) AS object_schema, MAX(object_name) AS object_name,
      SUM(IF(index_name IS NULL, count_fetch, 0)) AS scanned, SUM(count_fetch) AS fetched
    FROM performance_schema.table_io_waits_summary_by_index_usage WHERE object_schema = DATABASE()
    GROUP BY SHA2(object_name, 256)
    HAVING scanned >= 100000 AND scanned > fetched / 2
    ORDER BY scanned DESC LIMIT 200
  ) u
  WHERE SHA2(object_name, 256) IN (
    SELECT SHA2(table_name, 256) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_rows >= 10000)
  UNION ALL
  SELECT NULL, NULL, 0, 'not checked: this needs performance_schema = ON' FROM DUAL WHERE NOT @@performance_schema
) f
ORDER BY weight DESC LIMIT 20

-- check: vacuum
SELECT table_schema, table_name,
  CONCAT(ROUND(data_free / 1048576), ' MB free beside ', ROUND((data_length + index_length) / 1048576),
    ' MB in use; OPTIMIZE TABLE frees it by rebuilding the table, unless its tablespace is shared'),
  CAST(NULL AS CHAR)
FROM (
  SELECT table_schema, table_name, data_free, data_length, index_length,
    COUNT(*) OVER (PARTITION BY data_free) AS sharing_the_figure
  FROM information_schema.tables
  WHERE table_schema = DATABASE() AND table_type <> 'VIEW' AND create_options NOT LIKE '%partitioned%'
    AND data_free >= 10485760
) t
WHERE sharing_the_figure <= 10 AND data_free > (data_length + index_length) / 4
ORDER BY data_free DESC LIMIT 20

-- check: connections
SELECT CAST(NULL AS CHAR), CAST(NULL AS CHAR),
  CONCAT(MAX(IF(variable_name = 'Threads_connected', variable_value, NULL)), ' of ', @@max_connections,
    ' connections in use, ', MAX(IF(variable_name = 'Threads_running', variable_value, NULL)), ' running; at most ',
    MAX(IF(variable_name = 'Max_used_connections', variable_value, NULL)), ' since the server started, ',
    MAX(IF(variable_name = 'Connection_errors_max_connections', variable_value, NULL)), ' refused for the limit'),
  CAST(NULL AS CHAR)
FROM information_schema.global_status
LIMIT 20

-- check: connections
-- needs: SELECT on performance_schema.global_status
SELECT CAST(NULL AS CHAR), CAST(NULL AS CHAR),
  CONCAT(MAX(IF(variable_name = 'Threads_connected', variable_value, NULL)), ' of ', @@max_connections,
    ' connections in use, ', MAX(IF(variable_name = 'Threads_running', variable_value, NULL)), ' running; at most ',
    MAX(IF(variable_name = 'Max_used_connections', variable_value, NULL)), ' since the server started, ',
    MAX(IF(variable_name = 'Connection_errors_max_connections', variable_value, NULL)), ' refused for the limit'),
  CAST(NULL AS CHAR)
FROM performance_schema.global_status
LIMIT 20
