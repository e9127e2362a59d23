//! Turns results into reply text, within a call's budget.

mod bare_tsv;
mod json;
mod page;
mod tsv;

pub use json::{distinct_keys, fit, write_cell as write_json_cell};
pub use page::{Page, Shown, Style};
pub use tsv::{printable, write_cell as write_tsv_cell};

/// A count with its noun, such as `1 row` or `2 rows`.
pub fn counted(count: impl TryInto<u64> + std::fmt::Display + Copy, noun: &str) -> String {
    format!("{count} {noun}{}", if count.try_into().is_ok_and(|count| count == 1) { "" } else { "s" })
}

/// The first `max_chars` characters of a text, and how many more it has.
fn cut(text: &str, max_chars: usize) -> (&str, usize) {
    match (text.len() > max_chars).then(|| text.char_indices().nth(max_chars)).flatten() {
        Some((at, _)) => (&text[..at], text[at..].chars().count()),
        None => (text, 0),
    }
}

/// Bytes as `\x` and at most `max_chars` hex digits, and how many more digits they have.
fn hex_cut(bytes: &[u8], max_chars: usize) -> (String, usize) {
    let (shown, rest) = bytes.split_at(bytes.len().min(max_chars / 2));
    (format!("\\x{}", hex::encode(shown)), rest.len() * 2)
}
