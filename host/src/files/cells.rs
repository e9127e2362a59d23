//! What a CSV cell's text stands for. Export and import both go by this, so one undoes the other.
//!
//! `\N` is NULL and `\x` with hex digits is bytes. Text that could be taken for those, or that a spreadsheet
//! would run as a formula, has an apostrophe put before it.

use std::borrow::Cow;

use sqldock_plugin_api::Family;

use super::{
    dates::{self, Order},
    numbers::{self, Mark},
};

pub const NULL: &str = "\\N";

#[derive(Debug, PartialEq)]
pub enum Datum<'t> {
    Null,
    Bool(bool),
    Int(i64),
    Number(Cow<'t, str>),
    Text(Cow<'t, str>),
    Bytes(Vec<u8>),
}

/// Why a cell cannot be read.
#[derive(Debug, PartialEq)]
pub enum Problem {
    /// It is not what this says that it should be.
    Not(&'static str),
    /// Its point or comma may be the decimal mark, or may group thousands.
    Mark,
    /// Its day and month may be either way round.
    Order,
    Century,
}

/// What is known of how a file writes its values.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub mark: Option<Mark>,
    pub order: Option<Order>,
    /// The first of the hundred years that two digits can stand for.
    pub years_from: Option<i16>,
    /// Whether the engine keeps a value of any type in any column.
    pub loose: bool,
}

fn hex_of(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}

/// Whether text must be escaped wherever it stands.
pub fn needs_escape(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    match bare.trim_start_matches([' ', '\u{a0}']).as_bytes() {
        [] => bare.len() < text.len(),
        [b'=' | b'@' | b'\t' | b'\r' | b'\n', ..] => true,
        // A signed number is no formula.
        [b'+' | b'-', ..] => !numbers::is_plain(bare),
        [b'\\', ..] => bare == NULL || hex_of(bare).is_some(),
        _ => false,
    }
}

/// The value of a cell in a column of this family.
pub fn read(text: &str, family: Family, reading: Reading) -> Result<Datum<'_>, Problem> {
    if let Some(rest) = text.strip_prefix('\'')
        && (rest.bytes().all(|byte| byte == b' ')
            || needs_escape(rest)
            || (reading.loose && family != Family::Text))
    {
        return Ok(Datum::Text(rest.into()));
    }
    if text.starts_with('\\') {
        if text == NULL {
            return Ok(Datum::Null);
        }
        if let Some(bytes) = hex_of(text)
            .filter(|_| reading.loose || matches!(family, Family::Bytes | Family::Bits | Family::Other))
        {
            return Ok(Datum::Bytes(bytes));
        }
    }
    if family == Family::Text {
        return Ok(Datum::Text(text.into()));
    }
    let trimmed = text.trim();
    let typed = !matches!(family, Family::Other | Family::Bytes);
    if trimmed.is_empty() || (typed && trimmed.eq_ignore_ascii_case("null")) {
        return Ok(Datum::Null);
    }
    // The sign of a zero is part of a float.
    let whole = trimmed.parse::<i64>().ok().filter(|_| trimmed != "-0");
    match family {
        Family::Integer | Family::Fraction if let Some(whole) = whole => Ok(Datum::Int(whole)),
        Family::Integer | Family::Fraction => numbers::read(trimmed, family == Family::Integer, reading),
        Family::Bits => {
            let bits = match read(trimmed, Family::Boolean, reading) {
                Ok(Datum::Bool(bit)) => bit.into(),
                _ => trimmed.parse::<u64>().map_err(|_| Problem::Not("a whole number"))?,
            };
            Ok(Datum::Bytes(bits.to_be_bytes()[(bits.leading_zeros() as usize / 8).min(7)..].into()))
        }
        Family::Boolean => match trimmed.to_lowercase().as_str() {
            "true" | "t" | "yes" | "y" => Ok(Datum::Bool(true)),
            "false" | "f" | "no" | "n" => Ok(Datum::Bool(false)),
            _ => whole.map(Datum::Int).ok_or(Problem::Not("true or false")),
        },
        Family::Date | Family::Timestamp => match dates::read(trimmed, family == Family::Date, reading) {
            // Such engines also keep times as counts of seconds or days.
            Err(Problem::Not(_)) if reading.loose && numbers::is_plain(trimmed) && trimmed.len() > 8 => {
                Ok(whole.map_or(Datum::Number(trimmed.into()), Datum::Int))
            }
            date => date.map(Datum::Text),
        },
        // With no type to go by, only the very text that an export writes for a number is one.
        _ if reading.loose
            && let Some(whole) = whole.filter(|whole| whole.to_string() == text) =>
        {
            Ok(Datum::Int(whole))
        }
        _ if reading.loose
            && text
                .parse::<f64>()
                .is_ok_and(|number| zmij::Buffer::new().format(number) == text && number.is_finite()) =>
        {
            Ok(Datum::Number(text.into()))
        }
        _ => Ok(Datum::Text(text.into())),
    }
}
