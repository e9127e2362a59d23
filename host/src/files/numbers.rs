//! Numbers as people and spreadsheets write them.

use super::cells::{Datum, Problem, Reading};

const NOT_A_NUMBER: Problem = Problem::Not("a number");
const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];
/// These only ever group thousands.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// The sign between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn sign(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }

    fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

/// Whether it is a number as a program writes one.
pub fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E'))
        && text.parse::<f64>().is_ok()
}

/// Takes off a sign, accountants' parentheses and a currency sign, and says whether it is negative.
fn bare(text: &str) -> (bool, &str) {
    let trim = |text| str::trim_matches(text, |c: char| c.is_whitespace() || CURRENCY_SIGNS.contains(&c));
    let text = trim(text);
    let negated = (text.strip_prefix(['-', '−']).or_else(|| text.strip_suffix('-')))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    (negated.is_some(), trim(negated.or_else(|| text.strip_prefix('+')).unwrap_or(text)))
}

/// The number in plain digits, if it is one under this decimal mark.
fn under(bare: &str, mark: Mark) -> Option<String> {
    let (whole, fraction) =
        bare.split_once(mark.sign()).map_or((bare, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.split(|c| c == mark.other().sign() || SPACERS.contains(&c)).collect();
    // Groups are of three digits or, as in India, of two before the last.
    let well_grouped = match &groups[..] {
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
        }
        _ => true,
    };
    let plain = groups.concat() + &fraction.map(|fraction| format!(".{fraction}")).unwrap_or_default();
    (well_grouped && !plain.starts_with(['-', '+']) && is_plain(&plain)).then_some(plain)
}

/// The decimal mark that a value shows its file to use, if it can be read in only one way.
pub fn evidence(text: &str) -> Option<Mark> {
    let (_, bare) = bare(text);
    match (under(bare, Mark::Point), under(bare, Mark::Comma)) {
        (Some(_), None) => Some(Mark::Point),
        (None, Some(_)) => Some(Mark::Comma),
        _ => None,
    }
}

pub fn read(text: &str, integer: bool, reading: Reading) -> Result<Datum<'_>, Problem> {
    // Nearly every value is a plain decimal, and one that has not three digits after its point is clear.
    if !integer
        && is_plain(text)
        && (reading.mark == Some(Mark::Point) || text.rfind('.').is_none_or(|point| text.len() - point != 4))
    {
        return Ok(Datum::Number(text.into()));
    }
    let (negative, bare) = bare(text);
    if reading.loose && bare.eq_ignore_ascii_case("nan") {
        return Err(Problem::Not("a number that this engine can store"));
    }
    if (!integer || reading.loose)
        && ["inf", "infinity", "nan"].iter().any(|word| word.eq_ignore_ascii_case(bare))
    {
        return Ok(Datum::Number(text.into()));
    }
    let plain = match (under(bare, Mark::Point), under(bare, Mark::Comma), reading.mark) {
        (Some(point), Some(comma), None) if point != comma => return Err(Problem::Mark),
        (_, Some(comma), Some(Mark::Comma)) => comma,
        (point, comma, _) => point.or(comma).ok_or(NOT_A_NUMBER)?,
    };
    let mut plain = if negative { format!("-{plain}") } else { plain };
    if integer {
        // An engine may round a fraction, and an exponent shows that a spreadsheet has dropped digits.
        match plain.split_once('.').unwrap_or((&plain, "")) {
            (whole, zeros) if !whole.contains(['e', 'E']) && zeros.bytes().all(|digit| digit == b'0') => {
                plain.truncate(whole.len())
            }
            _ if reading.loose && text == plain && !text.contains('E') => {}
            _ => return Err(Problem::Not("a whole number")),
        }
    }
    Ok(plain.parse().map_or(Datum::Number(plain.into()), Datum::Int))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        let number = |digits: &'static str| Ok(Datum::Number(digits.into()));
        let cases = [
            ("1.234,50 €", number("1234.50")),
            ("($1,234.50)", number("-1234.50")),
            ("−12,5", number("-12.5")),
            ("1'234.5", number("1234.5")),
            ("12,34,567.5", number("1234567.5")),
            ("0,125", number("0.125")),
            ("1 234", Ok(Datum::Int(1234))),
            ("1,234", Err(Problem::Mark)),
            ("1.234", Err(Problem::Mark)),
            ("1,23,4", Err(NOT_A_NUMBER)),
            ("12%", Err(NOT_A_NUMBER)),
            ("--1", Err(NOT_A_NUMBER)),
        ];
        for (text, expected) in cases {
            assert_eq!(read(text, false, Reading::default()), expected, "{text}");
        }
        assert_eq!(read("7.00", true, Reading::default()), Ok(Datum::Int(7)));
        assert_eq!(read("1.23457E+15", true, Reading::default()), Err(Problem::Not("a whole number")));
    }
}
