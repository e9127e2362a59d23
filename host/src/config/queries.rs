//! Saved queries: statements that the operator declares, each of which becomes a tool.

use serde_json::Value;

use super::{Result, Setting, setting};
use crate::spelling::advice;

pub const KEYS: &[&str] = &["description", "sql", "connection", "params"];
pub const PARAM_KEYS: &[&str] = &["name", "type", "description", "choices", "default", "optional"];

#[derive(Clone, Debug)]
pub struct SavedQuery {
    pub name: String,
    pub description: String,
    pub sql: String,
    /// None for the default one, until the configuration is finished.
    pub connection: Option<String>,
    /// In the order of the placeholders. A name may stand again, for a value that `?` needs twice.
    pub params: Vec<Param>,
    pub place: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ParamType {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Clone, Debug, Default)]
pub struct Param {
    pub name: String,
    pub kind: ParamType,
    pub description: String,
    pub choices: Vec<String>,
    /// What is bound if the caller gives nothing. None if it must.
    pub default: Option<Value>,
}

/// What every client takes as the name of a tool or an argument.
pub fn tool_name(setting: &Setting, name: String) -> Result<String> {
    let valid =
        (1..=48).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    valid
        .then_some(name)
        .ok_or_else(|| setting.error("expected a name of 1 to 48 letters, digits, `_` and `-`"))
}

fn unknown(setting: &Setting, keys: &[&str]) -> String {
    setting.error(&format!("unknown key; {}", advice(&setting.key, keys.iter().copied())))
}

impl SavedQuery {
    pub(super) fn read(table: &Setting) -> Result<Self> {
        let (name, place) = (tool_name(table, table.key.clone())?, table.place.clone());
        let mut query = Self {
            name,
            place,
            description: String::new(),
            sql: String::new(),
            connection: None,
            params: Vec::new(),
        };
        for setting in table.entries()? {
            match (setting.key.as_str(), &setting.value) {
                ("description", _) => query.description = setting.text()?,
                ("sql", _) => query.sql = setting.text()?,
                ("connection", _) => query.connection = Some(setting.text()?),
                ("params", setting::Value::List(items)) => {
                    for value in items.iter().cloned() {
                        query.params.push(Param::read(&Setting { value, ..setting.clone() })?);
                    }
                }
                ("params", _) => {
                    return Err(setting.error("expected a list, in the order of the placeholders"));
                }
                _ => return Err(unknown(&setting, KEYS)),
            }
        }
        if query.sql.is_empty() || query.description.is_empty() {
            return Err(table.error("a saved query needs `sql` and `description`"));
        }
        Ok(query)
    }
}

impl Param {
    /// A name alone is a string.
    fn read(table: &Setting) -> Result<Self> {
        let (mut param, mut default) = (Self::default(), None);
        for setting in if table.is_text() { vec![table.renamed("name")] } else { table.entries()? } {
            match setting.key.as_str() {
                "name" => param.name = setting.text()?,
                "description" => param.description = setting.text()?,
                "choices" => param.choices = setting.texts()?,
                "default" => default = Some(setting),
                "optional" => param.default = setting.flag()?.then_some(Value::Null),
                "type" => {
                    param.kind = setting.choice(&[
                        ("string text", ParamType::String),
                        ("integer int", ParamType::Integer),
                        ("number float", ParamType::Number),
                        ("boolean bool", ParamType::Boolean),
                    ])?
                }
                _ => return Err(unknown(&setting, PARAM_KEYS)),
            }
        }
        if !param.choices.is_empty() && param.kind != ParamType::String {
            return Err(table.error("only a string can have `choices`"));
        }
        if let Some(setting) = default {
            let text = setting.text()?;
            let value = match param.kind {
                ParamType::String => {
                    (param.choices.is_empty() || param.choices.contains(&text)).then(|| text.into())
                }
                ParamType::Integer => text.parse::<i64>().ok().map(Value::from),
                ParamType::Number => text.parse().ok().map(Value::Number),
                ParamType::Boolean => Some(setting.flag()?.into()),
            };
            param.default = Some(
                value.ok_or_else(|| setting.error("this does not fit the parameter's type or choices"))?,
            );
        }
        Ok(Self { name: tool_name(table, param.name.clone())?, ..param })
    }
}
