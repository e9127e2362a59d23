//! SQLite's SQL, as the host's policy needs to know it.

use sqldock_plugin_api::{Dialect, Lexicon, Listing, Name, Subject, SystemRelation, words};

pub const READING_PRAGMAS: &str = "application_id auto_vacuum automatic_index busy_timeout cache_size \
    cache_spill cell_size_check collation_list compile_options data_version database_list \
    defer_foreign_keys encoding foreign_keys freelist_count function_list journal_mode journal_size_limit \
    legacy_alter_table locking_mode max_page_count mmap_size module_list page_count page_size pragma_list \
    query_only read_uncommitted recursive_triggers reverse_unordered_selects schema_version secure_delete \
    synchronous temp_store threads trusted_schema user_version wal_autocheckpoint writable_schema \
    analysis_limit fullfsync checkpoint_fullfsync ignore_check_constraints hard_heap_limit soft_heap_limit";

pub const INSPECTING_PRAGMAS: &str = "foreign_key_check foreign_key_list index_info index_list index_xinfo \
    integrity_check quick_check table_info table_list table_xinfo";

pub const ADMIN_FUNCTIONS: &str = "load_extension fts3_tokenizer readfile writefile edit";

const SAFE_FUNCTIONS: &str = "abs char coalesce concat concat_ws format glob hex if ifnull iif instr length \
    like likelihood likely lower ltrim max min nullif octet_length printf quote random randomblob replace \
    round rtrim sign soundex sqlite_version sqlite_source_id substr substring trim typeof unhex unicode \
    unistr unistr_quote unlikely upper zeroblob changes total_changes last_insert_rowid \
    avg count group_concat string_agg sum total median percentile percentile_cont percentile_disc \
    date time datetime julianday unixepoch strftime timediff \
    row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value \
    acos acosh asin asinh atan atan2 atanh ceil ceiling cos cosh degrees exp floor ln log log10 log2 mod pi \
    pow power radians sin sinh sqrt tan tanh trunc json json_* jsonb jsonb_* \
    bm25 highlight snippet offsets matchinfo";

pub fn dialect() -> Dialect {
    let schema_table = |name: &str| SystemRelation {
        name: Name::new("main", name),
        columns: words("type name tbl_name sql"),
        schema: Some("'main'".into()),
        table: Some("t.tbl_name".into()),
        definition: Some("sql".into()),
        ..SystemRelation::default()
    };
    let about_table = Some(Subject::Table);
    Dialect {
        grammar: "sqlite".into(),
        lexicon: Lexicon {
            single_quoted_names: true,
            backtick_names: true,
            bracket_names: true,
            variable_sigils: "@:$#".into(),
            ..Lexicon::default()
        },
        explain: "EXPLAIN QUERY PLAN".into(),
        full_scans: vec!["SCAN ".into()],
        admin_functions: words(ADMIN_FUNCTIONS),
        safe_functions: words(SAFE_FUNCTIONS),
        reading_pragmas: words(READING_PRAGMAS),
        inspecting_pragmas: words(INSPECTING_PRAGMAS),
        outside_transaction: words("VACUUM PRAGMA"),
        changed_rows: Some("total_changes()".into()),
        in_table: true,
        ctes_see_all: true,
        row_id_names: words("rowid _rowid_ oid"),
        fence: "LIMIT -1 OFFSET 0".into(),
        mask_last4: Some("CASE WHEN length({}) > 4 THEN '***' || substr({}, -4) ELSE '***' END".into()),
        mask_email: Some(
            "CASE WHEN instr({}, '@') > 0 AND substr({}, instr({}, '@') + 1) NOT GLOB '*[^A-Za-z0-9.-]*' \
                THEN '***' || substr({}, instr({}, '@')) ELSE '***' END"
                .into(),
        ),
        system_relations: vec![schema_table("sqlite_master")],
        listings: [
            Listing::each("PRAGMA TABLE_INFO, PRAGMA TABLE_XINFO", about_table, Some((1, Subject::Column))),
            Listing::each("PRAGMA INDEX_LIST, PRAGMA FOREIGN_KEY_LIST", about_table, None),
            Listing::each("PRAGMA TABLE_LIST", None, Some((1, Subject::Table))),
            Listing::each(
                "PRAGMA USER_VERSION, PRAGMA APPLICATION_ID, PRAGMA ENCODING, PRAGMA FOREIGN_KEYS, \
                 PRAGMA JOURNAL_MODE, PRAGMA PAGE_SIZE, PRAGMA COMPILE_OPTIONS, PRAGMA FUNCTION_LIST, \
                 PRAGMA COLLATION_LIST, PRAGMA MODULE_LIST, PRAGMA SCHEMA_VERSION, PRAGMA QUERY_ONLY, \
                 PRAGMA DATABASE_LIST",
                None,
                None,
            ),
        ]
        .concat(),
        ..Dialect::default()
    }
}
