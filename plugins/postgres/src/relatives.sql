WITH RECURSIVE down (own, other) AS (
  SELECT oid, oid FROM unnest($1::oid[]) oid
  UNION SELECT d.own, i.inhrelid FROM down d JOIN pg_inherits i ON i.inhparent = d.other
), up (own, other) AS (
  -- A descendant's second parent shows some of the same rows.
  SELECT own, other FROM down WHERE own = other OR other IN (SELECT inhrelid FROM pg_inherits WHERE inhseqno > 1)
  UNION SELECT u.own, i.inhparent FROM up u JOIN pg_inherits i ON i.inhrelid = u.other
), pairs AS (
  SELECT own, other, CASE WHEN own = other THEN 'self' WHEN bool_or(below) THEN 'down' ELSE 'up' END AS side
  FROM (SELECT *, true AS below FROM down UNION ALL SELECT *, false FROM up) both_ways
  GROUP BY own, other
), others AS MATERIALIZED (
  SELECT c.oid, c.relnamespace, c.relname, c.relkind, c.relispartition,
    -- Column 0 is the whole row.
    CASE WHEN c.relkind = 'p' THEN ARRAY(
      SELECT a.attname FROM pg_partitioned_table p JOIN pg_attribute a ON a.attrelid = p.partrelid
      WHERE p.partrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        AND (a.attnum = ANY (p.partattrs) OR p.partexprs::text ~ (':varattno (0|' || a.attnum || ') ')))
    -- Partitions were once made by a check on each child, and a trigger or rule that sent the rows there.
    WHEN c.relhassubclass THEN ARRAY(
      SELECT attname FROM (
        SELECT a.attname, a.attinhcount > 0 AS inherited, pg_get_constraintdef(k.oid) AS test, count(DISTINCT k.conrelid) AS children
        FROM pg_inherits i
        JOIN pg_constraint k ON k.conrelid = i.inhrelid AND k.contype = 'c' AND k.coninhcount = 0
        JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum > 0 AND k.conkey && ARRAY[0, a.attnum]::int2[]
        WHERE i.inhparent = c.oid AND NOT a.attisdropped
        GROUP BY 1, 2, 3
      ) checks
      WHERE test !~ '^CHECK [(]+[^ ()]+ IS NOT NULL[)]+$'
        AND children < greatest(2, (SELECT count(*) FROM pg_inherits WHERE inhparent = c.oid))
      GROUP BY 1 HAVING bool_or(inherited) OR count(*) > 1 AND sum(children) > 1
      UNION
      SELECT a.attname FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND (
        EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND is_instead AND ev_qual::text ~ (':varattno ' || a.attnum || ' '))
        OR EXISTS (SELECT FROM pg_trigger t JOIN pg_proc f ON f.oid = t.tgfoid
          WHERE t.tgrelid = c.oid AND t.tgtype & 5 = 5
            AND (t.tgtype & 2 = 2 AND f.prosrc ~* 'return[[:space:]]+null' OR EXISTS (
              SELECT FROM pg_inherits i JOIN pg_class child ON child.oid = i.inhrelid
              WHERE i.inhparent = c.oid AND strpos(lower(f.prosrc), lower(child.relname)) > 0))
            -- What it only copies decides nothing.
            AND strpos(regexp_replace(replace(lower(f.prosrc), '"', ''), 'values *[(][^;'']*|[^[:alnum:]_.]+', ' ', 'g') || ' ',
              'new.' || lower(a.attname) || ' ') > 0)))
    END AS key,
    (SELECT string_agg(a.attname || chr(31) || translate(pg_get_expr(d.adbin, d.adrelid), chr(31), ' '), chr(31))
      FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
      WHERE d.adrelid = c.oid AND a.attgenerated <> '') AS generated,
    -- The same for siblings whose own triggers do the same to the same columns.
    CASE WHEN $2::bool AND c.relhastriggers THEN (
      SELECT string_agg(concat_ws(' ', t.tgfoid, t.tgtype, t.tgargs,
          ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid),
          CASE WHEN t.tgisinternal OR t.tgqual IS NOT NULL
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attinhcount = 0) THEN c.oid END),
        ',' ORDER BY t.tgname)
      FROM pg_trigger t
      WHERE t.tgrelid = c.oid AND coalesce(to_jsonb(t) ->> 'tgparentid', '0') = '0' AND (NOT t.tgisinternal OR EXISTS (
        SELECT FROM pg_constraint WHERE oid = t.tgconstraint AND confrelid = c.oid AND conparentid = 0)))
    END AS reactions
  FROM pg_class c WHERE c.oid = ANY (ARRAY(SELECT DISTINCT other FROM pairs))
)
SELECT p.own, p.side, n.nspname, o.relname, o.relispartition OR o.relkind = 'p', array_to_string(o.key, chr(31)),
  o.relkind, CASE p.side WHEN 'down' THEN o.generated END,
  o.reactions IS NOT NULL AND row_number() OVER (PARTITION BY p.own, p.side, o.reactions ORDER BY o.oid) = 1
FROM pairs p JOIN others o ON o.oid = p.other JOIN pg_namespace n ON n.oid = o.relnamespace
ORDER BY 3, 4
