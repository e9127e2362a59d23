//! The operator's saved queries, as tools. Their values are always bound.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use sqldock_policy::Access;

use super::{Argument, Context, Kind, Needs, Tool, query, write};
use crate::{
    config::{Param, ParamType, SavedQuery},
    database::Database,
    failure::{Failure, Result},
    render::counted,
    service::Service,
    spelling::advice,
};

/// Tools last as long as the process. A reload that finds a query unchanged makes no second one.
static MADE: Mutex<BTreeMap<String, &'static Tool>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct Saved {
    pub tool: &'static Tool,
    query: SavedQuery,
    needs: Access,
}

impl Saved {
    /// A query that its connection would refuse is an error now, and not at its first call.
    pub fn new(query: SavedQuery, databases: &[Arc<Database>]) -> std::result::Result<Self, String> {
        let error = |what: String| format!("{}: {what}", query.place);
        if super::built_in(&query.name).is_some() || ["native", "saved"].contains(&query.name.as_str()) {
            return Err(error("sqldock has a tool of this name".into()));
        }
        let (name, names) = (
            query.connection.as_deref().unwrap_or_default(),
            databases.iter().map(|database| database.name.as_str()),
        );
        let database = databases
            .iter()
            .find(|database| database.name == name)
            .ok_or_else(|| error(format!("there is no connection `{name}`; {}", advice(name, names))))?;
        let needs = match database.pool() {
            Ok(_) => {
                let judged = database
                    .policy
                    .judge(&query.sql, Access::Admin)
                    .map_err(|refusal| error(refusal.message))?;
                if let Some(count) = judged.placeholders().filter(|count| *count != query.params.len()) {
                    return Err(error(format!(
                        "`sql` takes {}, and `params` lists {}",
                        counted(count, "value"),
                        query.params.len()
                    )));
                }
                judged.needs
            }
            // Without its driver it cannot be read, and a call says so.
            Err(_) => Access::ReadOnly,
        };
        let definition = format!("{:?}", (&query.name, &query.description, &query.params, needs));
        let tool = *MADE.lock().entry(definition).or_insert_with(|| Box::leak(Box::new(tool(&query, needs))));
        Ok(Self { tool, query, needs })
    }

    pub(super) fn is_usable(&self, service: &Service) -> bool {
        service
            .database(self.query.connection.as_deref())
            .is_ok_and(|database| database.policy.access >= self.needs)
    }
}

fn lasting(text: &str) -> &'static str {
    text.to_owned().leak()
}

fn argument(param: &Param) -> Argument {
    let kind = match param.kind {
        ParamType::String if param.choices.is_empty() => Kind::Value,
        ParamType::String => {
            Kind::Choice(param.choices.iter().map(|choice| lasting(choice)).collect::<Vec<_>>().leak())
        }
        ParamType::Integer => Kind::Integer,
        ParamType::Number => Kind::Number,
        ParamType::Boolean => Kind::Flag,
    };
    let default =
        param.default.as_ref().filter(|value| !value.is_null()).map(|value| format!(" (default {value})"));
    let help = lasting(format!("{}{}", param.description, default.unwrap_or_default()).trim());
    let declare = if param.default.is_some() { Argument::optional } else { Argument::required };
    declare(lasting(&param.name), kind).help(help)
}

fn first_named<'q>(query: &'q SavedQuery, param: &'q Param) -> &'q Param {
    query.params.iter().find(|first| first.name == param.name).unwrap_or(param)
}

fn tool(query: &SavedQuery, needs: Access) -> Tool {
    let distinct = query.params.iter().filter(|param| std::ptr::eq(first_named(query, param), *param));
    Tool {
        name: lasting(&query.name),
        description: lasting(&query.description),
        needs: if needs == Access::ReadOnly { Needs::Nothing } else { Needs::Writing },
        arguments: distinct.map(argument).collect::<Vec<_>>().leak(),
        handler: run,
    }
}

fn run(context: &Context<'_>) -> Result<String> {
    let saved = context.service.saved.iter().find(|saved| saved.tool.name == context.gate.tool);
    let Saved { query, needs, .. } = saved.ok_or_else(|| Failure::host("the saved query is gone"))?;
    let database = context.service.database(query.connection.as_deref())?;
    let mut record = context.call.record();
    (record.connection, record.sql) = (Some(database.name.clone()), Some(query.sql.clone()));
    drop(record);
    let value = |param| {
        let Param { name, default, .. } = first_named(query, param);
        context.arguments.get(name).or(default.as_ref()).cloned().unwrap_or(Value::Null)
    };
    let (params, style) =
        (query.params.iter().map(value).collect::<Vec<_>>(), context.style(Some(database), usize::MAX));
    match needs {
        Access::ReadOnly => query::read(context, database, &query.sql, &params, style, None),
        _ => write::apply(context, database, &query.sql, &params, style, false),
    }
}
