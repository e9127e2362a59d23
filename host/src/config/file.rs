//! The TOML file.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{
    Builder, Environment, Result,
    setting::{Setting, Value},
};

/// A text file's content. A byte-order mark says how it is encoded; without one it is UTF-8.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(format!("{} is not UTF-8; save it as that", path.display())),
    }
}

struct Source<'s> {
    path: &'s Path,
    text: &'s str,
    environment: &'s Environment,
}

impl Source<'_> {
    fn place(&self, at: usize) -> String {
        format!(
            "{}, line {}",
            self.path.display(),
            self.text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1
        )
    }

    fn table(&self, table: &DeTable<'_>) -> Result<Vec<Setting>> {
        let setting =
            |(key, value): (&toml::Spanned<std::borrow::Cow<'_, str>>, &toml::Spanned<DeValue<'_>>)| {
                let place = format!("{}, `{}`", self.place(key.span().start), key.get_ref());
                // Text that is pasted into SQL or a command could change its meaning.
                let expand = !["sql", "password_command"].contains(&key.get_ref().as_ref());
                Ok(Setting {
                    key: key.get_ref().to_string(),
                    value: self.value(value, expand)?,
                    place,
                    folder: self.path.parent().unwrap_or(self.path).to_owned(),
                })
            };
        table.iter().map(setting).collect()
    }

    fn value(&self, value: &toml::Spanned<DeValue<'_>>, expand: bool) -> Result<Value> {
        Ok(match value.get_ref() {
            DeValue::Table(table) => Value::Table(self.table(table)?),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.value(item, expand)).collect::<Result<_>>()?)
            }
            DeValue::String(text) if expand => Value::Text(self.expanded(text, value.span().start)?),
            DeValue::String(text) => Value::Text(text.to_string()),
            _ => Value::Text(self.text.get(value.span()).unwrap_or_default().to_owned()),
        })
    }

    /// Puts each variable in the place of its `${NAME}`.
    fn expanded(&self, text: &str, at: usize) -> Result<String> {
        let mut parts = text.split("${");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.try_fold(first, |done, part| {
            match part.split_once('}').filter(|(name, _)| {
                !name.is_empty()
                    && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            }) {
                Some((name, rest)) => Ok(done
                    + self
                        .environment
                        .get(name)
                        .ok_or_else(|| format!("{}: the variable {name} is not set", self.place(at)))?
                    + rest),
                None => Ok(done + "${" + part),
            }
        })
    }
}

impl Builder<'_> {
    pub(super) fn read_file(&mut self, path: &Path, environment: &Environment) -> Result<()> {
        let source = Source { path, text: &read_text(path)?, environment };
        // The parser's own report quotes the line, which may hold a password.
        let table = DeTable::parse(source.text).map_err(|error| {
            format!("{}: {}", source.place(error.span().unwrap_or_default().start), error.message())
        })?;
        let (connections, general): (Vec<_>, Vec<_>) =
            source.table(table.get_ref())?.into_iter().partition(|setting| setting.key == "connections");
        general.iter().try_for_each(|setting| self.set(setting))?;
        connections.iter().try_for_each(|connections| self.set_connections(connections))
    }
}
