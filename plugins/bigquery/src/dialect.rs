//! GoogleSQL, as the host's policy needs to know it.

use sqldock_plugin_api::{Dialect, Folding, Lexicon, words};

const SAFE_FUNCTIONS: &str = "abs acos acosh any_value approx_count_distinct approx_quantiles approx_top_count \
    approx_top_sum array array_agg array_concat array_concat_agg array_first array_last array_length array_reverse \
    array_slice array_to_string ascii asin asinh atan atan2 atanh avg bit_and bit_count bit_or bit_xor bool \
    byte_length cast cbrt ceil ceiling char_length character_length chr coalesce code_points_to_bytes \
    code_points_to_string collate concat contains_substr corr cos cosh cosine_distance cot coth count countif \
    covar_pop covar_samp csc csch cume_dist current_date current_datetime current_time current_timestamp date \
    date_add date_bucket date_diff date_from_unix_date date_sub date_trunc datetime datetime_add datetime_bucket \
    datetime_diff datetime_sub datetime_trunc dense_rank div edit_distance ends_with error euclidean_distance exp \
    extract farm_fingerprint first_value float64 floor format format_date format_datetime format_time \
    format_timestamp from_base32 from_base64 from_hex generate_array generate_date_array generate_range_array \
    generate_timestamp_array generate_uuid greatest grouping ieee_divide if ifnull initcap instr int64 is_inf \
    is_nan json_array json_array_append json_array_insert json_extract json_extract_array json_extract_scalar \
    json_extract_string_array json_keys json_object json_query json_query_array json_remove json_set \
    json_strip_nulls json_type json_value json_value_array justify_days justify_hours justify_interval lag last_day \
    last_value lax_bool lax_float64 lax_int64 lax_string lead least left length ln log log10 logical_and logical_or \
    lower lpad ltrim make_interval max max_by md5 min min_by mod normalize normalize_and_casefold nth_value ntile \
    nullif octet_length offset ordinal parse_bignumeric parse_date parse_datetime parse_json parse_numeric \
    parse_time parse_timestamp percent_rank percentile_cont percentile_disc pow power rand range range_bucket \
    range_contains range_end range_intersect range_overlaps range_start rank regexp_contains regexp_extract \
    regexp_extract_all regexp_instr regexp_replace regexp_substr repeat replace reverse right round row_number rpad \
    rtrim safe_add safe_cast safe_convert_bytes_to_string safe_divide safe_multiply safe_negate safe_offset \
    safe_ordinal safe_subtract search sec sech session_user sha1 sha256 sha512 sign sin sinh soundex split sqrt \
    starts_with stddev stddev_pop stddev_samp string string_agg strpos struct substr substring sum tan tanh time \
    time_add time_diff time_sub time_trunc timestamp timestamp_add timestamp_bucket timestamp_diff timestamp_micros \
    timestamp_millis timestamp_seconds timestamp_sub timestamp_trunc to_base32 to_base64 to_code_points to_hex \
    to_json to_json_string translate trim trunc typeof unicode unix_date unix_micros unix_millis unix_seconds \
    unnest upper var_pop var_samp variance week hll_count.extract hll_count.init hll_count.merge \
    hll_count.merge_partial net.host net.ip_from_string net.ip_net_mask net.ip_to_string net.ip_trunc \
    net.ipv4_from_int64 net.ipv4_to_int64 net.public_suffix net.reg_domain net.safe_ip_from_string";

pub fn dialect() -> Dialect {
    let plain = words(SAFE_FUNCTIONS);
    let prefixed = plain.iter().map(|name| format!("safe.{name}"));
    Dialect {
grammar: "bigquery".into(),
lexicon: Lexicon {
backslash_escapes: true,
triple_strings: true,
double_quoted_strings: true,
backtick_names: true,
path_names: true,
hash_comments: true,
return_ends_comment: true,
variable_sigils: "@".into(),
..Lexicon::default()
},
folding: Folding::TablesExact,
// It sends text to another database, where no limit of this one holds.
admin_functions: words("external_query"),
safe_functions: prefixed.chain(plain.clone()).chain(["st_*".into()]).collect(),
outside_transaction: words("CREATE ALTER DROP GRANT REVOKE CALL LOAD"),
no_savepoints: true,
field_joins: true,
mask_last4: Some("CASE WHEN LENGTH(CAST({} AS STRING)) > 4 THEN CONCAT('***', RIGHT(CAST({} AS STRING), 4)) ELSE '***' END".into()),
mask_email: Some("CONCAT('***', IFNULL(REGEXP_EXTRACT(CAST({} AS STRING), '@[[:alnum:].-]*'), ''))".into()),
..Dialect::default()
}
}
