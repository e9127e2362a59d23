//! Dates and times as people and spreadsheets write them. None is left for an engine to guess at.

use std::borrow::Cow;

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
};

use super::cells::{Problem, Reading};

const NOT_A_DATE: Problem = Problem::Not("a date");
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The order of a date that does not start with a four-digit year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Dmy,
    Mdy,
    Ymd,
}

fn starts_iso(text: &str) -> bool {
    matches!(
        text.as_bytes(),
        [
            b'0'..=b'9',
            b'0'..=b'9',
            b'0'..=b'9',
            b'0'..=b'9',
            b'-',
            b'0'..=b'1',
            b'0'..=b'9',
            b'-',
            b'0'..=b'3',
            b'0'..=b'9',
            ..
        ]
    )
}

/// Splits off the time, which starts at the digits before the first colon.
fn split_time(text: &str) -> (&str, &str) {
    let Some(colon) = text.find(':') else { return (text, "") };
    let (date, time) = text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    (date.trim_end_matches([' ', 'T', ',']), time)
}

fn position_in(names: &[&str], word: &str) -> Option<usize> {
    names.iter().position(|name| {
        word.len() >= 3 && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    })
}

/// A date's three parts as year, month and day, under an order.
fn arrange<'t>(date: &'t str, order: Order) -> Option<(&'t str, i8, i8)> {
    let parts = date
        .split(|c: char| !c.is_alphanumeric())
        .filter(|part| !part.is_empty() && position_in(&WEEKDAYS, part).is_none());
    let named = |part: &str| position_in(&MONTHS, part).map(|index| index as i8 + 1);
    let (year, month, day): (&'t str, _, _) = match (&parts.collect::<Vec<_>>()[..], order) {
        ([packed], _) if packed.len() == 8 && packed.is_ascii() => {
            (&packed[..4], &packed[4..6], &packed[6..])
        }
        ([year, month, day], _) if year.len() == 4 && year.parse::<u16>().is_ok() => (year, *month, *day),
        ([month, day, year], _) if named(month).is_some() => (year, *month, *day),
        ([year, month, day], Order::Ymd) => (year, *month, *day),
        ([day, month, year], _) if named(month).is_some() || order == Order::Dmy => (year, *month, *day),
        ([month, day, year], _) => (year, *month, *day),
        _ => return None,
    };
    let day = ["st", "nd", "rd", "th"]
        .iter()
        .find_map(|ending| day.strip_suffix(ending))
        .unwrap_or(day)
        .parse()
        .ok()?;
    let month = named(month).or_else(|| month.parse().ok())?;
    // A leap year, so that only the day and the month are judged here.
    Date::new(2000, month, day).ok().map(|_| (year, month, day))
}

/// The order that a value shows its column to use, if it can be read in only one way.
pub fn evidence(text: &str) -> Option<Order> {
    let (date, _) = split_time(text.trim());
    match (arrange(date, Order::Dmy), arrange(date, Order::Mdy)) {
        (Some(_), None) => Some(Order::Dmy),
        (None, Some(_)) => Some(Order::Mdy),
        _ => None,
    }
}

/// The value in ISO form. With `date_only`, it may have no time of day but midnight.
pub fn read(text: &str, date_only: bool, reading: Reading) -> Result<Cow<'_, str>, Problem> {
    let iso = in_iso_form(text, date_only, reading)?;
    // A column without zones would drop an offset, so every moment is given in UTC.
    let has_offset = iso.get(19..).is_some_and(|rest| rest.contains(['+', '-']) && !rest.ends_with("+00"));
    Ok(
        match (has_offset && !reading.loose)
            .then(|| iso.replace(" +", "+").replace(" -", "-").parse::<Timestamp>())
        {
            Some(Ok(moment)) => moment.strftime("%Y-%m-%d %H:%M:%S%.f+00:00").to_string().into(),
            _ => iso,
        },
    )
}

fn in_iso_form(text: &str, date_only: bool, reading: Reading) -> Result<Cow<'_, str>, Problem> {
    // The engine reads its own forms, with their eras and zones. One that checks nothing keeps them as they are.
    let own_form = starts_iso(text)
        && (text.len() == 10
            || (!date_only || reading.loose)
                && text.len() >= 19
                && (reading.loose || text.ends_with(|c: char| c.is_ascii_digit())));
    if (own_form && (!reading.loose || text.parse::<DateTime>().is_ok() || text.parse::<Timestamp>().is_ok()))
        || text.ends_with(" BC")
        || text.ends_with("infinity")
    {
        return Ok(text.into());
    }
    let (date, time) = split_time(text);
    let (year, month, day) = match (reading.order, arrange(date, Order::Dmy), arrange(date, Order::Mdy)) {
        (Some(order), ..) => {
            arrange(date, order).ok_or(Problem::Not("a date in the order that the others have"))?
        }
        (None, Some(one), Some(other)) if one != other => return Err(Problem::Order),
        (None, one, other) => one.or(other).ok_or(NOT_A_DATE)?,
    };
    let year = match (year.len(), year.parse::<i16>().map_err(|_| NOT_A_DATE)?, reading.years_from) {
        (4, year, _) => year,
        (2, digits, Some(first)) => first + (digits - first).rem_euclid(100),
        (2, _, None) => return Err(Problem::Century),
        _ => return Err(NOT_A_DATE),
    };
    let date = Date::new(year, month, day).map_err(|_| NOT_A_DATE)?;
    let time =
        if time.is_empty() { String::new() } else { clock(time).ok_or(Problem::Not("a date and time"))? };
    match date_only {
        _ if time.is_empty() => Ok(date.to_string().into()),
        false => Ok(format!("{date} {time}").into()),
        true if time.bytes().all(|byte| b"0:.+".contains(&byte)) => Ok(date.to_string().into()),
        true => Err(Problem::Not("a date alone; its time would be lost")),
    }
}

/// A time of day on the 24-hour clock, with its seconds and any offset.
fn clock(time: &str) -> Option<String> {
    let (digits, rest) =
        time.split_at(time.find(|c: char| !c.is_ascii_digit() && !":.".contains(c)).unwrap_or(time.len()));
    let mut parts = digits.split(':');
    let (hour, minute, second) =
        (parts.next()?.parse::<u8>().ok()?, parts.next()?.parse::<u8>().ok()?, parts.next().unwrap_or("00"));
    let (hour, offset) = match rest.trim().to_ascii_uppercase().replace('.', "").as_str() {
        "AM" if (1..=12).contains(&hour) => (hour % 12, ""),
        "PM" if (1..=12).contains(&hour) => (hour % 12 + 12, ""),
        "Z" | "UTC" | "GMT" => (hour, "+00:00"),
        offset if offset.is_empty() || offset.starts_with(['+', '-']) => (hour, rest.trim()),
        _ => return None,
    };
    (hour < 24 && minute < 60 && second.parse::<f64>().ok()? < 61.0)
        .then(|| format!("{hour:02}:{minute:02}:{second:0>2}{offset}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for text in [
            "2026-04-23",
            "2026/4/23",
            "23.04.2026",
            "4/23/2026",
            "23 Apr 2026",
            "Thursday, April 23rd, 2026",
            "20260423",
            "2026-04-23T00:00:00",
        ] {
            assert_eq!(read(text, true, Reading::default()), Ok("2026-04-23".into()), "{text}");
        }
        assert_eq!(read("4/23/2026 1:05 PM", false, Reading::default()), Ok("2026-04-23 13:05:00".into()));
        for text in ["2024-03-04T10:00:00+02:00", "2024-03-04 10:00:00 +0200", "2024-03-04 08:00:00 UTC"] {
            assert_eq!(
                read(text, false, Reading::default()),
                Ok("2024-03-04 08:00:00+00:00".into()),
                "{text}"
            );
        }
        let loose = Reading { loose: true, ..Reading::default() };
        assert_eq!(read("2024-03-04 01:15:00 p.m.", false, loose), Ok("2024-03-04 13:15:00".into()));
        assert!(read("2024-03-04 25:61:00 junk", false, loose).is_err());
        assert_eq!(read("03/04/2026", true, Reading::default()), Err(Problem::Order));
        assert_eq!(read("23-Apr-26", true, Reading::default()), Err(Problem::Century));
        let settled = Reading { order: Some(Order::Dmy), years_from: Some(1950), ..Reading::default() };
        assert_eq!(
            [read("03/04/26", true, settled), read("03/04/50", true, settled)],
            [Ok("2026-04-03".into()), Ok("1950-04-03".into())]
        );
        for text in ["2026-04-23 10:00", "31/02/2026", "46135", "soon", "éé:éé", "日本日本"] {
            assert!(matches!(read(text, true, Reading::default()), Err(Problem::Not(_))), "{text}");
        }
    }
}
