//! The official MCP Inspector and Python SDK, in both protocol eras.

use crate::harness::*;

#[test]
#[ignore = "needs the MCP Inspector; tests/run installs it"]
fn the_inspector_accepts_the_schemas_and_calls_a_tool() {
    let (shop, drivers) =
        (Engine::Sqlite.shop().url(), format!("SQLDOCK_PLUGIN_PATH={}", built("deps").display()));
    for era in ["legacy", "modern"] {
        let inspect = |arguments: &[&str]| {
            let ran = run(clean("mcp-inspector")
                .args([
                    "--cli",
                    PROGRAM,
                    &shop,
                    &shop,
                    "-e",
                    &drivers,
                    "-e",
                    "DB_ACCESS=admin",
                    "--protocol-era",
                    era,
                    "--format",
                    "json",
                ])
                .args(arguments));
            assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
            assert_lacks!(ran.stderr.to_lowercase(), "warning");
            ran.stdout
        };
        assert_has!(inspect(&["--method", "tools/list", "--strict"]), "table_describe");
        let arguments = r#"{"sql": "SELECT name FROM users WHERE id = ?", "params": [2]}"#;
        assert_has!(
            inspect(&["--method", "tools/call", "--tool-name", "sql_query", "--tool-args-json", arguments]),
            r"name\nBo\n(1 row"
        );
    }
}

/// What the Python SDK gets for each call.
pub fn through_python(mode: &str, calls: &Value, server: &[&str]) -> Value {
    let ran = run(clean("python3")
        .arg(in_repository("tests/clients/official_client.py"))
        .args([mode, &calls.to_string(), PROGRAM])
        .args(server));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

#[test]
#[ignore = "needs the Python SDK; tests/run installs it"]
fn the_python_sdk_lists_and_calls_tools() {
    let calls = json!([["sql_query", {"sql": "SELECT count(*) AS n FROM orders"}], ["sql_query", {"sql": "DELETE FROM orders"}]]);
    for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let seen = through_python(mode, &calls, &[&Engine::Sqlite.shop().url()]);
        assert_eq!(seen["version"], version);
        assert_has!(seen["tools"], "sql_query");
        assert_eq!(seen["replies"][0], json!([false, "n\n4\n(1 row)"]));
        assert_eq!(seen["replies"][1][0], true);
    }
}
