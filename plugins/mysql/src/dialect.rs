//! MySQL's SQL, as the host's policy needs to know it.

use sqldock_plugin_api::{Dialect, Folding, Lexicon, Listing, Name, Subject, SystemRelation, words};

const ADMIN_FUNCTIONS: &str = "get_lock release_lock release_all_locks load_file sys_exec sys_eval \
    service_get_*_locks service_release_locks version_tokens_* group_replication_* \
    asynchronous_connection_failover_* keyring_* audit_log_* audit_api_* mysql_firewall_* set_firewall_mode \
    flush_rewrite_rules load_rewrite_rules innodb_redo_log_* spider_*";

const SAFE_FUNCTIONS: &str = "abs acos adddate addtime aes_decrypt aes_encrypt against any_value ascii asin \
    atan atan2 avg bin bin_to_uuid bit_and bit_count bit_length bit_or bit_xor cast ceil ceiling char \
    char_length character_length charset chr coalesce coercibility collation compress concat concat_ws \
    connection_id conv convert convert_tz cos cot count crc32 cume_dist curdate current_date current_role \
    current_time current_timestamp current_user curtime database date date_add date_format date_sub datediff \
    day dayname dayofmonth dayofweek dayofyear degrees dense_rank elt exp export_set extract extractvalue field \
    find_in_set first_value floor format format_bytes from_base64 from_days from_unixtime get_format greatest \
    group_concat grouping hex hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr interval \
    is_ipv4 is_ipv6 is_uuid isnull json_* lag last_day last_value lcase lead least left length ln localtime \
    localtimestamp locate log log10 log2 lower lpad ltrim make_set makedate maketime match max md5 median \
    microsecond mid min minute mod month monthname now nth_value ntile nullif nvl nvl2 oct octet_length ord \
    percent_rank percentile_cont percentile_disc period_add period_diff pi position pow power quarter quote \
    radians rand random_bytes rank regexp_instr regexp_like regexp_replace regexp_substr repeat replace reverse \
    right round row_number rpad rtrim schema sec_to_time second session_user sha sha1 sha2 sign sin sleep \
    soundex space sqrt std stddev stddev_pop stddev_samp str_to_date strcmp subdate substr substring \
    substring_index subtime sum sysdate system_user tan time time_format time_to_sec timediff timestamp \
    timestampadd timestampdiff to_base64 to_char to_days to_seconds trim truncate ucase uncompress \
    uncompressed_length unhex unix_timestamp updatexml upper user utc_date utc_time utc_timestamp uuid \
    uuid_to_bin var_pop var_samp variance version week weekday weekofyear weight_string year yearweek \
    add_months natural_sort_key sformat st_* mbr* point linestring polygon multipoint multilinestring \
    multipolygon geometrycollection geomcollection string_to_vector vector_to_string vector_dim vec_* \
    nchar datetime found_rows row_count last_insert_id name_const is_ipv4_* format_pico_time";

pub fn dialect() -> Dialect {
    let (schema, table) = (Some(Subject::Schema), Some(Subject::Table));
    Dialect {
        grammar: "mysql".into(),
        lexicon: Lexicon {
            backslash_escapes: true,
            double_quoted_strings: true,
            backtick_names: true,
            digit_names: true,
            hash_comments: true,
            spaced_dash_comments: true,
            executable_comments: true,
            variable_sigils: "@".into(),
            ..Lexicon::default()
        },
        folding: Folding::TablesExact,
        explain: "EXPLAIN".into(),
        explain_json: Some("EXPLAIN FORMAT=JSON".into()),
        // The second is MariaDB's.
        explain_measured: vec!["EXPLAIN ANALYZE".into(), "ANALYZE".into()],
        full_scans: vec!["Table scan on".into(), " type=ALL".into()],
        plan_costs: true,
        admin_functions: words(ADMIN_FUNCTIONS),
        writing_functions: words("nextval setval"),
        setting_functions: words("last_insert_id"),
        safe_functions: words(SAFE_FUNCTIONS),
        overwrites_count_twice: true,
        row_id_names: words("_rowid"),
        fence: "LIMIT 18446744073709551615".into(),
        mask_last4: Some("CASE WHEN CHAR_LENGTH({}) > 4 THEN CONCAT('***', RIGHT({}, 4)) ELSE '***' END".into()),
        mask_email: Some(
            "CONCAT('***', COALESCE(REGEXP_SUBSTR(CONVERT({} USING utf8mb4), '@[[:alnum:].-]*'), ''))".into(),
        ),
        system_relations: system_relations(),
        listings: [
            Listing::each("SHOW DATABASES, SHOW SCHEMAS", None, Some((0, Subject::Schema))),
            Listing::each("SHOW TABLES, SHOW FULL TABLES", schema, Some((0, Subject::Table))),
            Listing::each(
                "SHOW COLUMNS, SHOW FULL COLUMNS, SHOW FIELDS, SHOW FULL FIELDS, DESCRIBE, DESC, EXPLAIN",
                table,
                Some((0, Subject::Column)),
            ),
            Listing::each("SHOW CREATE TABLE, SHOW CREATE VIEW, SHOW INDEX, SHOW INDEXES, SHOW KEYS", table, None),
            Listing::each(
                "SHOW VARIABLES, SHOW SESSION VARIABLES, SHOW GLOBAL VARIABLES, SHOW ENGINES, SHOW COLLATION, \
                 SHOW CHARACTER SET, SHOW CHARSET",
                None,
                None,
            ),
        ]
        .concat(),
        ..Dialect::default()
    }
}

fn system_relations() -> Vec<SystemRelation> {
    let relation = |name: &str, about: &str, columns: &str, definition: Option<&str>| {
        let mut about = about.split_whitespace().map(|column| format!("t.{column}"));
        SystemRelation {
            name: Name::new("information_schema", name),
            columns: words(columns),
            schema: about.next(),
            table: about.next(),
            column: about.next(),
            definition: definition.map(str::to_owned),
            ..SystemRelation::default()
        }
    };
    let (table, column) = ("TABLE_SCHEMA TABLE_NAME", "TABLE_SCHEMA TABLE_NAME COLUMN_NAME");
    vec![
        relation("schemata", "SCHEMA_NAME", "", None),
        relation("tables", table, "", None),
        relation("views", table, "", Some("VIEW_DEFINITION")),
        relation("columns", column, "", None),
        relation("statistics", column, "", None),
        relation("table_constraints", table, "", None),
        SystemRelation {
            other_table: Some(("t.REFERENCED_TABLE_SCHEMA".into(), "t.REFERENCED_TABLE_NAME".into())),
            ..relation("key_column_usage", column, "", None)
        },
        SystemRelation {
            other_table: Some(("t.UNIQUE_CONSTRAINT_SCHEMA".into(), "t.REFERENCED_TABLE_NAME".into())),
            ..relation("referential_constraints", "CONSTRAINT_SCHEMA TABLE_NAME", "", None)
        },
        relation("character_sets", "", "", None),
        relation("collations", "", "", None),
    ]
}
