//! PostgreSQL's SQL, as the host's policy needs to know it.

use sqldock_plugin_api::{Dialect, Folding, Lexicon, Listing, Name, SystemRelation, words};

/// None of these is stopped by a READ ONLY transaction.
const ADMIN_FUNCTIONS: &str = "set_config setseed pg_notify pg_advisory_* pg_try_advisory_* \
    pg_terminate_backend pg_cancel_backend pg_reload_conf pg_rotate_logfile* pg_promote pg_switch_wal \
    pg_switch_xlog pg_backup_start pg_backup_stop pg_start_backup pg_stop_backup pg_create_* \
    pg_copy_*_slot pg_drop_replication_slot pg_replication_slot_advance pg_sync_replication_slots \
    pg_replication_origin_advance pg_replication_origin_create pg_replication_origin_drop \
    pg_replication_origin_*_setup pg_replication_origin_*_reset pg_logical_* pg_wal_replay_pause \
    pg_wal_replay_resume pg_log_backend_memory_contexts pg_log_standby_snapshot pg_export_snapshot \
    pg_stat_reset* pg_stat_*_reset pg_stat_force_next_flush pg_clear_*_stats pg_restore_*_stats \
    pg_import_system_collations pg_nextoid pg_stop_making_pinned_objects pg_extension_config_dump \
    binary_upgrade_* brin_summarize_* brin_desummarize_range gin_clean_pending_list \
    pg_read_file* pg_read_binary_file pg_ls_* pg_hba_file_rules pg_ident_file_mappings pg_show_all_file_settings pg_stat_file pg_logdir_ls pg_file_write pg_file_sync \
    pg_file_rename pg_file_unlink lo_import lo_export \
    cursor_to_xml* connectby xpath_table \
    dblink dblink_* postgres_fdw_disconnect* pg_background_* pg_prewarm autoprewarm_* pg_buffercache_evict* \
    pg_buffercache_mark_dirty* pg_truncate_visibility_map heap_force_* hypopg_create_index hypopg_hide_index \
    http http_get http_post http_put http_patch http_delete http_head query_export_to_s3 table_import_from_s3";

const WRITING_FUNCTIONS: &str = "nextval setval lo_creat lo_create lo_from_bytea lo_put lo_truncate \
    lo_truncate64 lo_unlink lowrite";

/// Built-in functions that are harmless though not marked immutable, as a regular expression.
pub const HARMLESS_BUILT_INS: &str = "^(age|bernoulli|system|array_(to_.*|sample|shuffle)|(clock|statement|transaction)_timestamp|\
    concat(_ws)?|convert(_from|_to)?|current_(database|schemas?|user|setting)|session_user|date(_.*)?|enum_.*|extract|\
    format(_type)?|gen_random_(uuid|bytes)|uuidv[47]|uuid_generate_v.*|generate_series|jsonb?_.*|length|make_.*|money|now|\
    numeric|overlaps|.*to_ts(query|vector)|ts_(headline|debug|parse)|quote_.*|random(_normal)?|row_to_json|\
    time(stamp)?(tz)?|timezone|timeofday|to_(char|date|jsonb?|number|timestamp)|text|unaccent|version|get_current_ts_config|xml|\
    xml_is_well_formed.*|has_.*_privilege|(col|obj)_description|pg_(typeof|sleep|size_pretty|size_bytes|column_size|\
    collation_for|backend_pid|client_encoding|encoding_to_char|input_is_valid|is_in_recovery|postmaster_start_time|table_is_visible|get_userbyid|database_size)|\
    txid_current|pg_current_xact_id|pg_has_role|moddatetime|tsvector_update_trigger(_column)?|suppress_redundant_updates_trigger)$";

pub fn dialect() -> Dialect {
    Dialect {
        grammar: "postgresql".into(),
        lexicon: Lexicon {
            escape_strings: true,
            dollar_strings: true,
            unicode_names: true,
            nested_comments: true,
            return_ends_comment: true,
            dollar_placeholders: true,
            ..Lexicon::default()
        },
        folding: Folding::Lower,
        max_name_bytes: Some(63),
        explain: "EXPLAIN".into(),
        explain_json: Some("EXPLAIN (FORMAT JSON)".into()),
        explain_measured: vec!["EXPLAIN (ANALYZE, BUFFERS OFF)".into()],
        full_scans: vec!["Seq Scan".into()],
        plan_costs: true,
        admin_functions: words(ADMIN_FUNCTIONS),
        writing_functions: words(WRITING_FUNCTIONS),
        sql_functions: words("query_to_xml* ts_stat ts_rewrite crosstab crosstab2 crosstab3 crosstab4"),
        field_calls: true,
        never_fields: words("set_config pg_notify lo_export"),
        safe_functions: words("nextval"),
        table_name_functions: words(
            "to_regclass pg_relation_size pg_total_relation_size pg_table_size pg_indexes_size pg_get_serial_sequence pg_get_viewdef",
        ),
        outside_transaction: [
            "VACUUM",
            "CREATE DATABASE",
            "DROP DATABASE",
            "ALTER SYSTEM",
            "CREATE TABLESPACE",
            "DROP TABLESPACE",
            "REINDEX",
            "CREATE INDEX CONCURRENTLY",
            "CREATE UNIQUE INDEX CONCURRENTLY",
            "DROP INDEX CONCURRENTLY",
        ]
        .map(String::from)
        .into(),
        changed_rows: Some(
            "pg_catalog.pg_stat_get_xact_tuples_deleted({}::regclass) \
             + pg_catalog.pg_stat_get_xact_tuples_updated({}::regclass)"
                .into(),
        ),
        only_tables: true,
        row_place_names: words("tableoid ctid tg_relid tg_relname tg_table_name tg_table_schema"),
        groups_by_table_key: true,
        fence: "OFFSET 0".into(),
        mask_last4: Some(
            "CASE WHEN length({}::text) > 4 THEN '***' || right({}::text, 4) ELSE '***' END".into(),
        ),
        mask_email: Some("'***' || coalesce(substring({}::text FROM '@[[:alnum:].-]*'), '')".into()),
        system_relations: system_relations(),
        listings: Listing::each("SHOW", None, None),
        ..Dialect::default()
    }
}

fn system_relations() -> Vec<SystemRelation> {
    let relation = |name: &str, about: [&str; 3], columns: &str, definition: &str| {
        let given = |sql: &str| (!sql.is_empty()).then(|| sql.to_owned());
        let own = if name.starts_with("pg_") { "pg_catalog" } else { "information_schema" };
        SystemRelation {
            name: Name::new(own, name),
            columns: words(columns),
            schema: given(about[0]),
            table: given(about[1]),
            column: given(about[2]),
            definition: given(definition),
            ..SystemRelation::default()
        }
    };
    let table = ["t.table_schema", "t.table_name", ""];
    let column = ["t.table_schema", "t.table_name", "t.column_name"];
    let pg_table = ["t.schemaname", "t.tablename", ""];
    let class_schema = "(SELECT n.nspname FROM pg_catalog.pg_namespace n WHERE n.oid = t.relnamespace)";
    // An index is judged as the table that it is on.
    let class_table = "coalesce((SELECT c.relname FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c \
        ON c.oid = i.indrelid WHERE i.indexrelid = t.oid), t.relname)";
    let attribute = [
        "(SELECT n.nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n \
         ON n.oid = c.relnamespace WHERE c.oid = t.attrelid AND c.relkind IN ('r', 'p', 'v', 'm', 'f'))",
        "(SELECT c.relname FROM pg_catalog.pg_class c WHERE c.oid = t.attrelid)",
        "t.attname",
    ];
    let class_columns = "oid relname relnamespace relowner relkind relispartition relhasindex relrowsecurity \
                         relhassubclass reltuples relpages";
    let named = |oid: &str| {
        let part = |part| {
            format!(
                "(SELECT {part} FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n \
                 ON n.oid = c.relnamespace WHERE c.oid = {oid} AND c.relkind <> 'c')"
            )
        };
        (part("n.nspname"), part("c.relname"))
    };
    let row_type =
        named("coalesce((SELECT e.typrelid FROM pg_catalog.pg_type e WHERE e.oid = t.typelem), t.typrelid)");
    let type_columns = "oid typname typnamespace typtype typcategory typrelid typelem typbasetype typnotnull";
    let counts = "relid schemaname relname seq_scan idx_scan n_tup_ins n_tup_upd n_tup_del n_live_tup n_dead_tup \
                  last_vacuum last_autovacuum last_analyze last_autoanalyze";
    let attribute_columns = "attrelid attname atttypid attnum atttypmod attnotnull atthasdef attisdropped";
    vec![
        relation("schemata", ["t.schema_name", "", ""], "", ""),
        relation("tables", table, "", ""),
        relation("views", table, "", "view_definition"),
        relation("columns", column, "", ""),
        relation("table_constraints", table, "", ""),
        relation("key_column_usage", column, "", ""),
        relation("constraint_column_usage", column, "", ""),
        relation("pg_namespace", ["t.nspname", "", ""], "oid nspname nspowner", ""),
        SystemRelation {
            // A partial index's size counts the rows that meet its condition.
            shown_if: ["reltuples", "relpages"].map(|size| (size.into(), "t.relkind <> 'i'".into())).into(),
            ..relation("pg_class", [class_schema, class_table, ""], class_columns, "")
        },
        relation("pg_attribute", attribute, attribute_columns, ""),
        relation("pg_tables", pg_table, "", ""),
        relation("pg_views", ["t.schemaname", "t.viewname", ""], "", "definition"),
        relation("pg_matviews", ["t.schemaname", "t.matviewname", ""], "", "definition"),
        relation("pg_indexes", pg_table, "", "indexdef"),
        relation("pg_settings", [""; 3], "", ""),
        relation("pg_enum", [""; 3], "", ""),
        SystemRelation { other_table: Some(row_type), ..relation("pg_type", [""; 3], type_columns, "") },
        relation("pg_stat_user_tables", ["t.schemaname", "t.relname", ""], counts, ""),
        relation("pg_database", [""; 3], "oid datname datistemplate encoding datcollate", ""),
        relation("pg_extension", [""; 3], "extname extversion", ""),
        relation("pg_timezone_names", [""; 3], "", ""),
    ]
}
