//! One key and its value, from any source, with its place for error messages.

use std::{ops::RangeInclusive, path::PathBuf};

use super::Result;
use crate::spelling::advice;

#[derive(Clone, Debug)]
pub enum Value {
    /// Numbers and booleans too, since the environment has only text.
    Text(String),
    List(Vec<Value>),
    Table(Vec<Setting>),
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub place: String,
    /// What a relative path is relative to.
    pub folder: PathBuf,
}

impl Setting {
    pub fn new(key: &str, text: &str, place: &str) -> Self {
        Self { key: key.into(), value: Value::Text(text.into()), place: place.into(), folder: PathBuf::new() }
    }

    /// Reads JSON, in which null means absent.
    pub fn from_json(key: &str, json: &serde_json::Value, place: &str) -> Self {
        use serde_json::Value::{Array, Object, String};
        let value = match json {
            Object(entries) => {
                let given = entries.iter().filter(|(_, value)| !value.is_null());
                Value::Table(
                    given
                        .map(|(key, value)| Self::from_json(key, value, &format!("{place}.{key}")))
                        .collect(),
                )
            }
            Array(items) => {
                Value::List(items.iter().map(|item| Self::from_json(key, item, place).value).collect())
            }
            String(text) => Value::Text(text.clone()),
            other => Value::Text(other.to_string()),
        };
        Self { value, ..Self::new(key, "", place) }
    }

    pub fn renamed(&self, key: &str) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    pub fn error(&self, what: &str) -> String {
        format!("{}: {what}", self.place)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.value, Value::Text(_))
    }

    pub fn text(&self) -> Result<String> {
        match &self.value {
            Value::Text(text) => Ok(text.trim().to_owned()),
            _ => Err(self.error("expected one value")),
        }
    }

    /// A table is given as JSON, since a key file's content may stand as one.
    pub fn text_or_json(&self) -> Result<String> {
        let Value::Table(entries) = &self.value else { return self.text() };
        let field = |entry: &Self| {
            Ok((
                entry.key.clone(),
                entry.text().map(|text| text.parse::<bool>().map_or(text.into(), serde_json::Value::Bool))?,
            ))
        };
        Ok(entries.iter().map(field).collect::<Result<serde_json::Value>>()?.to_string())
    }

    pub fn path(&self) -> Result<PathBuf> {
        let text = self.text()?;
        // No shell has expanded a path in a client's settings.
        let in_home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        std::path::absolute(in_home.unwrap_or_else(|| self.folder.join(text)))
            .map_err(|error| self.error(&error.to_string()))
    }

    pub fn number(&self, range: RangeInclusive<usize>) -> Result<usize> {
        let number = self.text()?.replace('_', "").parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.error(&format!("expected a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// One of `choices`, each of which lists its spellings with the usual one first.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?.to_lowercase();
        let found =
            choices.iter().find(|(spellings, _)| spellings.split(' ').any(|spelling| spelling == text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let usual = choices.iter().filter_map(|(spellings, _)| spellings.split(' ').next());
            self.error(&format!("unknown value `{text:.40}`; {}", advice(&text, usual)))
        })
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(&[("true 1 yes on", true), ("false 0 no off", false)])
    }

    /// A list whose items may hold commas.
    pub fn texts(&self) -> Result<Vec<String>> {
        let Value::List(items) = &self.value else { return self.list() };
        items.iter().map(|item| Self { value: item.clone(), ..self.renamed("") }.text()).collect()
    }

    /// A list, or text with commas between its items.
    pub fn list(&self) -> Result<Vec<String>> {
        let items = match &self.value {
            Value::Text(text) if text.trim_start().starts_with("[\"") => return self.parsed()?.list(),
            Value::List(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let mut list = Vec::new();
        for item in items {
            let Value::Text(text) = item else { return Err(self.error("expected a list of names")) };
            list.extend(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned));
        }
        Ok(list)
    }

    /// The settings of a table, which in the environment is written in JSON.
    pub fn entries(&self) -> Result<Vec<Self>> {
        match &self.value {
            Value::Table(entries) => Ok(entries.clone()),
            Value::Text(text) if text.trim_start().starts_with('{') => self.parsed()?.entries(),
            _ => Err(self.error("expected a table of keys and values")),
        }
    }

    fn parsed(&self) -> Result<Self> {
        let json = serde_json::from_str(&self.text()?)
            .map_err(|error| self.error(&format!("invalid JSON: {error}")))?;
        Ok(Self::from_json(&self.key, &json, &self.place))
    }
}
