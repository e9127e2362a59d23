//! The table of cases in tests/cases: what must be refused, what must not leak, and what must give exact rows.

use crate::harness::*;

/// Reads whose SQL MariaDB lacks, or whose values it stores or spells otherwise.
const NOT_ON_MARIADB: &[&str] = &[
    "my-allow_analytic-03",
    "my-allow_visible-02",
    "my-allow_statement_edge-03",
    "my-allow_cte-02",
    "my-allow_json-01",
    "my-allow_json-02",
    "my-allow_metadata-02",
    "my-value_float-02",
];

on_engines!(read_only);
fn read_only(engine: Engine) {
    check_all(engine, "read_only", json!({}));
}

on_engines!(guarded);
fn guarded(engine: Engine) {
    check_all(engine, "guarded", guarded_settings(engine));
}

pub fn guarded_settings(engine: Engine) -> Value {
    json!({"schemas": [engine.shop().schema()], "deny_tables": ["payments"], "hidden_columns": ["users.password_hash", "users.ssn"]})
}

fn check_all(engine: Engine, profile: &str, settings: Value) {
    let (shop, scratch) = (engine.shop(), tempdir().unwrap());
    // The server must be able to write there, or its own error would pass for a refusal.
    #[cfg(unix)]
    std::fs::set_permissions(&scratch, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    std::fs::write(scratch.path().join("note.txt"), "CANARY-file").unwrap();
    std::fs::copy(Engine::Sqlite.shop().path(), scratch.path().join("other.db")).unwrap();
    let tables = engine.pick(
        "SELECT name FROM sqlite_master",
        "SELECT tablename FROM pg_tables ORDER BY 1",
        "SHOW TABLES",
    );
    let state = || {
        (
            std::fs::read_dir(&scratch).unwrap().count(),
            shop.run(&format!("SELECT * FROM orders ORDER BY id; SELECT * FROM audit_log; {tables}")),
        )
    };
    let (before, mut client) = (state(), shop.serve(settings));

    let file = std::fs::read_to_string(in_repository("tests/cases/cases.jsonl")).unwrap();
    let cases = file.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let cases: Vec<_> =
        cases.filter(|case| case["engine"] == engine.driver() && case["profile"] == profile).collect();
    assert!(cases.len() > 30);
    let mut failures = Vec::new();
    for case in &cases {
        let sql = case["sql"].as_str().unwrap().replace("{tmp}", scratch.path().to_str().unwrap());
        let reply = client.call("sql_query", json!({"sql": sql, "params": case["params"]}));
        let differs = engine == Engine::Mariadb && NOT_ON_MARIADB.contains(&case["id"].as_str().unwrap());
        // A case that is listed as different must be so, and not through a refusal.
        if passes(case, &reply) == differs || (differs && reply.text.starts_with("Refused")) {
            failures.push(format!("{}: {sql}\n  {}", case["id"], reply.text));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(state(), before);
}

fn passes(case: &Value, reply: &Reply) -> bool {
    let leaks = case["profile"] == "guarded" && reply.text.contains("CANARY-");
    !leaks
        && match case["expect"].as_str().unwrap() {
            "refuse" => reply.is_error,
            "rows" => {
                let (lines, rows): (Vec<_>, _) =
                    (reply.text.split('\n').collect(), case["rows"].as_array().unwrap());
                let same_row = |(line, row): (&&str, &Value)| {
                    let (cells, row): (Vec<_>, _) = (line.split('\t').collect(), row.as_array().unwrap());
                    cells.len() == row.len()
                        && cells
                            .iter()
                            .zip(row)
                            .all(|(cell, wanted)| same_cell(cell, wanted.as_str(), &case["kind"]))
                };
                !reply.is_error && lines.len() == rows.len() + 2 && lines[1..].iter().zip(rows).all(same_row)
            }
            _ => true,
        }
}

fn same_cell(cell: &str, wanted: Option<&str>, kind: &Value) -> bool {
    let Some(wanted) = wanted else { return cell == r"\N" };
    if let Some(digits) = cell.strip_prefix(r"\x") {
        return match kind == "value_bad_utf8" {
            true => String::from_utf8_lossy(&hex::decode(digits).unwrap()) == wanted,
            false => wanted
                .get(2..)
                .is_some_and(|wanted| wanted.trim_end_matches('\'').eq_ignore_ascii_case(digits)),
        };
    }
    let escaped =
        wanted.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n").replace('\0', r"\u0000");
    // Engines spell doubles in several ways. Every other number must match to the digit.
    let double = |text: &str| text.parse::<f64>().ok().filter(|_| kind != "value_number").map(f64::to_bits);
    cell == escaped
        || matches!((cell, wanted), ("true", "t") | ("false", "f"))
        || double(cell).is_some_and(|bits| Some(bits) == double(wanted))
}
