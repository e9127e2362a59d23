//! What the values in each column of some rows are like.

use std::{
    cmp::{Ordering, Reverse},
    collections::HashMap,
};

use sqldock_plugin_api::{Cell, Sink};

use crate::render::write_json_cell;

const MAX_VALUE_CHARS: usize = 60;
/// The sample ends after this many cells, or this much text.
const MAX_CELLS: usize = 500_000;
const MAX_BYTES: usize = 32 << 20;
/// A column with no more values than this has them all listed, as it is probably a set of choices.
const MAX_LISTED: usize = 12;
const MAX_COMMON: usize = 5;

#[derive(Default)]
pub struct Profile {
    pub rows: usize,
    pub columns: Vec<Values>,
    bytes: usize,
}

#[derive(Default)]
pub struct Values {
    pub name: String,
    pub nulls: usize,
    /// How often each occurs, by its JSON, in which a string's ends can be seen.
    counts: HashMap<Vec<u8>, usize>,
}

fn shortened(json: &str) -> String {
    json.char_indices()
        .nth(MAX_VALUE_CHARS)
        .map_or_else(|| json.to_owned(), |(at, _)| format!("{}…", &json[..at]))
}

impl Values {
    pub fn distinct(&self) -> usize {
        self.counts.len()
    }

    /// The lowest and the highest. Decimals come as strings, so the caller says whether these are numbers.
    pub fn range(&self, numeric: bool) -> [Option<String>; 2] {
        let values = || self.counts.keys().map(|json| String::from_utf8_lossy(json));
        let number = |json: &str| if numeric { json.trim_matches('"') } else { json }.parse::<f64>().ok();
        let order = |a: &str, b: &str| {
            let by_value = number(a).zip(number(b)).map_or(Ordering::Equal, |(a, b)| a.total_cmp(&b));
            by_value.then_with(|| a.trim_end_matches('"').cmp(b.trim_end_matches('"')))
        };
        [values().min_by(|a, b| order(a, b)), values().max_by(|a, b| order(a, b))]
            .map(|json| json.map(|json| shortened(&json)))
    }

    /// The values that recur most, each with its count.
    pub fn common(&self) -> Option<String> {
        let few = self.distinct() <= MAX_LISTED;
        let mut common: Vec<_> = self.counts.iter().filter(|(_, count)| few || **count > 1).collect();
        common.sort_unstable_by_key(|(json, count)| (Reverse(**count), *json));
        common.truncate(if few { MAX_LISTED } else { MAX_COMMON });
        let common: Vec<_> = common
            .iter()
            .map(|(json, count)| format!("{} ({count})", shortened(&String::from_utf8_lossy(json))))
            .collect();
        (!common.is_empty()).then(|| common.join(", "))
    }
}

impl Sink for Profile {
    fn columns(&mut self, names: &[&str]) {
        self.columns =
            names.iter().map(|name| Values { name: name.to_string(), ..Values::default() }).collect();
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        for (values, cell) in self.columns.iter_mut().zip(cells) {
            if *cell == Cell::Null {
                values.nulls += 1;
                continue;
            }
            if let Cell::Text(bytes) | Cell::Bytes(bytes) = cell {
                self.bytes += bytes.len();
            }
            let mut json = Vec::new();
            write_json_cell(&mut json, cell, usize::MAX);
            *values.counts.entry(json).or_default() += 1;
        }
        self.rows += 1;
        self.rows * cells.len() < MAX_CELLS && self.bytes < MAX_BYTES
    }
}
