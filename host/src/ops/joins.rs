//! The foreign keys that connect some tables, through others where need be.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sqldock_plugin_api::{Constraint, Detail, Name, Table};

use super::catalog::spelled;
use crate::database::Link;

/// How many other tables are looked at for a way between the wanted ones.
const MAX_LOOKUPS: usize = 40;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    from: Name,
    to: Name,
    columns: Vec<(String, String)>,
}

impl Key {
    fn new(from: &Name, to: &Name, key: &Constraint) -> Self {
        let columns = key.columns.iter().cloned().zip(key.referenced_columns.iter().cloned()).collect();
        Self { from: from.clone(), to: to.clone(), columns }
    }

    fn other_end(&self, table: &Name) -> Option<&Name> {
        [(&self.from, &self.to), (&self.to, &self.from)]
            .into_iter()
            .find(|(end, _)| *end == table)
            .map(|(_, other)| other)
    }
}

fn keys_of(table: &Table) -> impl Iterator<Item = Key> {
    let own =
        table.constraints.iter().filter_map(|key| Some(Key::new(&table.name, key.other.as_ref()?, key)));
    own.chain(
        table.referenced_by.iter().filter_map(|key| Some(Key::new(key.other.as_ref()?, &table.name, key))),
    )
}

/// The wanted tables, those on the shortest ways between them, and whether all are connected.
fn connect<'k>(wanted: &[&'k Name], keys: &'k BTreeSet<Key>) -> (BTreeSet<&'k Name>, bool) {
    let (mut joined, mut all) = (BTreeSet::from_iter(wanted.first().copied()), true);
    for start in wanted {
        let (mut came_from, mut queue) = (BTreeMap::from([(*start, None)]), VecDeque::from([*start]));
        while let Some(table) = queue.front().copied().filter(|table| !joined.contains(table)) {
            queue.pop_front();
            for next in keys.iter().filter_map(|key| key.other_end(table)) {
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    Some(table)
                });
            }
        }
        all &= !queue.is_empty();
        joined.extend(std::iter::successors(Some(queue.front().copied().unwrap_or(start)), |table| {
            came_from[table]
        }));
    }
    (joined, all)
}

/// Each join's condition, and whether they connect all. The guard has left out the keys that touch anything hidden.
pub fn between(link: &mut Link<'_>, tables: &[&Table]) -> (Vec<String>, bool) {
    let wanted: Vec<_> = tables.iter().map(|table| &table.name).collect();
    let mut keys: BTreeSet<_> = tables.iter().flat_map(|table| keys_of(table)).collect();
    let mut seen: BTreeSet<_> = wanted.iter().copied().cloned().collect();
    while seen.len() < wanted.len() + MAX_LOOKUPS && !connect(&wanted, &keys).1 {
        // A hub's many neighbours would use up the look-ups, so the table with the fewest goes first.
        let unseen_beside = |table: &Name| {
            Vec::from_iter(
                keys.iter().filter_map(|key| key.other_end(table)).filter(|name| !seen.contains(*name)),
            )
        };
        let fewest = seen.iter().map(unseen_beside).filter(|names| !names.is_empty()).min_by_key(Vec::len);
        let Some(name) = fewest.map(|names| names[0].clone()) else { break };
        if let Ok(found) = link.guard().describe(std::slice::from_ref(&name), Detail::Full) {
            keys.extend(keys_of(&found.table));
        }
        seen.insert(name);
    }
    let (joined, all) = connect(&wanted, &keys);
    let spell =
        |table: &Name, column: &str| spelled(&link.policy.dialect, &[&table.schema, &table.name, column]);
    let condition = |Key { from, to, columns }: &Key| {
        columns
            .iter()
            .map(|(own, other)| format!("{} = {}", spell(from, own), spell(to, other)))
            .collect::<Vec<_>>()
            .join(" AND ")
    };
    (
        keys.iter()
            .filter(|key| key.from != key.to && joined.contains(&key.from) && joined.contains(&key.to))
            .map(condition)
            .collect(),
        all,
    )
}
