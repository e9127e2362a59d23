//! A tool's arguments: declared once, for both its schema and the check of a call.

use serde_json::{Map, Value, json};

use crate::{
    failure::{Failure, Result},
    spelling::advice,
};

/// The most that any of the engines can bind.
const MAX_PARAMS: usize = 65_535;
/// More rows than this belong in a file.
const MAX_SETS: usize = 100_000;
/// Names and patterns longer than this are mistakes.
const MAX_NAME_BYTES: usize = 4_096;

#[derive(Clone, Copy)]
pub enum Kind {
    Sql,
    Text,
    Flag,
    /// A whole number, from this one up.
    Count(u64),
    Integer,
    Number,
    /// Text to bind, which may be long or empty.
    Value,
    Texts,
    /// Values to bind.
    Values,
    /// An array of those.
    ValueSets,
    Choice(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub struct Argument {
    pub name: &'static str,
    kind: Kind,
    required: bool,
    help: &'static str,
}

impl Argument {
    pub const fn optional(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, required: false, help: "" }
    }

    pub const fn required(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, required: true, help: "" }
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    /// Brings a value to its kind. Models often send numbers, flags and lists as text.
    fn coerce(&self, value: Value) -> Result<Value> {
        let value = match (self.kind, value) {
            (
                Kind::Flag | Kind::Count(_) | Kind::Integer | Kind::Number | Kind::Values | Kind::ValueSets,
                Value::String(text),
            ) => serde_json::from_str(&text).unwrap_or(text.into()),
            (Kind::Texts, Value::String(text)) => {
                serde_json::from_str::<Vec<String>>(&text).unwrap_or(vec![text]).into()
            }
            (_, value) => value,
        };
        let is_name = |value: &Value| {
            value.as_str().is_some_and(|text| text.len() <= MAX_NAME_BYTES && !text.contains('\0'))
        };
        let (fits, expected) = match self.kind {
            Kind::Sql | Kind::Value => (value.is_string(), "a string".into()),
            Kind::Integer => (value.is_i64() || value.is_u64(), "a whole number".into()),
            Kind::Number => (value.is_number(), "a number".into()),
            Kind::Text => (is_name(&value), format!("a string of at most {MAX_NAME_BYTES} bytes")),
            Kind::Choice(choices) => {
                (choices.iter().any(|choice| value == *choice), format!("one of {choices:?}"))
            }
            Kind::ValueSets => (
                value
                    .as_array()
                    .is_some_and(|sets| sets.len() <= MAX_SETS && sets.iter().all(Value::is_array)),
                format!("an array of at most {MAX_SETS} arrays"),
            ),
            Kind::Flag => (value.is_boolean(), "true or false".into()),
            Kind::Count(least) => {
                (whole(&value).is_some_and(|count| count >= least), format!("a whole number from {least} up"))
            }
            Kind::Texts => (
                value.as_array().is_some_and(|items| items.iter().all(is_name)),
                "an array of strings".into(),
            ),
            Kind::Values => (
                value.is_object() || value.as_array().is_some_and(|items| items.len() <= MAX_PARAMS),
                format!("an array of at most {MAX_PARAMS} values"),
            ),
        };
        if fits { Ok(value) } else { Err(Failure::arguments(format!("`{}` must be {expected}", self.name))) }
    }
}

fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u64)
}

/// One flat object with one type for each property, which is what every client accepts. That leaves no way
/// to say "any scalar", so bound values are declared as strings and the others are accepted too.
pub fn schema<'a>(arguments: impl Iterator<Item = &'a Argument>) -> Map<String, Value> {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for argument in arguments {
        let mut property = match argument.kind {
            Kind::Number => json!({"type": "number"}),
            Kind::Sql | Kind::Text | Kind::Value => json!({"type": "string"}),
            Kind::Choice(choices) => json!({"type": "string", "enum": choices}),
            Kind::ValueSets => {
                json!({"type": "array", "items": {"type": "array", "items": {"type": "string"}}})
            }
            Kind::Flag => json!({"type": "boolean"}),
            Kind::Count(_) | Kind::Integer => json!({"type": "integer"}),
            Kind::Texts | Kind::Values => json!({"type": "array", "items": {"type": "string"}}),
        };
        if !argument.help.is_empty() {
            property["description"] = argument.help.into();
        }
        properties.insert(argument.name.into(), property);
        required.extend(argument.required.then_some(argument.name));
    }
    let fields = [
        ("type", Some("object".into())),
        ("properties", Some(properties.into())),
        ("required", (!required.is_empty()).then(|| required.into())),
    ];
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// A call's arguments, each of its declared kind.
pub struct Arguments(Vec<(&'static str, Value)>);

impl Arguments {
    /// Null counts as absent, and so does an empty optional string.
    pub fn check(declared: &[Argument], given: Map<String, Value>) -> Result<Self> {
        let mut checked = Vec::new();
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            // Models put a list under the singular name.
            let plural = declared
                .iter()
                .find(|argument| value.is_array() && argument.name.strip_suffix('s') == Some(&name));
            let argument =
                plural.or(declared.iter().find(|argument| argument.name == name)).ok_or_else(|| {
                    Failure::arguments(format!("there is no argument `{name}`"))
                        .hint(advice(&name, declared.iter().map(|argument| argument.name)))
                })?;
            if argument.required || value != "" || matches!(argument.kind, Kind::Value) {
                checked.push((argument.name, argument.coerce(value)?));
            }
        }
        match declared
            .iter()
            .find(|argument| argument.required && !checked.iter().any(|(name, _)| *name == argument.name))
        {
            Some(missing) => Err(Failure::arguments(format!("`{}` is required", missing.name))),
            None => Ok(Self(checked)),
        }
    }

    pub fn into_json(self) -> Value {
        self.0.into_iter().collect()
    }

    /// All but one of them, as JSON in a fixed order.
    pub fn without(&self, left_out: &str) -> Value {
        let sorted: std::collections::BTreeMap<_, _> =
            self.0.iter().filter(|(name, _)| *name != left_out).cloned().collect();
        sorted.into_iter().collect()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// A required string.
    pub fn needed(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    pub fn count(&self, name: &str) -> Option<usize> {
        whole(self.get(name)?).map(|count| usize::try_from(count).unwrap_or(usize::MAX))
    }

    pub fn items(&self, name: &str) -> &[Value] {
        self.get(name).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}
