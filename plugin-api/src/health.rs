//! What is wrong with a server, or worth watching.

use serde::{Deserialize, Serialize};

use crate::{Connection, ErrorKind, Name, Result, Rows};

/// One line of a health report. Since 1.1.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// The check that made it, such as `locks`.
    pub check: String,
    /// The table that it is about, so that data rules can leave it out.
    pub table: Option<Name>,
    /// Figures and advice. It may name an index, and never a column, a value or SQL.
    pub text: String,
    /// The statement that it is about. It is withheld under data rules.
    pub statement: Option<String>,
}

impl Finding {
    /// Runs a script of checks. Each starts with a line `-- check: NAME`, may say `-- needs: WHAT` next, and is a
    /// query for a finding's schema, table, text and statement. Of several with one name, the first that works counts.
    pub fn of_script(connection: &mut dyn Connection, script: &str) -> Result<Vec<Self>> {
        let checks: Vec<_> =
            script.split("-- check:").skip(1).filter_map(|check| check.split_once('\n')).collect();
        let mut findings = Vec::new();
        for variants in checks.chunk_by(|a, b| a.0 == b.0) {
            let line =
                |text: String| Self { check: variants[0].0.trim().to_owned(), text, ..Self::default() };
            let mut found = Vec::new();
            for (_, sql) in variants {
                match Rows::read(connection, sql.trim(), &[]) {
                    Ok(rows) => {
                        found = rows
                            .into_iter()
                            .map(|row| Self {
                                table: row.optional(1).map(|name| Name::new(row.str(0), name)),
                                statement: row.optional(3),
                                ..line(row.text(2))
                            })
                            .collect();
                        break;
                    }
                    Err(error) if matches!(error.kind, ErrorKind::Connection | ErrorKind::Interrupted) => {
                        return Err(error);
                    }
                    Err(error) => {
                        let needs = sql.lines().next().and_then(|first| first.strip_prefix("-- needs:"));
                        found = vec![line(needs.map_or_else(
                            || format!("not checked: {error}"),
                            |what| format!("not checked; it needs{what}"),
                        ))];
                    }
                }
            }
            findings.extend(if found.is_empty() { vec![line("nothing found".into())] } else { found });
        }
        Ok(findings)
    }
}
