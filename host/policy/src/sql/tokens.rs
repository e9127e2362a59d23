//! A statement's tokens, and questions about them. Any index may be out of range.

use std::{borrow::Cow, ops::Range};

use sqldock_plugin_api::{Dialect, Folding, Name};

use super::{lexer, limits};
use crate::{Refusal, Rule, names::loose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or a plain name.
    Word,
    /// A word where no keyword can stand: after a dot or `AS`.
    Label,
    Quoted,
    String,
    Number,
    Param,
    Variable,
    Operator,
    Dot,
    /// A bracket, comma, semicolon or colon.
    Mark,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub start: usize,
    /// For a bracket, the index of the other one.
    partner: usize,
    /// For a name with escapes, what they spell.
    decoded: Option<Box<str>>,
}

impl<'s> Token<'s> {
    pub fn new(kind: Kind, text: &'s str, start: usize) -> Self {
        Self { kind, text, start, partner: 0, decoded: None }
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Names joined by dots, such as `schema.table.column`.
#[derive(Clone, Copy, Debug)]
pub struct Chain {
    pub first: usize,
    pub last: usize,
}

impl Chain {
    pub fn end(self) -> usize {
        self.last + 1
    }

    /// The name before the last one.
    pub fn qualifier(self) -> Option<usize> {
        (self.last > self.first).then(|| self.last - 2)
    }

    pub fn parts(self) -> impl Iterator<Item = usize> {
        (self.first..=self.last).step_by(2)
    }
}

#[derive(Clone, Debug)]
pub struct Tokens<'s> {
    pub sql: &'s str,
    pub dialect: &'s Dialect,
    /// Whether a comment holds an optimizer hint.
    pub hinted: bool,
    /// About how deep its tree can be.
    pub depth: usize,
    list: Vec<Token<'s>>,
}

/// The words that may follow `AS` as keywords.
const AFTER_AS: &[&str] = &["SELECT", "WITH", "VALUES", "TABLE", "NOT", "MATERIALIZED"];

impl<'s> Tokens<'s> {
    /// Splits `sql`, and drops the semicolons at its end.
    pub fn new(sql: &'s str, dialect: &'s Dialect) -> Result<Self, Refusal> {
        limits::check_length(sql)?;
        let (mut list, hinted) = lexer::lex(sql, &dialect.lexicon)?;
        while list.pop_if(|last| last.kind == Kind::Mark && last.text == ";").is_some() {}
        let mut tokens = Self { sql, dialect, hinted, depth: 0, list };
        if dialect.lexicon.unicode_names {
            tokens.decode_unicode()?;
        }
        tokens.mark_names();
        tokens.pair_brackets()?;
        tokens.depth = limits::check_depth(&tokens)?;
        Ok(tokens)
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn kind(&self, at: usize) -> Kind {
        self.list.get(at).map_or(Kind::End, |token| token.kind)
    }

    pub fn text(&self, at: usize) -> &'s str {
        self.list.get(at).map_or("", |token| token.text)
    }

    /// The bytes of the statement that a run of tokens covers.
    pub fn span(&self, tokens: Range<usize>) -> Range<usize> {
        let start = self.list.get(tokens.start).map_or(self.sql.len(), |token| token.start);
        start..self.list.get(tokens).and_then(<[_]>::last).map_or(start, Token::end)
    }

    pub fn source(&self, tokens: Range<usize>) -> &'s str {
        &self.sql[self.span(tokens)]
    }

    pub fn place(&self, at: usize) -> String {
        lexer::place(self.sql, self.span(at..at).start)
    }

    /// Whether the token is this keyword or sign.
    pub fn is(&self, at: usize, text: &str) -> bool {
        self.list.get(at).is_some_and(|token| {
            token.text.eq_ignore_ascii_case(text)
                && matches!(token.kind, Kind::Word | Kind::Mark | Kind::Dot | Kind::Operator)
        })
    }

    pub fn is_any(&self, at: usize, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(at, text))
    }

    /// Whether the token before `at` is one of these.
    pub fn follows(&self, at: usize, texts: &[&str]) -> bool {
        self.is_any(at.wrapping_sub(1), texts)
    }

    /// The index after `phrase`, if the tokens from `at` spell it.
    pub fn phrase(&self, at: usize, phrase: &str) -> Option<usize> {
        phrase.split(' ').try_fold(at, |at, word| self.is(at, word).then(|| at + 1))
    }

    /// The index after the first of `phrases` that stands at `at`.
    pub fn any_phrase(&self, at: usize, phrases: &[&str]) -> Option<usize> {
        phrases.iter().find_map(|phrase| self.phrase(at, phrase))
    }

    /// The index after a token or, for an opening bracket, after its whole group.
    pub fn after(&self, at: usize) -> usize {
        self.list.get(at).map_or(at, |token| token.partner.max(at)) + 1
    }

    /// The index of the bracket that a closing one closes.
    pub fn opener(&self, at: usize) -> usize {
        self.list.get(at).map_or(at, |token| token.partner)
    }

    /// The tokens from `at` to the end of their group or statement, without those in inner groups.
    pub fn level(&self, at: usize) -> impl Iterator<Item = usize> + '_ {
        let inside = |at: &usize| *at < self.len() && !self.is_any(*at, &[")", "]", "}", ";"]);
        std::iter::successors(Some(at), |at| Some(self.after(*at))).take_while(inside)
    }

    /// Whether a query starts at `at`, perhaps inside parentheses.
    pub fn starts_query(&self, at: usize) -> bool {
        (at..)
            .find(|at| !self.is(*at, "("))
            .is_some_and(|at| self.is_any(at, &["SELECT", "WITH", "VALUES", "TABLE"]))
    }

    pub fn is_name(&self, at: usize) -> bool {
        matches!(self.kind(at), Kind::Word | Kind::Label | Kind::Quoted)
    }

    /// The names joined by dots from `at` on.
    pub fn chain(&self, at: usize) -> Option<Chain> {
        let last = (at..).step_by(2).find(|&at| !self.is(at + 1, ".") || !self.is_name(at + 2))?;
        self.is_name(at).then_some(Chain { first: at, last })
    }

    /// Every chain in the statement.
    pub fn chains(&self) -> impl Iterator<Item = Chain> + '_ {
        let continues = |at: usize| self.follows(at, &["."]) && self.is_name(at.wrapping_sub(2));
        (0..self.len()).filter(move |at| !continues(*at)).filter_map(|at| self.chain(at))
    }

    /// The name that a token spells, as the engine will look it up.
    pub fn name(&self, at: usize) -> Cow<'_, str> {
        let Some(token) = self.list.get(at) else { return "".into() };
        let name: Cow<'_, str> = match (&token.decoded, token.kind) {
            (Some(decoded), _) => (&**decoded).into(),
            (None, Kind::Quoted | Kind::String) => unquote(token.text),
            _ if self.dialect.folding == Folding::Lower => token.text.to_ascii_lowercase().into(),
            _ => token.text.into(),
        };
        match self.dialect.max_name_bytes.filter(|&most| name.len() > most) {
            Some(most) => name[..name.floor_char_boundary(most)].to_owned().into(),
            None => name,
        }
    }

    pub fn loose(&self, at: usize) -> String {
        loose(&self.name(at))
    }

    pub fn table_name(&self, chain: Chain) -> Name {
        if self.dialect.lexicon.path_names {
            let path = chain.parts().map(|at| self.name(at)).collect::<Vec<_>>().join(".");
            let (schema, name) = path.rsplit_once('.').unwrap_or(("", &path));
            return Name::new(schema, name);
        }
        Name::new(
            chain.qualifier().map(|schema| self.name(schema)).unwrap_or_default(),
            self.name(chain.last),
        )
    }

    /// What a string holds, if it is written without backslash escapes.
    pub fn string(&self, at: usize) -> Option<Cow<'s, str>> {
        let text = Some(self.text(at)).filter(|_| self.kind(at) == Kind::String)?;
        match text.strip_prefix('$').and_then(|rest| rest.find('$')) {
            Some(tag) => Some(text[tag + 2..text.len() - tag - 2].into()),
            None if text.contains('\\') && self.dialect.lexicon.backslash_escapes => None,
            None => text.starts_with(['\'', '"']).then(|| unquote(text)),
        }
    }

    fn mark_names(&mut self) {
        for at in 0..self.len() {
            let after_dot = self.follows(at, &["."]);
            match self.kind(at) {
                Kind::Word if after_dot || (self.follows(at, &["AS"]) && !self.is_any(at, AFTER_AS)) => {
                    self.list[at].kind = Kind::Label;
                }
                Kind::String
                    if self.dialect.lexicon.single_quoted_names && self.text(at).starts_with('\'') =>
                {
                    let names_table = self.follows(at, &["FROM", "JOIN", "IN", "INTO", "UPDATE"])
                        && !self.follows(at - 1, &["DISTINCT"]);
                    if after_dot || names_table || self.is(at + 1, ".") {
                        self.list[at].kind = Kind::Quoted;
                    }
                }
                _ => {}
            }
        }
    }

    fn pair_brackets(&mut self) -> Result<(), Refusal> {
        let unpaired = |tokens: &Self, at| {
            let message = format!("the `{}` at {} has no partner", tokens.text(at), tokens.place(at));
            Rule::Syntax.refuse(message, "balance the brackets")
        };
        let mut open = Vec::new();
        for at in 0..self.len() {
            match (self.kind(at), self.text(at)) {
                (Kind::Mark, "(" | "[" | "{") => open.push(at),
                (Kind::Mark, closer @ (")" | "]" | "}")) => {
                    let fits = |opener: &usize| {
                        matches!((self.text(*opener), closer), ("(", ")") | ("[", "]") | ("{", "}"))
                    };
                    let opener = open.pop().filter(fits).ok_or_else(|| unpaired(self, at))?;
                    self.list[opener].partner = at;
                    self.list[at].partner = opener;
                }
                _ => {}
            }
        }
        open.pop().map_or(Ok(()), |at| Err(unpaired(self, at)))
    }

    /// Decodes each `U&".."`, and joins it with its `UESCAPE` clause.
    fn decode_unicode(&mut self) -> Result<(), Refusal> {
        let is_escaped = |token: &Token<'_>| matches!(token.text.as_bytes(), [b'u' | b'U', b'&', ..]);
        if !self.list.iter().any(is_escaped) {
            return Ok(());
        }
        let mut rest = std::mem::take(&mut self.list).into_iter().peekable();
        while let Some(mut token) = rest.next() {
            if is_escaped(&token) {
                let bad =
                    || Rule::Syntax.refuse("a `U&` escape cannot be read", "write the characters themselves");
                let (content, mut escape) = (unquote(&token.text[2..]), '\\');
                if rest.next_if(|next| next.text.eq_ignore_ascii_case("UESCAPE")).is_some() {
                    let clause = rest.next().ok_or_else(bad)?;
                    let [b'\'', sign, b'\''] = clause.text.as_bytes() else { return Err(bad()) };
                    (escape, token.text) = (char::from(*sign), &self.sql[token.start..clause.end()]);
                }
                if token.kind == Kind::Quoted {
                    token.decoded = Some(unescape(&content, escape).ok_or_else(bad)?.into());
                }
            }
            self.list.push(token);
        }
        Ok(())
    }
}

fn unquote(text: &str) -> Cow<'_, str> {
    let (Some(quote), Some(inner)) = (text.get(..1), text.get(1..text.len().saturating_sub(1))) else {
        return text.into();
    };
    if quote != "[" && inner.contains(quote) {
        inner.replace(&quote.repeat(2), quote).into()
    } else {
        inner.into()
    }
}

/// Resolves `\XXXX`, `\+XXXXXX` and `\\`. A surrogate pair is left to fail.
fn unescape(mut text: &str, escape: char) -> Option<String> {
    let mut name = String::new();
    while let Some((plain, rest)) = text.split_once(escape) {
        name += plain;
        if let Some(rest) = rest.strip_prefix(escape) {
            name.push(escape);
            text = rest;
            continue;
        }
        let (code, rest) = rest
            .strip_prefix('+')
            .map_or_else(|| rest.split_at_checked(4), |long| long.split_at_checked(6))?;
        name.push(char::from_u32(u32::from_str_radix(code, 16).ok()?)?);
        text = rest;
    }
    Some(name + text)
}
