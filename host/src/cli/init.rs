//! `sqldock init`: from a URL to a configuration, and the settings for a client.

use std::{collections::BTreeMap, io::Write, path::Path, process::ExitCode};

use sqldock_plugin_api::{Address, Table};

use super::{Result, Start, clients};
use crate::{
    audit::{Record, private_file},
    call::Call,
    config::{Config, Environment, Sources, data_dir},
    database::Database,
    ops::{catalog, ranking::words_of},
    render::counted,
    state::random_hex,
};

/// Words in a column's name that suggest each rule, the strictest first. A dot joins words that stand in a row.
const SENSITIVE: [(&str, &str); 4] = [
    (
        "hidden",
        "password passwd pwd passphrase secret token salt otp totp cvv cvc pin api.key apikey private.key access.key",
    ),
    (
        "redact",
        "ssn social.security tax.id national.id passport licence.number license.number birthdate birthday birth.date of.birth dob salary",
    ),
    ("last4", "phone telephone mobile fax iban card.number credit.card account.number"),
    ("email", "email e.mail"),
];
/// A name that ends so tells of such a value, and does not hold it.
const HARMLESS_ENDINGS: [&str; 11] =
    ["at", "on", "count", "type", "verified", "confirmed", "enabled", "expires", "expiry", "changed", "sent"];

fn rule_for(column: &str) -> Option<&'static str> {
    let words = words_of(column);
    let path = format!(".{}.", words.join("."));
    let found = SENSITIVE.iter().find(|(_, signs)| {
        signs
            .split(' ')
            .any(|sign| path.contains(&format!(".{sign}.")) || words.concat() == sign.replace('.', ""))
    })?;
    let is_about = words.last().is_some_and(|last| HARMLESS_ENDINGS.contains(&last.as_str()))
        || words.first().is_some_and(|first| ["is", "has"].contains(&first.as_str()));
    (!is_about).then_some(found.0)
}

fn text(value: &str) -> String {
    toml::Value::from(value).to_string()
}

/// The lines of TOML that guard the columns that look sensitive, and how many those are.
fn proposed_rules(tables: &[Table]) -> (String, usize) {
    let columns = tables.iter().flat_map(|table| {
        table.columns.iter().flat_map(|column| column.with_fields()).map(move |column| (table, column))
    });
    // A pattern cannot hold a list's separators, and `*` stands in for them.
    let found: BTreeMap<_, _> = columns
        .filter_map(|(table, column)| {
            Some((
                format!("{}.{}", table.name.name, column.name).replace([',', ':', '='], "*"),
                rule_for(&column.name)?,
            ))
        })
        .collect();
    let (hidden, masked): (Vec<_>, Vec<_>) = found.iter().partition(|(_, rule)| **rule == "hidden");
    let hidden: String = hidden.iter().map(|(pattern, _)| format!("  {},\n", text(pattern))).collect();
    let masked: String =
        masked.iter().map(|(pattern, mask)| format!("  {},\n", text(&format!("{pattern}={mask}")))).collect();
    (
        format!(
            "hidden_columns = [\n{hidden}]\n# The masks are redact, last4 and email.\nmasked_columns = [\n{masked}]"
        ),
        found.len(),
    )
}

fn write_new(path: &Path, content: &str) -> Result<()> {
    let written = private_file()
        .write(true)
        .create_new(true)
        .open(path)
        .and_then(|mut file| file.write_all(content.as_bytes()));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))
}

pub fn run(start: &Start, argument: String, output: &Path) -> Result<ExitCode> {
    let output = std::path::absolute(output).map_err(|error| error.to_string())?;
    if output.exists() {
        return Err(format!("{} exists; name another file with --output", output.display()));
    }
    // Only this database is wanted, whatever else the environment names.
    let mut config = Config::load(
        &Sources { databases: vec![argument], ..Sources::default() },
        &Environment::default(),
        &start.drivers,
    )?;
    let connection = config.connections.remove(0);
    let (mut url, driver) = (connection.route.target.url.clone(), connection.driver.clone()?);
    let address = Address::parse(&url).unwrap_or_default();
    if let Some((key, _)) =
        address.keys.iter().find(|(key, _)| ["token", "secret", "json"].iter().any(|word| key.contains(word)))
    {
        return Err(format!("`{key}` would put a secret in the file; use a key file instead"));
    }
    let name: String =
        connection.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let (database, call) =
        (Database::new(connection, config.pool), Call::new(config.budget, Record::default()));
    let tables = match catalog::with_columns(&call, &database, None) {
        Ok(tables) => tables,
        Err(failure) => return start.finish(Err(format!("{}\nNothing was written.", failure.text(4_000)))),
    };
    let (rules, guarded) = proposed_rules(&tables);
    let mut report =
        vec![format!("Connected to {}, which has {}.", database.engine, counted(tables.len(), "table"))];

    let (mut password_line, mut password_file) = (String::new(), None);
    if let Some(password) = address.password {
        let folder = data_dir().ok_or("there is no home folder to keep the password in")?.join("passwords");
        let file = folder.join(format!("{name}-{}", random_hex(4).map_err(|failure| failure.message)?));
        std::fs::create_dir_all(&folder)
            .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
        write_new(&file, &password)?;
        url = Address::rewritten(&url, None, None).map_err(|error| error.to_string())?;
        password_line = format!(
            "# Or password_env, or password_command.\npassword_file = {}\n",
            text(&file.display().to_string())
        );
        report.push(format!("Put the password in {}, which only you can read.", file.display()));
        password_file = Some(file);
    }
    write_new(
        &output,
        &format!(
            "# Check this file with: sqldock doctor --config FILE\n\n\
         # What one reply may hold, and how long one call may take.\n# max_rows = 200\n# statement_timeout_ms = 30_000\n\n\
         [connections.{name}]\nurl = {}\n{password_line}\
         # Shown to the assistant.\n# description = \"\"\n\
         # read_write allows changes to rows, and admin to the schema. A person approves what is destructive.\naccess = \"read_only\"\n\n\
         # These were picked by their names alone. Read them, and add what is missing.\n{rules}\n\
         # deny_tables = [\"payments\", \"audit_*\"]\n",
            text(&url.replace("${", "%24{")) ), ).inspect_err(|_| drop(password_file.map(std::fs::remove_file)))?;
    report.push(format!(
        "Wrote {}: read-only, with rules for {} that may be sensitive.",
        output.display(),
        counted(guarded, "column")
    ));

    let program = std::env::current_exe().map_err(|error| error.to_string())?;
    let arguments =
        [vec!["--config".into(), output.display().to_string()], start.arguments_to_find(&driver)].concat();
    start.finish(Ok(format!("{}\n\n{}", report.join("\n"), clients::all(&name, &program, &arguments))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_judged_by_whole_words() {
        let cases = [
            ("password_hash", Some("hidden")),
            ("ApiKey", Some("hidden")),
            ("DateOfBirth", Some("redact")),
            ("billing_email", Some("email")),
            ("email_verified", None),
            ("shipping", None),
            ("has_phone", None),
        ];
        for (name, rule) in cases {
            assert_eq!(super::rule_for(name), rule, "{name}");
        }
    }
}
