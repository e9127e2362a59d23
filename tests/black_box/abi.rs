//! Drivers that are built outside this workspace: on the frozen plugin-api 1.0, on changed copies of it, and by
//! `sqldock plugins new`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::harness::*;

/// One for all these builds, so that their dependencies are compiled once.
fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside")
}

fn cargo(folder: &Path, arguments: &[&str]) {
    // The workspace's versions are already on this machine.
    fs::copy(in_repository("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let mut command = Command::new(env!("CARGO"));
    let ran = run(command
        .args(arguments)
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", target())
        .env("CARGO_PROFILE_DEV_DEBUG", "false"));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
}

/// Builds the first example of plugin-api 1.0 on a copy with these edits, and gives a folder with its library.
fn build_on_frozen(name: &str, edits: &[(&str, &str, &str)]) -> TempDir {
    let folder = tempdir().unwrap();
    let (root, api) = (folder.path(), folder.path().join("sqldock-plugin-api-1.0.0"));
    let frozen = in_repository("tests/drivers/sqldock-plugin-api-1.0.0.crate");
    assert_eq!(run(Command::new("tar").arg("xzmf").arg(frozen).current_dir(root)).status, 0);
    for (file, old, new) in edits {
        let text = fs::read_to_string(api.join(file)).unwrap();
        assert_has!(text, old);
        fs::write(api.join(file), text.replacen(old, new, 1)).unwrap();
    }
    let readme = fs::read_to_string(api.join("README.md")).unwrap();
    let example = readme.split("```rust").nth(1).unwrap().split("let mut session").next().unwrap();
    fs::write(root.join("lib.rs"), example.replace("counting", name)).unwrap();
    let manifest = format!(
        "[workspace]\n[package]\nname = 'sqldock-{name}'\nedition = '2024'\n[lib]\npath = 'lib.rs'\ncrate-type = ['cdylib']\n\
         [dependencies]\nsqldock-plugin-api.path = '{}'",
        api.display()
    );
    fs::write(root.join("Cargo.toml"), manifest).unwrap();
    cargo(root, &["build"]);
    fs::copy(target().join("debug").join(library(name)), root.join(library(name))).unwrap();
    folder
}

fn count_with(name: &str, folder: &TempDir) -> Ran {
    run(sqldock()
        .args(["query", "SELECT n FROM numbers", &format!("{name}://"), "--plugin-dir"])
        .arg(folder.path()))
}

#[test]
#[ignore = "builds crates; tests/run does that"]
fn older_and_newer_drivers_load_and_answer() {
    let last_method = "fn ask(&mut self, request: RStr<'_>) -> Raw<RString>;";
    let newer = [
        ("Cargo.toml", "version = \"1.0.0\"", "version = \"1.99.0\""),
        ("src/abi/mod.rs", last_method, &*format!("{last_method} fn later(&self) -> u64 {{ 1 }}")),
        ("src/manifest.rs", "pub manual: String,", "pub manual: String,\n/// Later.\npub later: u64,"),
    ];
    for (name, edits) in [("older", &[][..]), ("newer", &newer)] {
        let folder = build_on_frozen(name, edits);
        assert_has!(count_with(name, &folder).stdout, "n\n1\n2\n", "(200 rows; truncated");
        let described = run(sqldock()
            .args([
                "call",
                "table_describe",
                r#"{"table": "numbers"}"#,
                &format!("{name}://"),
                "--plugin-dir",
            ])
            .arg(folder.path()));
        assert_has!(described.stdout, "column\tn\tinteger");
    }
}

#[test]
#[ignore = "builds crates; tests/run does that"]
fn a_changed_layout_or_major_version_is_refused_in_two_lines() {
    let changed = [("src/statement.rs", "#[repr(u8)]", "#[repr(u16)]")];
    let major = [
        ("src/abi/mod.rs", "MAJOR: u32 = 1", "MAJOR: u32 = 2"),
        ("Cargo.toml", "version = \"1.0.0\"", "version = \"2.0.0\""),
    ];
    for (name, edits, advice) in
        [("changed", &changed[..], "rebuild it against"), ("major", &major, "get one built on")]
    {
        let folder = build_on_frozen(name, edits);
        let ran =
            run(sqldock().args(["plugins", "check"]).arg(folder.path().join(library(name))).arg("x://"));
        assert_has!(ran.stderr, library(name), advice, "sqldock-plugin-api 1.x");
        assert!(ran.stderr.lines().count() <= 2, "{}", ran.stderr);
        assert_has!(count_with(name, &folder).stderr, advice);
    }
}

#[test]
#[ignore = "builds crates; tests/run does that"]
fn a_new_crate_builds_and_passes_its_tests_and_the_checks() {
    let folder = tempdir().unwrap();
    let new = |name| run(sqldock().args(["plugins", "new", name]).current_dir(&folder));
    assert_has!(new("../up").stderr, "lower-case letters");
    assert_has!(new("acme").stdout, "sqldock plugins check");
    assert_has!(new("acme").stderr, "exists");
    let root = folder.path().join("sqldock-acme");
    cargo(&root, &["build"]);
    cargo(&root, &["test"]);
    crate::conformance::assert_passes(
        &target().join("debug").join(library("acme")),
        &format!("acme://{}/sample", root.display()),
    );
}
