//! Tells a caller what a name that does not exist may have been meant to be. It knows only visible names.

use sqldock_plugin_api::{Capability, Detail, Table, TableQuery};
use sqldock_policy::{Access, Judged};

use super::catalog::{listed, nearest_tables, scope, spelled};
use crate::{
    call::Call,
    database::{Database, Link},
    failure::{Failure, Result},
    spelling::nearest,
};

/// Words of the engines' messages that may stand in a statement too.
const WORDING: &str =
    "no not such in for from on with as table column name relation where order group having exist";
const MAX_TABLES: usize = 20;

/// Adds the nearest names to a failure of `sql`. The engine's own hint stays.
pub fn on_unknown_name(call: &Call, database: &Database, sql: &str, failure: Failure) -> Failure {
    let Ok(judged) = database.policy.judge(sql, Access::Admin) else { return failure };
    let advice = database.read(call, |link| advise(link, database, &judged, &failure.message));
    advice.unwrap_or_default().into_iter().fold(failure, Failure::hint)
}

fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// The name of the statement's that a message is about.
fn culprit<'n>(message: &str, names: &'n [String]) -> Option<&'n String> {
    let quoted = message.split(['"', '\'', '`']).nth(1);
    let words = message
        .split([' ', ':', ';'])
        .filter(|word| !WORDING.split(' ').any(|known| known.eq_ignore_ascii_case(word)));
    let tail = message.split_once(": ").map(|(_, tail)| tail);
    (quoted.into_iter().chain(tail).chain(words))
        .find_map(|word| names.iter().find(|name| name.eq_ignore_ascii_case(last_part(word))))
}

fn advise(
    link: &mut Link<'_>,
    database: &Database,
    judged: &Judged<'_>,
    message: &str,
) -> Result<Vec<String>> {
    let (mut tables, mut missing) = (Vec::new(), Vec::new());
    for name in judged.table_names().iter().take(MAX_TABLES) {
        match link.guard().describe(&database.policy.readings(name, None), Detail::Columns) {
            Ok(found) => tables.push(found.table),
            Err(_) => missing.push(last_part(name).to_owned()),
        }
    }
    let mut query = TableQuery { schema: scope(database, None)?, ..TableQuery::default() };
    if let Some(table) = culprit(message, &missing) {
        return Ok(nearest_tables(database, table, &listed(link, &query)?).into_iter().collect());
    }
    let names = judged.names();
    let Some(column) = culprit(message, &names) else { return Ok(Vec::new()) };
    let places = |tables: &[Table], name: &str| -> Vec<String> {
        let columns = tables
            .iter()
            .flat_map(|table| table.columns.iter().map(move |column| (&table.name, &column.name)));
        let named = columns.filter(|(_, column)| column.eq_ignore_ascii_case(name));
        named
            .take(5)
            .map(|(table, column)| spelled(&database.policy.dialect, &[&table.schema, &table.name, column]))
            .collect()
    };
    let known = tables.iter().flat_map(|table| &table.columns).map(|column| column.name.as_str());
    let near: Vec<_> = nearest(column, known, 4).iter().flat_map(|name| places(&tables, name)).collect();
    let mut advice =
        Vec::from_iter((!near.is_empty()).then(|| format!("the nearest columns are {}", near.join(", "))));
    // A warehouse gives columns one table at a time.
    if places(&tables, column).is_empty() && !database.has(Capability::Estimates) {
        (query.column_like, query.detail) =
            (Some(column.to_lowercase().replace('\\', "\\\\")), Detail::Columns);
        let elsewhere = places(&listed(link, &query)?, column);
        advice.extend(
            (!elsewhere.is_empty()).then(|| format!("other tables have it: {}", elsewhere.join(", "))),
        );
    }
    if let ([], [table]) = (&advice[..], &tables[..]) {
        let columns: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
        advice.push(format!("{} has {}", table.name, columns.join(", ")));
    }
    Ok(advice)
}
