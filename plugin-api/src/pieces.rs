//! A coarse reading of SQL, for a driver whose engine keeps parts of its catalog only as `CREATE` text.

/// The top-level pieces of some SQL: words, quoted texts, single signs, and whole parenthesised groups.
/// White space and comments are passed over. Each piece is a slice of the text.
#[derive(Clone, Debug)]
pub struct Pieces<'s> {
    rest: &'s str,
    backslash_escapes: bool,
}

impl<'s> Pieces<'s> {
    /// With `backslash_escapes`, a backslash escapes in strings.
    pub fn new(sql: &'s str, backslash_escapes: bool) -> Self {
        Self { rest: sql, backslash_escapes }
    }

    /// The end of the token at `at`, and whether it is white space or a comment.
    fn token(&self, at: usize) -> (usize, bool) {
        let (text, bytes) = (self.rest, self.rest.as_bytes());
        let past = |from: usize, end: &str| {
            text[from..].find(end).map_or(text.len(), |found| from + found + end.len())
        };
        match bytes[at..] {
            [b'-', b'-', ..] => (past(at + 2, "\n"), true),
            [b'/', b'*', ..] => (past(at + 2, "*/"), true),
            [b'[', ..] => (past(at + 1, "]"), false),
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                let mut end = at + 1;
                loop {
                    end += match bytes.get(end..).unwrap_or_default() {
                        [] => return (text.len(), false),
                        [b'\\', ..] if self.backslash_escapes && quote == b'\'' => 2,
                        [first, second, ..] if [*first, *second] == [quote; 2] => 2,
                        [first, ..] if *first == quote => return (end + 1, false),
                        _ => 1,
                    };
                }
            }
            _ => {
                let word = bytes[at..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..));
                (at + word.count().max(1), bytes[at].is_ascii_whitespace())
            }
        }
    }
}

impl<'s> Iterator for Pieces<'s> {
    type Item = &'s str;

    fn next(&mut self) -> Option<&'s str> {
        let (mut start, mut at, mut depth) = (0, 0, 0_usize);
        while let Some(&byte) = self.rest.as_bytes().get(at) {
            let (end, blank) = self.token(at);
            depth = (depth + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
            at = end;
            if depth == 0 && blank {
                start = end;
            } else if depth == 0 {
                let piece = &self.rest[start..end];
                self.rest = &self.rest[end..];
                return Some(piece);
            }
        }
        None
    }
}
