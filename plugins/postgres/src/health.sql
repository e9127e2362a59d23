-- check: slow_statements
-- needs: pg_stat_statements in shared_preload_libraries, and CREATE EXTENSION pg_stat_statements in a schema on the search path
SELECT NULL::text, NULL::text,
  format('%s ms in all (%s%%), %s calls, mean %s ms, longest %s ms, %s rows, %s blocks read%s',
    round(total::numeric), round((100 * share)::numeric), calls, round((total / calls)::numeric, 1),
    round(longest::numeric, 1), rows, blocks,
    CASE WHEN queryid IS NULL THEN '; the text needs pg_read_all_stats' END),
  CASE WHEN bare ~* '^[( ]*(select|insert|update|delete|merge|with|values|table)[[:>:]]'
      AND bare !~ '''|[$]([[:alpha:]_][[:alnum:]_]*)?[$]|/[*]|[*]/'
    THEN regexp_replace(bare, '(?<![[:alnum:]_$])[0-9][[:alnum:]_.]*', '?', 'g') END
FROM (
  SELECT queryid, query, calls, rows, total_exec_time AS total, max_exec_time AS longest,
    shared_blks_read + temp_blks_read AS blocks,
    total_exec_time / greatest(sum(total_exec_time) OVER (), 0.001) AS share
  FROM pg_stat_statements
  WHERE calls > 0 AND dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
  ORDER BY total_exec_time DESC LIMIT 20
) s,
  btrim(regexp_replace(query, '([[:space:]]|--[^[:cntrl:]]*([\t][^[:cntrl:]]*)*|/[*]([^*]|[*]+[^*/])*[*]+/)+', ' ', 'g')) bare
ORDER BY total DESC LIMIT 20

-- check: locks
WITH locks AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks)
SELECT n.nspname::text, c.relname::text,
  format('session %s waits for %s (%s)%s, blocked by %s', w.pid, w.mode, w.locktype,
    ', ' || round(extract(epoch FROM clock_timestamp() - a.query_start)) || ' s into its statement',
    (SELECT string_agg(
        CASE WHEN blocker = 0 THEN 'a prepared transaction' ELSE 'session ' || blocker END
          || coalesce(' (' || b.state || ', transaction open '
            || round(extract(epoch FROM clock_timestamp() - b.xact_start)) || ' s)', ''), ', ')
      FROM unnest((pg_catalog.pg_blocking_pids(w.pid))[1:5]) blocker
      LEFT JOIN pg_catalog.pg_stat_activity b ON b.pid = blocker)),
  NULL::text
FROM locks w
JOIN pg_catalog.pg_stat_activity a ON a.pid = w.pid AND a.datname = current_database()
LEFT JOIN pg_catalog.pg_class c ON c.oid = coalesce(w.relation,
  (SELECT min(t.relation) FROM locks t WHERE t.pid = w.pid AND t.locktype = 'tuple'))
  AND c.relnamespace <> 'pg_catalog'::regnamespace
LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE NOT w.granted
ORDER BY a.query_start, w.pid LIMIT 20

-- check: unused_indexes
-- needs: track_counts = on
WITH unused AS (
  SELECT coalesce(CASE WHEN x.relispartition THEN pg_catalog.pg_partition_root(x.oid)::oid END, x.oid) AS root,
    sum(x.relpages) AS pages
  FROM pg_catalog.pg_index i
  JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid AND x.relpersistence <> 't'
  WHERE NOT (i.indisunique OR i.indisexclusion) AND i.indisvalid AND 1 / current_setting('track_counts')::bool::int = 1
  GROUP BY 1
  HAVING sum(pg_catalog.pg_stat_get_numscans(x.oid)) = 0
)
SELECT n.nspname::text, t.relname::text,
  format('index %I (%s) has not been scanned on this server since %s; check the replicas before dropping it',
    x.relname, pg_size_pretty(u.pages * current_setting('block_size')::bigint),
    coalesce((SELECT to_char(stats_reset, 'YYYY-MM-DD') FROM pg_catalog.pg_stat_database
      WHERE datname = current_database()), 'statistics began')),
  NULL::text
FROM unused u
JOIN pg_catalog.pg_index i ON i.indexrelid = u.root
JOIN pg_catalog.pg_class x ON x.oid = u.root
JOIN pg_catalog.pg_class t ON t.oid = i.indrelid
JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
WHERE n.nspname !~ '^(pg_|information_schema$)' AND NOT EXISTS (
  SELECT FROM pg_catalog.pg_constraint k
  WHERE k.contype = 'f' AND k.conrelid = i.indrelid AND i.indkey[0] = ANY (k.conkey))
ORDER BY u.pages DESC, 1, 2, 3 LIMIT 20

-- check: duplicate_indexes
WITH indexes AS MATERIALIZED (
  SELECT i.indexrelid, i.indrelid, i.indisunique, i.indimmediate, i.indnkeyatts AS width, i.indnatts,
    i.indkey::int2[] AS stored, x.relname, x.relpages, x.relam,
    x.relispartition OR i.indisprimary OR i.indisexclusion OR i.indisreplident OR i.indexrelid IN (
      SELECT conindid FROM pg_catalog.pg_constraint WHERE contype = 'f') AS needed,
    CASE WHEN i.indisunique AND NOT i.indisprimary THEN to_jsonb(i) ->> 'indnullsnotdistinct' = 'true' END AS one_null,
    regexp_replace(concat(i.indexprs, '|', i.indpred), ':[a-z_]*(location|list_start|list_end) -?[0-9]+', '', 'g') AS expressions,
    ARRAY(SELECT concat_ws(' ', i.indkey[k], i.indclass[k], i.indcollation[k], i.indoption[k])
      FROM generate_series(0, i.indnkeyatts - 1) k ORDER BY k) AS keys
  FROM pg_catalog.pg_index i
  JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
  WHERE i.indisvalid AND i.indrelid IN (
    SELECT indrelid FROM pg_catalog.pg_index GROUP BY 1, indkey[0] HAVING count(*) > 1)
), covered AS (
  SELECT DISTINCT ON (a.indexrelid) a.indrelid, a.relname, a.relpages, b.relname AS other, a.width = b.width AS same
  FROM indexes a
  JOIN indexes b ON b.indrelid = a.indrelid AND b.relam = a.relam AND b.expressions = a.expressions
  WHERE NOT a.needed AND a.keys = b.keys[1:a.width] AND a.stored <@ b.stored
    AND (a.width = b.width OR NOT a.indisunique AND a.relam = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'btree'))
    AND (NOT a.indisunique OR b.indisunique AND a.indimmediate = b.indimmediate
      AND (a.one_null IS NOT TRUE OR b.one_null))
    AND (b.width, b.indnatts, b.indisunique, b.needed, a.indexrelid) > (a.width, a.indnatts, a.indisunique, a.needed, b.indexrelid)
  ORDER BY a.indexrelid, b.width DESC, b.indnatts DESC, b.indisunique DESC, b.needed DESC, b.indexrelid
)
SELECT n.nspname::text, t.relname::text,
  format('index %I (%s) %s index %I and can be dropped', c.relname,
    pg_size_pretty(c.relpages * current_setting('block_size')::bigint),
    CASE WHEN c.same THEN 'repeats' ELSE 'is a prefix of' END, c.other),
  NULL::text
FROM covered c
JOIN pg_catalog.pg_class t ON t.oid = c.indrelid
JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
WHERE n.nspname !~ '^(pg_|information_schema$)'
ORDER BY c.relpages DESC, 1, 2, 3 LIMIT 20

-- check: missing_indexes
SELECT n.nspname::text, t.relname::text, f.finding, NULL::text
FROM (
  SELECT k.conrelid AS relid, 0 AS rows_read,
    format('%s without an index: each delete of a referenced row scans this table',
      CASE count(*) WHEN 1 THEN '1 foreign key' ELSE count(*) || ' foreign keys' END) AS finding
  FROM pg_catalog.pg_constraint k
  WHERE k.contype = 'f' AND k.conparentid = 0 AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_index i
    WHERE i.indrelid = k.conrelid AND i.indisvalid
      AND (i.indpred IS NULL OR i.indpred::text ~ '^[{]NULLTEST .*:nulltesttype 1 ')
      AND (i.indkey::int2[])[0:least(i.indnkeyatts, cardinality(k.conkey)) - 1] <@ k.conkey)
  GROUP BY 1
  UNION ALL
  SELECT c.oid, s.rows_read,
    format('%s full scans of %s rows on average, against %s index scans; look for a filter without an index',
      s.scans, s.rows_read / s.scans, x.scans)
  FROM pg_catalog.pg_class c,
    LATERAL (SELECT greatest(pg_catalog.pg_stat_get_numscans(c.oid), 1) AS scans,
      pg_catalog.pg_stat_get_tuples_returned(c.oid) AS rows_read) s,
    LATERAL (SELECT coalesce(sum(pg_catalog.pg_stat_get_numscans(indexrelid)), 0) AS scans
      FROM pg_catalog.pg_index WHERE indrelid = c.oid) x
  WHERE c.relkind IN ('r', 'm') AND s.scans >= 10 AND s.rows_read / s.scans >= 10000 AND s.scans > x.scans
) f
JOIN pg_catalog.pg_class t ON t.oid = f.relid
JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
WHERE n.nspname !~ '^(pg_|information_schema$)'
ORDER BY f.rows_read DESC, t.relpages DESC, 1, 2 LIMIT 20

-- check: vacuum
WITH tables AS MATERIALIZED (
  SELECT c.oid, n.nspname, c.relname, c.relpages, c.reltuples, c.reloptions,
    pg_catalog.pg_stat_get_live_tuples(c.oid) AS live, pg_catalog.pg_stat_get_dead_tuples(c.oid) AS dead,
    greatest(age(c.relfrozenxid), age(toast.relfrozenxid)) AS xid_age,
    greatest(mxid_age(c.relminmxid), mxid_age(toast.relminmxid)) AS multi_age
  FROM pg_catalog.pg_class c
  JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_catalog.pg_class toast ON toast.oid = c.reltoastrelid
  WHERE c.relkind IN ('r', 'm') AND c.relfrozenxid::text <> '0' AND n.nspname !~ '^(pg_|information_schema$)'
), large AS MATERIALIZED (
  SELECT t.*, current_setting('block_size')::bigint AS block,
    (SELECT sum(s.avg_width * (1 - s.null_frac)) FROM pg_catalog.pg_stats s
      WHERE s.schemaname = t.nspname AND s.tablename = t.relname AND NOT s.inherited
      HAVING count(*) = (SELECT count(*) FROM pg_catalog.pg_attribute
        WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped)) AS width,
    coalesce(substring(t.reloptions::text FROM 'fillfactor=([0-9]+)')::int, 100) / 100.0 AS fill
  FROM (SELECT * FROM tables WHERE relpages >= 1000 AND reltuples >= 0 ORDER BY relpages DESC LIMIT 200) t
)
SELECT nspname::text, relname::text, finding, NULL::text
FROM (
  SELECT nspname, relname, 1 AS rank, greatest(xid_age, multi_age)::float8 AS weight,
    format('%s%% of the way to transaction ID wraparound; end old transactions and run VACUUM (FREEZE)',
      greatest(xid_age, multi_age) / 21474836) AS finding
  FROM tables
  WHERE xid_age > least(1.1 * current_setting('autovacuum_freeze_max_age')::int, 1e9)
    OR multi_age > least(1.1 * current_setting('autovacuum_multixact_freeze_max_age')::int, 1e9)
  UNION ALL
  SELECT nspname, relname, 2, dead,
    format('%s dead rows (%s%%), last vacuumed %s; run VACUUM', dead, 100 * dead / (live + dead),
      coalesce(to_char(greatest(pg_catalog.pg_stat_get_last_vacuum_time(oid),
        pg_catalog.pg_stat_get_last_autovacuum_time(oid)), 'YYYY-MM-DD'), 'never'))
  FROM tables WHERE dead >= 1000 AND dead > live / 4
  UNION ALL
  SELECT nspname, relname, 3, relpages - needed,
    format('an estimated %s%% of %s is bloat; pg_repack frees it, as does VACUUM FULL, which locks the table',
      round(100 * (1 - needed / relpages)), pg_size_pretty(relpages * block))
  FROM large, ceil(reltuples / greatest(floor((block - 24) * fill / (width + 32)), 1)) needed
  WHERE width IS NOT NULL AND needed < relpages / 2
  UNION ALL
  SELECT nspname, relname, 4, live, format('about %s rows and never analysed; run ANALYZE', live)
  FROM tables
  WHERE live >= 1000 AND pg_catalog.pg_stat_get_last_analyze_time(oid) IS NULL
    AND pg_catalog.pg_stat_get_last_autoanalyze_time(oid) IS NULL
) f
ORDER BY rank, weight DESC, 1, 2 LIMIT 20

-- check: connections
WITH sessions AS (
  SELECT pid, state, datname = current_database() AS here, clock_timestamp() - xact_start AS open
  FROM pg_catalog.pg_stat_activity
  WHERE coalesce(backend_type = 'client backend', datid IS NOT NULL AND usesysid IS NOT NULL)
)
SELECT NULL::text, NULL::text, finding, NULL::text
FROM (
  SELECT NULL::interval AS open,
    format('%s of %s connections in use; %s to this database: %s active, %s idle, %s idle in a transaction%s',
      count(*), current_setting('max_connections'), count(*) FILTER (WHERE here),
      count(*) FILTER (WHERE here AND state = 'active'), count(*) FILTER (WHERE here AND state = 'idle'),
      count(*) FILTER (WHERE here AND state LIKE 'idle in%'),
      ', ' || nullif(count(*) FILTER (WHERE here AND state IS NULL), 0) || ' unknown without pg_read_all_stats') AS finding
  FROM sessions
  UNION ALL
  SELECT open, format('session %s (%s) has had a transaction open for %s s, which holds back vacuum',
    pid, state, round(extract(epoch FROM open)))
  FROM sessions WHERE here AND open > interval '5 minutes'
) f
ORDER BY open DESC NULLS FIRST LIMIT 20
