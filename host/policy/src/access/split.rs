//! Finds where each statement of a text starts.

use crate::sql::Tokens;

const COMPOUND_ENDS: &[&str] = &["IF", "LOOP", "WHILE", "REPEAT", "FOR"];

/// The tokens of each statement.
pub fn statements(tokens: &Tokens<'_>) -> Vec<std::ops::Range<usize>> {
    let (mut found, mut start) = (Vec::new(), 0);
    while start < tokens.len() {
        let end = statement_end(tokens, start);
        found.push(start..end);
        start = (end..).find(|at| !tokens.is(*at, ";")).unwrap_or(end);
    }
    found
}

/// The semicolons in a routine's body do not end its definition. Only `admin` gets here with one,
/// and the engine has the last word on whether it is one statement.
fn statement_end(tokens: &Tokens<'_>, start: usize) -> usize {
    let kind = tokens.level(start).take(12).find(|at| {
        tokens.is_any(*at, &["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "RULE", "TABLE", "VIEW"])
    });
    if !tokens.is(start, "CREATE") || kind.is_none_or(|kind| tokens.is_any(kind, &["TABLE", "VIEW"])) {
        return (start..tokens.len()).find(|at| tokens.is(*at, ";")).unwrap_or(tokens.len());
    }
    let (mut at, mut depth) = (start, 0_usize);
    while at < tokens.len() && !(depth == 0 && tokens.is(at, ";")) {
        // Inside a block only BEGIN and CASE are counted. A body may also be a bare IF or loop.
        let opens_bare = depth == 0 && tokens.is_any(at, &["THEN", "LOOP", "REPEAT", "WHILE"]);
        if opens_bare
            && let Some(end) =
                (at..tokens.len()).rfind(|at| tokens.is(*at, "END") && tokens.is_any(at + 1, COMPOUND_ENDS))
        {
            at = end + 1;
        } else if tokens.is_any(at, &["BEGIN", "CASE"]) && !tokens.follows(at, &["END"]) {
            depth += 1;
        } else if tokens.is(at, "END") && !tokens.is_any(at + 1, COMPOUND_ENDS) {
            depth = depth.saturating_sub(1);
        }
        at = tokens.after(at);
    }
    at
}
