//! `sqldock plugins check`: our drivers pass it, and each fault fails its own check.

use std::path::Path;

use crate::harness::*;

#[track_caller]
pub fn assert_passes(library: &Path, url: &str) {
    let ran = run(sqldock().args(["plugins", "check"]).arg(library).arg(url));
    assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    assert_has!(ran.stdout, "passed          data rules\n", " 0 failed");
}

on_engines!(our_drivers_pass + bigquery);
fn our_drivers_pass(engine: Engine) {
    let db = engine.db("");
    assert_passes(&built("deps").join(library(engine.driver())), &db.url());
    assert_lacks!(
        db.serve(json!({})).call("tables_list", json!({"schema": db.schema()})).ok(),
        "sqldock_check"
    );
}

#[test]
fn the_example_passes_and_stays_small() {
    assert_passes(
        &built("deps").join(library("csv")),
        &format!("csv://{}", in_repository("examples/csv/sample").display()),
    );
    assert!(
        std::fs::read_to_string(in_repository("examples/csv/src/lib.rs")).unwrap().lines().count() <= 150
    );
}

#[test]
fn each_fault_fails_its_own_checks() {
    let faults: [(_, &[_]); 11] = [
        ("none", &[]),
        ("writes", &["read-only enforcement"]),
        ("deaf", &["cancel", "deadline"]),
        ("floods", &["early stop"]),
        ("rounds", &["exact values"]),
        ("hoards", &["clean reuse", "write"]),
        ("blabs", &["no secret in errors"]),
        ("misorders", &["catalog truth", "bulk load"]),
        ("hides views", &["data rules"]),
        ("commits", &["write", "transactional ddl", "scripts", "bulk load"]),
        ("boasts", &["data rules", "estimates", "sample", "named params"]),
    ];
    for (fault, expected) in faults {
        let url = Engine::Sqlite.db("").url().replace("sqlite:", "faulty:");
        let ran = run(sqldock()
            .env("FAULT", fault)
            .args(["plugins", "check"])
            .arg(built("examples").join(library("faulty")))
            .arg(url));
        let failed: Vec<_> = ran
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("FAILED")?.trim().split(':').next())
            .collect();
        assert_eq!(
            (&failed[..], ran.status),
            (expected, i32::from(fault != "none")),
            "{fault}\n{}{}",
            ran.stdout,
            ran.stderr
        );
    }
}
