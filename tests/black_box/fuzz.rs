//! Mutates real inputs, and feeds them to the SQL guard, the readers of settings, and the import.
//!
//! As tests, each takes a few hundred inputs from a fixed seed. `tests/fuzz` runs them for minutes, from a random one.

use std::time::{Duration, Instant};

use fastrand::Rng;
use sqldock_plugin_api::Address;

use crate::{cases::guarded_settings, harness::*};

const MARKS: &[&str] = &[
    "'",
    "\"",
    "`",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ";",
    ".",
    "*",
    "--",
    "/*",
    "*/",
    "$$",
    "$1",
    "?",
    "@",
    ":",
    "%",
    "#",
    "=",
    "&",
    "/",
    " ",
    "\t",
    "\n",
    "\r",
    "\0",
    "é",
    "\u{feff}",
    "\u{202e}",
    "𝄞",
    "-1",
    "0",
    "1e999",
    "99999999999999999999",
    "${",
];

fn pieces(text: &[u8]) -> Vec<&[u8]> {
    text.chunk_by(|a, b| {
        [a, b].iter().all(|byte| byte.is_ascii_alphanumeric() || **byte == b'_' || !byte.is_ascii())
    })
    .collect()
}

fn mutated(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut text = pieces(rng.choice(seeds).unwrap());
    for _ in 0..rng.usize(1..4) {
        let other = pieces(rng.choice(seeds).unwrap());
        let (at, from) = (rng.usize(..=text.len()), rng.usize(..other.len()));
        let until = (at + rng.usize(..3)).min(text.len());
        let new = match rng.u8(..6) {
            0 => Vec::new(),
            1 => vec![rng.choice(MARKS).unwrap().as_bytes()],
            2 => other[from..].to_vec(),
            3 => text[at..until].repeat(rng.usize(2..200)),
            _ => other[from..].iter().take(rng.usize(1..6)).copied().collect(),
        };
        text.splice(at..until, new);
    }
    text.concat()
}

/// `check` says whether an input was taken, which keeps it for further mutation.
fn fuzz(name: &str, mut seeds: Vec<Vec<u8>>, mut check: impl FnMut(&[u8]) -> Result<bool, String>) {
    let seconds = std::env::var("SQLDOCK_FUZZ_SECONDS")
        .ok()
        .map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (mut rng, started) = (seconds.map_or(Rng::with_seed(1), |_| Rng::new()), Instant::now());
    let (mut tried, mut taken, own) = (0, 0, seeds.len());
    while seconds.map_or(tried < 300, |limit| started.elapsed() < limit) {
        let input = mutated(&mut rng, &seeds);
        let is_taken = check(&input)
            .unwrap_or_else(|fault| panic!("{fault}\nfor {:?}", input.escape_ascii().to_string()));
        (tried, taken) = (tried + 1, taken + usize::from(is_taken));
        if is_taken && (1..2_000).contains(&input.len()) {
            seeds.push(input);
        }
        if seeds.len() > own * 4 {
            seeds.swap_remove(rng.usize(own..seeds.len()));
        }
    }
    println!("{name}: {tried} inputs, {taken} taken");
    assert!(taken > 0 && taken < tried);
}

fn without(text: &str, signs: &[&str]) -> Result<(), String> {
    let signs = signs.iter().chain(&["panicked", "inside sqldock", "the host failed"]);
    signs
        .into_iter()
        .find(|sign| text.contains(*sign))
        .map_or(Ok(()), |sign| Err(format!("`{sign}` is in: {text}")))
}

on_engines!(guard: sqlite postgres mysql);
fn guard(engine: Engine) {
    let read = |name: &str| std::fs::read_to_string(in_repository(name)).unwrap();
    let (cases, ordinary) = (read("tests/cases/cases.jsonl"), read("tests/cases/ordinary.sql"));
    let cases = cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let cases = cases
        .filter(|case| case["engine"] == engine.driver() && case["profile"] == "guarded")
        .map(|case| case["sql"].as_str().unwrap().to_owned());
    let ordinary = ordinary.lines().filter_map(|line| Some(line.split_once(": ")?.1.to_owned()));
    // No input may name a guarded value itself, or another server.
    let seeds = cases
        .chain(ordinary)
        .filter(|sql| !sql.contains("dblink"))
        .map(|sql| sql.replace("CANARY", "x").into());
    let mut client = Client::start(
        engine
            .shop()
            .command(guarded_settings(engine))
            .env("DB_STATEMENT_TIMEOUT_MS", "500")
            .env("DB_AUDIT_LOG", "off"),
    );
    fuzz(&format!("guard on {}", engine.driver()), seeds.collect(), |sql| {
        let reply = client.query(&String::from_utf8_lossy(sql));
        without(&reply.text, &["CANARY"]).map(|()| !reply.is_error)
    });
}

const URLS: [&str; 6] = [
    "postgres://user:CANARY@localhost:5432,[::1]:5433/shop?sslmode=verify-full&connect_timeout=3",
    "jdbc:postgresql://localhost/shop?user=a&password=CANARY&ssl=true",
    "mysql://user:p%40ss/CANARY@localhost/shop?ssl-mode=REQUIRED",
    "postgresql+psycopg:///shop?host=%2Ftmp",
    "sqlite:///shop.db?mode=ro",
    "bigquery://project/dataset?location=EU",
];

#[test]
fn urls() {
    fuzz("urls", URLS.map(Vec::from).into(), |url| {
        let url = String::from_utf8_lossy(url);
        let Ok(mut address) = Address::parse(&url) else { return Ok(false) };
        // The host rewrites a URL for each tunnel and fetched password, and must not change where else it leads.
        let again = Address::rewritten(&url, Some("n@w/"), None)
            .and_then(|url| Address::parse(&url))
            .map_err(|error| error.to_string())?;
        if (&again.hosts, &again.database, &again.user, again.password.as_deref())
            != (&address.hosts, &address.database, &address.user, Some("n@w/"))
        {
            return Err("a rewritten URL means something else".into());
        }
        Ok(address.take_tls().is_ok())
    });
}

#[test]
fn settings() {
    let files = [
        "max_rows = 10\nhidden_columns = [\"*.ssn\"]\n[connections.a]\nurl = \"postgres://u:pw@localhost/a\"\naccess = \"rw\"\nmasked_columns = { \"t.c\" = \"last4\" }\nmax_cost = 9\nssh = \"me@localhost:22\"\n",
        "[connections]\nb = \"${URL}\"\n[queries.q]\ndescription = \"d\"\nsql = \"SELECT ?\"\nparams = [{ name = \"n\", type = \"integer\", default = 1 }]\n",
        "[connections.c]\nurl = \"shop.db\"\n[roles.r]\nmembers = [\"*\"]\nconnections = [\"c\"]\nstatement_timeout_ms = 100\n[http]\nmax_body_bytes = 10000\n",
        "# a comment\nexport DATABASE_URL='mysql://u:pw@localhost/a'\nDB_MASKED_COLUMNS=a.b=email,c\nDB_MAX_ROWS=\"5\"\nDB_CONNECTIONS_JSON='{\"a\":{\"url\":\"shop.db\"}}'\n",
    ];
    let folder = tempdir().unwrap();
    fuzz("settings", files.map(Vec::from).into(), |text| {
        std::fs::write(folder.path().join("file"), text).unwrap();
        let flag = if text.contains(&b'[') { "--config" } else { "--env-file" };
        // This tool connects to nothing.
        let ran = run(sqldock().current_dir(&folder).env("URL", URLS[0]).args([
            flag,
            "file",
            "call",
            "connections_list",
        ]));
        without(&(ran.stdout + &ran.stderr), &["CANARY"])?;
        (ran.status <= 2).then_some(ran.status == 0).ok_or(format!("exit status {}", ran.status))
    });
}

#[test]
fn import() {
    let plain = "n,price,day,note\n1,2.50,2024-01-31,\"a, \"\"b\"\"\"\n2,,2024-02-01 10:00,é\n";
    let files = [
        plain.into(),
        "\u{feff}N;Price;Day;Note\r\n1.000;2,5;31.01.2024;x\r\n;;;\r\n".into(),
        "sep=\t\nn\tnote\tday\n(3)\t'=1\t1/13/2024\n".into(),
        "\u{feff}".encode_utf16().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
    ];
    let (db, folder) = (
        Engine::Sqlite.db("CREATE TABLE t (n integer, price decimal(9,2), day date, note text)"),
        tempdir().unwrap(),
    );
    let mut command =
        db.command(json!({"access": "read_write", "approval": "never", "max_affected_rows": 0}));
    let mut client = Client::start(
        command
            .env("DB_FILES_DIR", folder.path())
            .env("DB_LOG_DIR", folder.path())
            .env("DB_AUDIT_LOG", "off"),
    );
    fuzz("import", files.into(), |file| {
        std::fs::write(folder.path().join("t.csv"), file).unwrap();
        let reply = client.call("data_import", json!({"table": "t", "path": "t.csv"}));
        without(&reply.text, &[])?;
        let stored = db.count("t");
        let told = if reply.is_error {
            "0"
        } else {
            reply.text.split(['\n', '\t']).find(|cell| cell.parse::<u64>().is_ok()).unwrap_or_default()
        };
        if stored > 0 {
            db.run("DELETE FROM t");
        }
        (stored.to_string() == told)
            .then_some(!reply.is_error)
            .ok_or(format!("{stored} rows are stored after: {}", reply.text))
    });
}
