//! Splits text into tokens by a dialect's lexicon.
//!
//! A guard that sees a string or a comment end in another place than the engine does can be told
//! anything. sqlparser's tokenizer differs from the engines in several such places, so the parser is
//! given these tokens instead. What engines or versions disagree on is refused.

use sqldock_plugin_api::Lexicon;

use super::tokens::{Kind, Token};
use crate::{Refusal, Rule};

/// The tokens, and whether there was an optimizer hint among the comments.
pub fn lex<'s>(sql: &'s str, lexicon: &Lexicon) -> Result<(Vec<Token<'s>>, bool), Refusal> {
    let mut lexer =
        Lexer { sql, bytes: sql.as_bytes(), lexicon, tokens: Vec::with_capacity(16), hinted: false };
    if let Some(at) = sql.find('\0') {
        return Err(lexer.unreadable(at, "a NUL character"));
    }
    let mut at = sql.len() - sql.trim_start_matches('\u{feff}').len();
    while at < sql.len() {
        at = match lexer.blank(at)? {
            Some(end) => end,
            None => {
                let (kind, end) = lexer.token(at)?;
                lexer.tokens.push(Token::new(kind, &sql[at..end], at));
                end
            }
        };
    }
    Ok((lexer.tokens, lexer.hinted))
}

struct Lexer<'s, 'l> {
    sql: &'s str,
    bytes: &'s [u8],
    lexicon: &'l Lexicon,
    tokens: Vec<Token<'s>>,
    hinted: bool,
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || byte >= 0x80
}

fn in_word(byte: u8) -> bool {
    starts_word(byte) || byte.is_ascii_digit() || byte == b'$'
}

/// Where a byte offset is, for a person.
pub fn place(sql: &str, at: usize) -> String {
    let before = &sql[..sql.floor_char_boundary(at)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    format!("line {}, column {}", before.matches('\n').count() + 1, line.chars().count() + 1)
}

impl Lexer<'_, '_> {
    /// The byte at `at`, or 0 past the end.
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    fn skip(&self, from: usize, test: impl Fn(u8) -> bool) -> usize {
        from + self.bytes[from..].iter().take_while(|byte| test(**byte)).count()
    }

    fn unreadable(&self, at: usize, what: &str) -> Refusal {
        Rule::Syntax.refuse(
            format!("{what} at {}", place(self.sql, at)),
            "mend the statement there; send odd text in `params`",
        )
    }

    fn starts_line_comment(&self, at: usize) -> bool {
        match &self.bytes[at..] {
            [b'-', b'-', ..] => {
                !self.lexicon.spaced_dash_comments || matches!(self.byte(at + 2), 0..=b' ' | 0x7f)
            }
            [b'#', ..] => self.lexicon.hash_comments,
            _ => false,
        }
    }

    /// The end of the white space or comment at `at`, if there is one.
    fn blank(&mut self, at: usize) -> Result<Option<usize>, Refusal> {
        Ok(match &self.bytes[at..] {
            [b' ' | b'\t'..=b'\r', ..] => Some(at + 1),
            [b'/', b'*', ..] => Some(self.block_comment(at)?),
            _ if self.starts_line_comment(at) => Some(self.line_end(at)),
            _ => None,
        })
    }

    fn line_end(&self, at: usize) -> usize {
        self.skip(at, |byte| byte != b'\n' && (byte != b'\r' || !self.lexicon.return_ends_comment))
    }

    fn block_comment(&mut self, start: usize) -> Result<usize, Refusal> {
        let (mut at, mut depth) = (start + 2, 1);
        while depth > 0 {
            (at, depth) = match &self.bytes[at..] {
                [] => return Err(self.unreadable(start, "a comment that is never closed")),
                [b'*', b'/', ..] => (at + 2, depth - 1),
                [b'/', b'*', ..] if self.lexicon.nested_comments => (at + 2, depth + 1),
                _ => (at + 1, depth),
            };
        }
        if self.lexicon.executable_comments {
            self.check_executable(&self.sql[start + 2..at - 2])?;
        }
        Ok(at)
    }

    fn check_executable(&mut self, comment: &str) -> Result<(), Refusal> {
        if comment.starts_with('!') || comment.starts_with("M!") {
            let message = "a `/*! */` comment runs or not by the server's version, so it cannot be judged";
            return Err(Rule::Syntax.refuse(message, "write its content as plain SQL, or leave it out"));
        }
        if comment.starts_with('+') {
            self.hinted = true;
            let upper = comment.to_ascii_uppercase();
            if let Some(hint) = ["SET_VAR", "RESOURCE_GROUP"].iter().find(|hint| upper.contains(*hint)) {
                return Err(Rule::SessionState
                    .refuse(format!("the hint {hint} changes a setting"), "leave the hint out"));
            }
            // The server's hint parser reads quotes, so an open one could move the comment's end.
            if comment.contains(['\'', '"']) || comment.matches('`').count() % 2 == 1 {
                return Err(Rule::Syntax.refuse("an optimizer hint holds a quote", "leave the hint out"));
            }
        }
        Ok(())
    }

    fn token(&self, at: usize) -> Result<(Kind, usize), Refusal> {
        let lexicon = self.lexicon;
        let (byte, next) = (self.byte(at), self.byte(at + 1));
        let touches = |kinds: &[Kind]| {
            self.tokens.last().is_some_and(|last| last.end() == at && kinds.contains(&last.kind))
        };
        Ok(match byte {
            b'\'' => (Kind::String, self.string(at, lexicon.backslash_escapes)?),
            b'"' if lexicon.double_quoted_strings => {
                (Kind::String, self.string(at, lexicon.backslash_escapes)?)
            }
            b'"' => (Kind::Quoted, self.quoted(at, false)?),
            b'`' if lexicon.backtick_names => (Kind::Quoted, self.backticked(at)?),
            b'[' if lexicon.bracket_names => (Kind::Quoted, self.until(at, at + 1, "]")?),
            b'$' if lexicon.dollar_placeholders && next.is_ascii_digit() => {
                (Kind::Param, self.digits(at + 1))
            }
            b'$' if lexicon.dollar_strings => (Kind::String, self.dollar_string(at)?),
            b'?' if !lexicon.dollar_placeholders => {
                (Kind::Param, self.skip(at + 1, |byte| byte.is_ascii_digit()))
            }
            _ if lexicon.variable_sigils.as_bytes().contains(&byte) => (Kind::Variable, self.variable(at)?),
            b'0'..=b'9' if lexicon.digit_names && touches(&[Kind::Dot]) => {
                (Kind::Word, self.skip(at, in_word))
            }
            b'0'..=b'9' => self.number(at),
            b'.' if next.is_ascii_digit()
                && !(lexicon.digit_names && touches(&[Kind::Word, Kind::Quoted])) =>
            {
                self.number(at)
            }
            b'.' => (Kind::Dot, at + 1),
            b':' if matches!(next, b':' | b'=') => (Kind::Mark, at + 2),
            b'(' | b')' | b'[' | b']' | b'{' | b'}' | b',' | b';' | b':' => (Kind::Mark, at + 1),
            // SQLite takes this for white space where a token starts, and the others for a letter.
            _ if self.sql[at..].starts_with('\u{feff}') => {
                return Err(self.unreadable(at, "a byte-order mark"));
            }
            _ if starts_word(byte) || byte == b'$' => self.word(at)?,
            _ if self.in_operator(at) => {
                (Kind::Operator, (at + 1..).find(|&end| !self.in_operator(end)).unwrap_or(at + 1))
            }
            _ => return Err(self.unreadable(at, &format!("a stray `{}`", char::from(byte).escape_debug()))),
        })
    }

    fn in_operator(&self, at: usize) -> bool {
        let byte = self.byte(at);
        b"+-*/<>=~!@#%^&|?`".contains(&byte)
            && (byte != b'?' || self.lexicon.dollar_placeholders)
            && (byte != b'`' || !self.lexicon.backtick_names)
            && !self.lexicon.variable_sigils.as_bytes().contains(&byte)
            && !self.starts_line_comment(at)
            && !self.bytes[at..].starts_with(b"/*")
    }

    /// A word, or a literal with a prefix.
    fn word(&self, at: usize) -> Result<(Kind, usize), Refusal> {
        let end = self.skip(at, in_word);
        let is =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| prefix.eq_ignore_ascii_case(&self.sql[at..end]));
        let lexicon = self.lexicon;
        let after_dot = self.tokens.last().is_some_and(|last| last.kind == Kind::Dot);
        Ok(match &self.bytes[end..] {
            [b'\'', ..] if lexicon.escape_strings && is(&["e"]) => {
                (Kind::String, self.continued_string(end)?)
            }
            [b'\'' | b'"', ..] if lexicon.triple_strings && is(&["r", "b", "rb", "br"]) => {
                (Kind::String, self.string(end, true)?)
            }
            // Engines read a bit string up to the next quote, and fail on anything but digits in it.
            [b'\'', ..]
                if !after_dot
                    && is(&["x", "b"])
                    && self.byte(self.skip(end + 1, |byte| byte.is_ascii_hexdigit())) == b'\'' =>
            {
                (Kind::String, self.until(at, end + 1, "'")?)
            }
            [b'&', b'"', ..] if lexicon.unicode_names && is(&["u"]) => {
                (Kind::Quoted, self.quoted(end + 1, false)?)
            }
            [b'&', b'\'', ..] if lexicon.unicode_names && is(&["u"]) => {
                (Kind::String, self.quoted(end + 1, false)?)
            }
            [b'-', ..] if lexicon.path_names => (Kind::Word, self.dashed_name(end).unwrap_or(end)),
            _ => (Kind::Word, end),
        })
    }

    /// The end of `my-project` in `FROM my-project.data.t`, given that of its first word.
    fn dashed_name(&self, first_end: usize) -> Option<usize> {
        let is = |back: usize, words: &str| {
            let token = self.tokens.len().checked_sub(back).map(|at| self.tokens[at].text);
            token.is_some_and(|token| words.split(' ').any(|word| word.eq_ignore_ascii_case(token)))
        };
        // After `EXTRACT(DAY FROM` and `IS DISTINCT FROM`, a dash is a minus.
        let starts_table = is(1, "FROM JOIN INTO UPDATE DELETE INSERT MERGE USING TABLE")
            && !(is(1, "FROM")
                && (is(2, "DISTINCT") || is(4, "EXTRACT") || is(7, "EXTRACT") && is(5, "WEEK")));
        let end = self.skip(first_end, |byte| in_word(byte) || byte == b'-');
        (starts_table && self.byte(end) == b'.' && !self.sql[first_end..end].contains("--")).then_some(end)
    }

    /// Where a name can hold escapes, they could spell a guarded one.
    fn backticked(&self, start: usize) -> Result<usize, Refusal> {
        let end = self.quoted(start, false)?;
        match self.lexicon.triple_strings && self.sql[start..end].contains('\\') {
            true => Err(self.unreadable(start, "a name with a backslash")),
            false => Ok(end),
        }
    }

    fn until(&self, start: usize, from: usize, closer: &str) -> Result<usize, Refusal> {
        let found = self.sql[from..].find(closer).map(|offset| from + offset + closer.len());
        found.ok_or_else(|| self.unreadable(start, "a quote that is never closed"))
    }

    /// The end of text in quotes, in which a doubled quote stands for one.
    fn quoted(&self, start: usize, escapes: bool) -> Result<usize, Refusal> {
        let (quote, mut at) = (self.byte(start), start + 1);
        loop {
            at += match self.byte(at) {
                0 => return Err(self.unreadable(start, "a quote that is never closed")),
                b'\\' if escapes => 2,
                byte if byte != quote => 1,
                _ if self.byte(at + 1) == quote && !self.lexicon.triple_strings => 2,
                _ => return Ok(at + 1),
            };
        }
    }

    fn string(&self, start: usize, escapes: bool) -> Result<usize, Refusal> {
        let triple = [self.byte(start); 3];
        if !self.lexicon.triple_strings || !self.bytes[start..].starts_with(&triple) {
            return self.quoted(start, escapes);
        }
        let mut at = start + 3;
        while let Some(rest) = self.bytes.get(at..).filter(|rest| !rest.is_empty()) {
            if rest.starts_with(&triple) {
                return Ok(at + 3);
            }
            at += if rest[0] == b'\\' { 2 } else { 1 };
        }
        Err(self.unreadable(start, "a quote that is never closed"))
    }

    /// An `E'..'` string. A string on the next line continues it, escapes and all.
    fn continued_string(&self, mut start: usize) -> Result<usize, Refusal> {
        loop {
            let end = self.quoted(start, true)?;
            start = self.skip(end, |byte| matches!(byte, b' ' | b'\t'..=b'\r'));
            while self.starts_line_comment(start) {
                start = self.skip(self.line_end(start), |byte| matches!(byte, b' ' | b'\t'..=b'\r'));
            }
            if self.byte(start) != b'\'' || !self.sql[end..start].contains(['\n', '\r']) {
                return Ok(end);
            }
        }
    }

    fn dollar_string(&self, start: usize) -> Result<usize, Refusal> {
        let tag_end = self.skip(start + 1, |byte| in_word(byte) && byte != b'$');
        if self.byte(tag_end) != b'$' {
            return Err(self.unreadable(start, "a stray `$`"));
        }
        self.until(start, tag_end + 1, &self.sql[start..=tag_end])
    }

    fn variable(&self, start: usize) -> Result<usize, Refusal> {
        let sigils = self.skip(start, |byte| byte == self.byte(start));
        let end = match self.byte(sigils) {
            b'\'' | b'"' => self.quoted(sigils, self.lexicon.backslash_escapes)?,
            b'`' => self.quoted(sigils, false)?,
            _ => self.skip(sigils, |byte| in_word(byte) || byte == b'.'),
        };
        // SQLite reads on to the closing parenthesis, through any quote.
        if self.byte(end) == b'(' || self.bytes[end..].starts_with(b"::") {
            return Err(self.unreadable(start, "a variable that runs into what follows"));
        }
        Ok(end)
    }

    fn digits(&self, mut at: usize) -> usize {
        loop {
            at = self.skip(at, |byte| byte.is_ascii_digit());
            if self.lexicon.digit_names || self.byte(at) != b'_' || !self.byte(at + 1).is_ascii_digit() {
                return at;
            }
            at += 1;
        }
    }

    /// A number ends where its digits do, so `1e0INTO` is two tokens.
    fn number(&self, start: usize) -> (Kind, usize) {
        let radix = matches!(&self.bytes[start..], [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', digit, ..] if digit.is_ascii_hexdigit());
        let whole = if radix {
            self.skip(start + 2, |byte| byte.is_ascii_hexdigit() || byte == b'_')
        } else {
            self.digits(start)
        };
        let mut end = whole;
        if !radix && self.byte(end) == b'.' && self.byte(end + 1) != b'.' {
            end = self.digits(end + 1);
        }
        let sign = usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
        if matches!(self.byte(end), b'e' | b'E') && self.byte(end + 1 + sign).is_ascii_digit() {
            end = self.digits(end + 1 + sign);
        }
        match self.lexicon.digit_names && end == whole && in_word(self.byte(end)) {
            true => (Kind::Word, self.skip(end, in_word)),
            false => (Kind::Number, end),
        }
    }
}
