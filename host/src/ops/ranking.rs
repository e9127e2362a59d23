//! Ranks tables and columns by the words of a search, whatever their case style or plural.

use sqldock_plugin_api::{Column, Table};
use std::collections::HashMap;

// What a word is worth in each place, where a column's name is worth 1.
const TABLE_NAME: f32 = 2.0;
const COMMENT: f32 = 0.5;
const INSIDE_A_WORD: f32 = 0.7;
/// Words after these are ignored, which bounds the work of a very long search.
const MAX_TERMS: usize = 64;
const ENDINGS: [(&str, &str); 6] =
    [("", "s"), ("y", "ies"), ("s", "ses"), ("x", "xes"), ("h", "hes"), ("sis", "ses")];
const STOP_WORDS: &str = "a all an and any are as at be been by can did do does each for from had has have \
    how i in is it its many me much no not of on or per than that the their them there these they this those \
    to was were what when where which who whose with";

/// A table that holds a word of the search.
pub struct Hit {
    /// Its index in the tables that were ranked.
    pub table: usize,
    /// Higher is better. Comparable only within one search.
    pub score: f32,
    /// Whether its own name and comment hold every word.
    pub is_whole: bool,
    /// The columns that hold a word of the search: index, score, and whether it holds every word.
    pub columns: Vec<(usize, f32, bool)>,
}

/// The tables that match `search`, best first, with ties in input order.
pub fn rank(search: &str, tables: &[Table]) -> Vec<Hit> {
    let mut matcher = Matcher::new(search);
    let mut tables_with_term = [0.0_f32; MAX_TERMS];
    let mut found = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let mut matches = matcher.matches(&table.name.name, TABLE_NAME, table.comment.as_deref());
        let (mut columns, is_whole) = (Vec::new(), matches.len() == matcher.terms.len());
        for (column, Column { name, comment, .. }) in table.columns.iter().enumerate() {
            let in_column = matcher.matches(name, 1.0, comment.as_deref());
            in_column.iter().for_each(|&(term, worth)| keep_best(&mut matches, term, worth));
            columns.extend((!in_column.is_empty()).then_some((column, in_column)));
        }
        matches.iter().for_each(|&(term, _)| tables_with_term[term] += 1.0);
        found.extend((!matches.is_empty()).then_some((index, is_whole, matches, columns)));
    }
    let rarity = tables_with_term.map(|count| (tables.len() as f32 / count.max(1.0)).ln_1p());
    let score = |matches: &Matches| matches.iter().map(|&(term, worth)| worth * rarity[term]).sum::<f32>();
    let mut hits = Vec::with_capacity(found.len());
    for (table, is_whole, matches, columns) in found {
        let columns = columns
            .into_iter()
            .map(|(at, matches)| (at, score(&matches), matches.len() == matcher.terms.len()));
        hits.push(Hit { table, score: score(&matches), is_whole, columns: columns.collect() });
    }
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits
}

/// Terms and their worth, in order of term so that equal matches sum to exactly equal scores.
type Matches = Vec<(usize, f32)>;

/// Only a term's best place counts, or wide tables would win every search.
fn keep_best(matches: &mut Matches, term: usize, worth: f32) {
    match matches.binary_search_by_key(&term, |known| known.0) {
        Ok(at) => matches[at].1 = matches[at].1.max(worth),
        Err(at) => matches.insert(at, (term, worth)),
    }
}

struct Matcher<'a> {
    /// The forms of each word of the search.
    terms: Vec<Vec<String>>,
    /// The forms of the whole search, run together.
    phrase: Vec<String>,
    /// Even a huge catalog has few distinct words, so each is matched only once.
    seen: HashMap<&'a str, Matches>,
}

impl<'a> Matcher<'a> {
    fn new(search: &str) -> Self {
        let is_stop_word = |word: &str| STOP_WORDS.split(' ').any(|stop| stop.eq_ignore_ascii_case(word));
        let only_stop_words = words(search).all(is_stop_word);
        let mut terms: Vec<Vec<String>> = Vec::new();
        for forms in words(search).filter(|word| only_stop_words || !is_stop_word(word)).map(forms) {
            if terms.len() < MAX_TERMS && !terms.iter().any(|term| term.contains(&forms[0])) {
                terms.push(forms);
            }
        }
        Self { terms, phrase: forms(search), seen: HashMap::new() }
    }

    fn matches(&mut self, name: &'a str, weight: f32, comment: Option<&'a str>) -> Matches {
        // A name that is the whole search comes first, and its plural or singular next.
        if let Some(form) = self.phrase.iter().position(|form| letters(name).eq(form.chars())) {
            let bonus = if form == 0 { 1.5 } else { 1.4 };
            return (0..self.terms.len()).map(|term| (term, weight * bonus)).collect();
        }
        let mut matches = self.in_text(name, weight);
        for (term, worth) in self.in_text(comment.unwrap_or_default(), COMMENT) {
            keep_best(&mut matches, term, worth);
        }
        matches
    }

    fn in_text(&mut self, text: &'a str, weight: f32) -> Matches {
        let (mut matches, mut matched_words, mut all_words) = (Matches::new(), 0.0, 0.0);
        for word in words(text) {
            let in_word = self.seen.entry(word).or_insert_with(|| terms_in(word, &self.terms));
            in_word.iter().for_each(|&(term, worth)| keep_best(&mut matches, term, worth));
            matched_words += f32::from(!in_word.is_empty());
            all_words += 1.0;
        }
        // Words that were not asked for count against it: `user_id` beats `user_group_id`.
        matches.iter_mut().for_each(|(_, worth)| *worth *= weight * (0.7 + 0.3 * matched_words / all_words));
        matches
    }
}

fn terms_in(word: &str, terms: &[Vec<String>]) -> Matches {
    let word: String = letters(word).collect();
    // Shorter forms turn up inside words by chance. Counting bytes lets two Chinese characters in.
    let holds = |form: &String| *form == word || form.len() >= 4 && word.contains(form);
    let held = terms.iter().enumerate().filter(|(_, forms)| forms.iter().any(holds));
    held.map(|(term, forms)| (term, if forms.contains(&word) { 1.0 } else { INSIDE_A_WORD })).collect()
}

/// The word in lower case, then its possible singulars and plurals. A wrong guess matches nothing.
fn forms(word: &str) -> Vec<String> {
    let word: String = letters(word).collect();
    let swaps = ENDINGS.iter().flat_map(|&(one, many)| [(one, many), (many, one)]);
    let others = swaps.filter_map(|(from, to)| Some(format!("{}{to}", word.strip_suffix(from)?)));
    std::iter::once(word.clone()).chain(others.filter(|form| form.len().min(word.len()) > 1)).collect()
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The words of a name, in lower case.
pub fn words_of(name: &str) -> Vec<String> {
    words(name).map(str::to_lowercase).collect()
}

/// Splits at punctuation, around digits, and before a capital that follows a small letter.
fn words(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
        let mut last = rest.chars().next()?;
        let end = rest.find(|c: char| {
            let before = std::mem::replace(&mut last, c);
            let hump = c.is_uppercase() && before.is_lowercase();
            hump || !c.is_alphanumeric() || c.is_numeric() != before.is_numeric()
        });
        let word;
        (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str, columns: &[&str]) -> Table {
        let mut table = Table::default();
        table.name.name = name.into();
        table.columns =
            columns.iter().map(|&name| Column { name: name.into(), ..Column::default() }).collect();
        table
    }

    fn ranked<'a>(search: &str, names: &[&'a str]) -> Vec<&'a str> {
        let tables: Vec<_> = names.iter().map(|name| table(name, &["id"])).collect();
        rank(search, &tables).iter().map(|hit| names[hit.table]).collect()
    }

    #[test]
    fn the_exact_name_comes_first_in_any_case_style() {
        let names = ["sbcustomer", "customer_notes", "customers", "orders", "Customer"];
        assert_eq!(ranked("customer", &names), ["Customer", "customers", "customer_notes", "sbcustomer"]);
        let names = ["orders", "order_items_old", "orderitem", "ORDER_ITEMS"];
        assert_eq!(ranked("OrderItems", &names), ["ORDER_ITEMS", "orderitem", "order_items_old", "orders"]);
        assert_eq!(ranked("categories", &["tag", "film_category"]), ["film_category"]);
        assert_eq!(ranked("заказы", &["Клиенты", "НовыеЗаказы"]), ["НовыеЗаказы"]);
        assert_eq!(ranked("客户", &["订单", "客户地址"]), ["客户地址"]);
    }

    #[test]
    fn columns_rank_by_name_and_then_by_comment() {
        let mut orders = table("orders", &["buyer", "total", "user_group_id", "userId"]);
        orders.columns[0].comment = Some("The id of the user who paid".into());
        let hits = rank("user id", &[table("logins", &["id", "user_name"]), orders]);
        assert_eq!(hits[0].table, 1);
        let [by_comment, longer, exact] = [0, 1, 2].map(|at| hits[0].columns[at]);
        assert!(exact.1 > longer.1 && longer.1 > by_comment.1);
    }

    #[test]
    fn a_search_that_matches_nothing_gives_nothing() {
        for search in ["", "?!", "zebra", "the name of a zebra"] {
            assert!(ranked(search, &["class_of_service", "_"]).is_empty(), "{search}");
        }
    }
}
