//! DuckDB's SQL, as the host's policy needs to know it.

use sqldock_plugin_api::{Dialect, Lexicon, words};

const SAFE_FUNCTIONS: &str = "abs acos age any_value approx_count_distinct approx_quantile arg_max arg_min array_agg \
    array_length array_to_string ascii asin atan atan2 avg bool_and bool_or cbrt ceil ceiling chr coalesce columns concat \
    concat_ws contains corr cos count count_if cume_dist date date_add date_diff date_part date_sub date_trunc datediff day \
    dayname dayofweek dayofyear dense_rank ends_with epoch epoch_ms exp first first_value floor format generate_series \
    greatest hash hex histogram hour if ifnull instr isfinite isnan json_array json_array_length json_extract \
    json_extract_string json_keys json_object json_type lag last last_day last_value lead least left len length \
    levenshtein list list_contains list_distinct list_extract list_sort list_sum list_value ln log log10 log2 lower lpad \
    ltrim make_date make_timestamp max max_by md5 median min min_by minute mode month monthname now nth_value ntile nullif \
    percent_rank pi pow power printf quantile quantile_cont quantile_disc quarter random range rank regexp_extract \
    regexp_full_match regexp_matches regexp_replace repeat replace reverse right round row_number rpad rtrim second sha256 \
    sign sin split_part sqrt starts_with stddev stddev_pop stddev_samp strftime string_agg string_split strpos strptime \
    struct_pack substr substring sum tan time_bucket to_json to_timestamp today trim trunc try_strptime typeof unnest \
    upper var_pop var_samp variance week year";

pub fn dialect() -> Dialect {
    Dialect {
        grammar: "duckdb".into(),
        lexicon: Lexicon {
            escape_strings: true,
            dollar_strings: true,
            nested_comments: true,
            return_ends_comment: true,
            dollar_placeholders: true,
            ..Lexicon::default()
        },
        explain: "EXPLAIN".into(),
        // The last three run SQL that the host cannot see.
        admin_functions: words(
            "*checkpoint enable_* disable_* truncate_duckdb_logs write_log setseed query query_table json_execute_serialized_sql",
        ),
        safe_functions: words(SAFE_FUNCTIONS),
        subquery_words: words("DESCRIBE DESC SHOW SUMMARIZE PIVOT PIVOT_WIDER PIVOT_LONGER UNPIVOT"),
        mask_last4: Some(
            "CASE WHEN length({}::VARCHAR) > 4 THEN '***' || right({}::VARCHAR, 4) ELSE '***' END".into(),
        ),
        mask_email: Some("concat('***', regexp_extract({}::VARCHAR, '@[[:alnum:].-]*'))".into()),
        ..Dialect::default()
    }
}
