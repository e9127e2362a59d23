//! Gives the parser tokens that it can read.
//!
//! The tree is only asked which relations a statement reads and where each name stands; SQL is never
//! printed from it. So a form that sqlparser lacks is turned into one that it has, with the same
//! relations, subqueries and column names. Every operator, for one, becomes `+`.

use sqlparser::{
    keywords::Keyword,
    tokenizer::{Location, Span, Token, TokenWithSpan, Word},
};

use super::{Kind, Tokens};

/// Phrases that name nothing, and whose loss leaves a valid statement.
const NOISE: &[&str] = &[
    "EXCLUDE CURRENT ROW",
    "EXCLUDE GROUP",
    "EXCLUDE TIES",
    "EXCLUDE NO OTHERS",
    "AT LOCAL",
    "WITH ROLLUP",
    "NOT INDEXED",
    "WITH ORDINALITY",
    "LOCK IN SHARE MODE",
    "VARIADIC",
    "IS DOCUMENT",
    "IS NOT DOCUMENT",
    "FOR READ ONLY",
    "RESPECT NULLS",
    "ISNULL",
    "NOTNULL",
    "SQL_NO_CACHE",
    "SQL_CACHE",
    "SQL_CALC_FOUND_ROWS",
    "SQL_BIG_RESULT",
    "SQL_SMALL_RESULT",
    "SQL_BUFFER_RESULT",
    "HIGH_PRIORITY",
    "LOW_PRIORITY",
    "DISTINCTROW",
    "OVERRIDING SYSTEM VALUE",
    "OVERRIDING USER VALUE",
];
const WORD_OPERATORS: &[&str] = &[
    "MOD",
    "DIV",
    "XOR",
    "SOUNDS LIKE",
    "MEMBER OF",
    "OVERLAPS",
    "GLOB",
    "NOT GLOB",
    "MATCH",
    "NOT MATCH",
    "REGEXP",
    "NOT REGEXP",
    "RLIKE",
    "NOT RLIKE",
    "ESCAPE",
];
const COMPOUND_UNITS: &[&str] = &[
    "YEAR_MONTH",
    "DAY_HOUR",
    "DAY_MINUTE",
    "DAY_SECOND",
    "DAY_MICROSECOND",
    "HOUR_MINUTE",
    "HOUR_SECOND",
    "HOUR_MICROSECOND",
    "MINUTE_SECOND",
    "MINUTE_MICROSECOND",
    "SECOND_MICROSECOND",
];
/// Keywords after which an expression or a relation starts, so a parenthesis is no call.
const LEADS: &[&str] = &[
    "SELECT",
    "FROM",
    "JOIN",
    "STRAIGHT_JOIN",
    "LATERAL",
    "ONLY",
    "ON",
    "USING",
    "WHERE",
    "HAVING",
    "BY",
    "AND",
    "OR",
    "NOT",
    "IN",
    "AS",
    "MATERIALIZED",
    "OVER",
    "VALUES",
    "EXISTS",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "ALL",
    "DISTINCT",
    "CASE",
    "WHEN",
    "THEN",
    "ELSE",
    "BETWEEN",
    "LIKE",
    "ILIKE",
    "IS",
    "LIMIT",
    "OFFSET",
    "SET",
    "UPDATE",
    "INTO",
    "RETURNING",
    "WITH",
    "RECURSIVE",
    "FILTER",
    "GROUP",
    "SETS",
    "CONFLICT",
    "ANY",
    "SOME",
    "OJ",
];
/// Words to which the parser gives the meanings of other engines.
const FOREIGN_KEYWORDS: &[&str] = &[
    "TOP",
    "VIEW",
    "SAMPLE",
    "START",
    "OPEN",
    "SETTINGS",
    "FORMAT",
    "SEMI",
    "ANTI",
    "ASOF",
    "GLOBAL",
    "PIVOT",
    "UNPIVOT",
    "CLUSTER",
    "DISTRIBUTE",
    "SORT",
    "PREWHERE",
    "CONNECT",
    "PRIOR",
    "MINUS",
    "OUTPUT",
    "EXCLUDE",
    "EXPLAIN",
    "ANALYZE",
    "MATCH_CONDITION",
    "MATCH_RECOGNIZE",
    "LAMBDA",
    "MAP",
    "DIV",
    "POINT",
    "LINE",
    "BOX",
    "PATH",
    "CIRCLE",
    "POLYGON",
];
const CALL_KEYWORDS: &[&str] =
    &["TRIM", "EXTRACT", "POSITION", "SUBSTRING", "SUBSTR", "OVERLAY", "CEIL", "FLOOR", "CONVERT"];
/// Calls whose arguments are so unlike expressions that they are always flattened.
const ODD_CALLS: &[&str] = &["JSON_TABLE", "XMLTABLE", "COLUMNS"];

/// With `flatten_calls`, each call's arguments become a plain list of the names and subqueries in them.
pub fn adapt(tokens: &Tokens<'_>, start: usize, flatten_calls: bool) -> Vec<TokenWithSpan> {
    let mut adapter = Adapter { tokens, out: Vec::with_capacity(tokens.len() + 4), flatten_calls };
    adapter.run(start, tokens.len(), false);
    adapter.out
}

struct Adapter<'t> {
    tokens: &'t Tokens<'t>,
    out: Vec<TokenWithSpan>,
    flatten_calls: bool,
}

impl Adapter<'_> {
    fn emit(&mut self, at: usize, token: Token) {
        let location = Location::new(1, at as u64 + 1);
        self.out.push(TokenWithSpan::new(token, Span::new(location, location)));
    }

    /// Adds words and signs that are not in the text.
    fn invent(&mut self, phrase: &str) {
        let token = |text| match text {
            "(" => Token::LParen,
            ")" => Token::RParen,
            "," => Token::Comma,
            "*" => Token::Mul,
            "+" => Token::Plus,
            word => Token::make_keyword(word),
        };
        self.out.extend(phrase.split(' ').map(token).map(TokenWithSpan::wrap));
    }

    fn name(&mut self, at: usize) {
        let quote_style = (self.tokens.kind(at) == Kind::Quoted).then_some('"');
        self.emit(
            at,
            Token::Word(Word {
                // The parser would split a path into names that have no token.
                value: if self.tokens.dialect.lexicon.path_names {
                    self.tokens.name(at).replace('.', "_")
                } else {
                    self.tokens.name(at).into_owned()
                },
                quote_style,
                keyword: Keyword::NoKeyword,
            }),
        );
    }

    /// Adapts the tokens `at..end`. With `relations`, they are a list of relations in parentheses.
    fn run(&mut self, mut at: usize, end: usize, relations: bool) {
        let (mut in_from, mut has_verb) = (relations, false);
        while at < end {
            let tokens = self.tokens;
            has_verb |= tokens.is_any(at, &["SELECT", "UPDATE", "DELETE"]);
            if tokens.is(at, "FROM") {
                in_from |= has_verb && !tokens.follows(at, &["DISTINCT"]);
            } else if tokens.is_any(at, &["WHERE", "BY", "SELECT", "HAVING", "SET", "RETURNING"]) {
                in_from &= tokens.is(at + 1, "(") && tokens.follows(at.wrapping_sub(1), &["FOR"]);
            }
            let starts_relation = in_from
                && !tokens.is(at, "FROM")
                && tokens.follows(at, &["FROM", "JOIN", "STRAIGHT_JOIN", ",", "(", "OJ"]);
            at = match tokens.text(at) {
                "," if tokens.dialect.field_joins && tokens.is(at + 1, "FROM") => at + 1,
                "," if relations => {
                    self.invent("JOIN");
                    at + 1
                }
                // The columns of a function's result, with no alias.
                _ if in_from
                    && tokens.follows(at, &[")"])
                    && tokens.phrase(at, "AS (").is_some()
                    && !tokens.starts_query(at + 1) =>
                {
                    tokens.after(at + 1)
                }
                "(" | "{" => self.group(at, starts_relation),
                _ if let Some(end) = tokens.after_type_arguments(at) => {
                    // A typed array or struct reads what an untyped one does, and a cast reads no type.
                    if !tokens.is(end, "[") {
                        self.invent("some_type");
                    }
                    end
                }
                _ if starts_relation && let Some(next) = self.relation(at) => next,
                _ if tokens.kind(at) == Kind::Word
                    && let Some(next) = self.keyword(at) =>
                {
                    next
                }
                _ => self.plain(at),
            };
        }
    }

    fn group(&mut self, open: usize, starts_relation: bool) -> usize {
        let (tokens, end) = (self.tokens, self.tokens.after(open));
        // ODBC's `{d '..'}`, `{fn f()}` and `{OJ a JOIN b}` start with a word that names nothing.
        let first = open + 1 + usize::from(tokens.is(open, "{") && tokens.is_name(open + 1));
        let inner = || tokens.level(first);
        let is_query = tokens.holds_query(first);
        let is_call = tokens.is_name(open.wrapping_sub(1))
            && !tokens.follows(open, LEADS)
            && !is_query
            && !self.lists_columns(open);
        if starts_relation
            && !is_query
            && !inner().any(|at| tokens.is_any(at, &["JOIN", "STRAIGHT_JOIN", ","]))
        {
            // One relation in parentheses.
            self.run(first, end - 1, true);
            return end;
        }
        self.emit(open, Token::LParen);
        if is_call && (self.flatten_calls || tokens.follows(open, ODD_CALLS)) {
            // The parser has a grammar of its own for names such as EXTRACT and CAST.
            let name = self.out.len().checked_sub(2).and_then(|at| self.out.get_mut(at));
            if let Some(TokenWithSpan { token: Token::Word(word), .. }) =
                name.filter(|_| !tokens.follows(open, &["UNNEST"]))
            {
                (word.keyword, word.quote_style) = (Keyword::NoKeyword, Some('"'));
            }
            self.flatten(first, end - 1);
        } else if is_query
            && !starts_relation
            && (tokens.is(first, "(") || tokens.follows(open, &["JSON_ARRAY"]))
        {
            // In an expression, the parser takes only a query that starts with its keyword.
            self.invent(if tokens.is(first, "(") { "SELECT * FROM (" } else { "(" });
            self.run(first, end - 1, false);
            self.invent(")");
        } else {
            self.run(first, end - 1, starts_relation && !is_query);
        }
        self.emit(end - 1, Token::RParen);
        end
    }

    /// Whether a group is the columns of an alias, a `WITH` query or an `INSERT`.
    fn lists_columns(&self, open: usize) -> bool {
        let tokens = self.tokens;
        let name = (0..open).rev().step_by(2).find(|at| !tokens.follows(*at, &["."])).unwrap_or_default();
        let end = tokens.after(open);
        tokens.follows(name, &["AS", "INTO", ")"])
            || (tokens.is(end, "AS")
                && tokens.is_any(end + 1, &["(", "NOT", "MATERIALIZED"])
                && tokens.follows(name, &["WITH", "RECURSIVE", ","]))
    }

    fn flatten(&mut self, mut at: usize, end: usize) {
        let tokens = self.tokens;
        self.invent("NULL");
        while at < end {
            let reads = tokens.is(at, "(") && tokens.holds_query(at + 1);
            at = if reads {
                self.invent(",");
                self.group(at, false)
            } else if self.starts_in_table(at) {
                self.invent(", NULL");
                self.keyword(at).unwrap_or(at + 1)
            } else if tokens.is_any(at, &["SELECT", "TABLE"]) {
                // A query without parentheses of its own must fail to parse, not vanish.
                self.invent(") )");
                at + 1
            } else if let Some(chain) = tokens.chain(at) {
                self.invent(",");
                self.name(at);
                chain.end()
            } else {
                at + 1
            };
        }
    }

    /// `ONLY t`, `ONLY (t)` and `t *`, and names that the parser would take for keywords.
    fn relation(&mut self, at: usize) -> Option<usize> {
        let tokens = self.tokens;
        if let Some(list) = tokens.phrase(at, "ROWS FROM") {
            self.invent("rows_from (");
            self.flatten(list + 1, tokens.after(list) - 1);
            self.invent(")");
            return Some(tokens.after(list));
        }
        let only = tokens.is(at, "ONLY")
            && (tokens.is(at + 1, "(") || tokens.is_name(at + 1))
            && tokens.dialect.only_tables;
        let wrapped = only && tokens.is(at + 1, "(");
        let chain = tokens.chain(at + usize::from(only) + usize::from(wrapped))?;
        if tokens.is_any(chain.first, &["LATERAL", "UNNEST"]) || (wrapped && !tokens.is(chain.end(), ")")) {
            return None;
        }
        for part in chain.parts() {
            if part > chain.first {
                self.emit(part - 1, Token::Period);
            }
            self.name(part);
        }
        Some(chain.end() + usize::from(wrapped || tokens.is(chain.end(), "*")))
    }

    fn starts_in_table(&self, at: usize) -> bool {
        self.tokens.dialect.in_table && self.tokens.is(at, "IN") && self.tokens.is_name(at + 1)
    }

    /// Whether the token before `at` can end an expression.
    fn after_operand(&self, at: usize) -> bool {
        let tokens = self.tokens;
        match tokens.kind(at.wrapping_sub(1)) {
            Kind::Word => !tokens.follows(at, LEADS),
            Kind::Mark => tokens.follows(at, &[")", "]", "}"]),
            Kind::Operator | Kind::Dot | Kind::End => false,
            _ => true,
        }
    }

    /// Adapts a form that starts with a keyword, and gives the index after it.
    fn keyword(&mut self, at: usize) -> Option<usize> {
        let tokens = self.tokens;
        if self.starts_in_table(at) {
            self.invent("IN ( SELECT * FROM");
            let mut next = self.relation(at + 1)?;
            if tokens.is(next, "(") {
                next = self.group(next, false);
            }
            self.invent(")");
            return Some(next);
        }
        if let Some(next) = self.nameless(at) {
            return Some(next);
        }
        if tokens.is(at, "TABLE") && (tokens.is_name(at + 1)) {
            self.invent("SELECT * FROM");
            return self.relation(at + 1);
        }
        let operator = tokens
            .any_phrase(at, WORD_OPERATORS)
            .or_else(|| tokens.phrase(at, "OPERATOR (").map(|_| tokens.after(at + 1)));
        let ends_item =
            |next: &usize| tokens.kind(*next) == Kind::End || tokens.is_any(*next, &[",", ")", "FROM"]);
        let (next, stand_in) = match operator.filter(|next| self.after_operand(at) && !ends_item(next)) {
            Some(next) => (next, "+"),
            None if tokens.is(at, "STRAIGHT_JOIN") => (at + 1, "JOIN"),
            None if tokens.is_any(at, COMPOUND_UNITS) && self.after_operand(at) => (at + 1, "DAY"),
            None if tokens.is(at, "IS") => (self.is_operator(at)?, "+"),
            None if tokens.is(at, "NOT") && tokens.is(at + 1, "NULL") && self.after_operand(at) => {
                (at + 1, "+")
            }
            None => return None,
        };
        self.invent(stand_in);
        Some(next)
    }

    /// SQLite's `a IS [NOT] b`, with any expression on the right.
    fn is_operator(&self, at: usize) -> Option<usize> {
        let next = at + 1 + usize::from(self.tokens.is(at + 1, "NOT"));
        (self.tokens.dialect.in_table && !self.tokens.is(next, "DISTINCT")).then_some(next)
    }

    /// The index after a clause at `at` that names no relation, and no column of one.
    fn nameless(&self, at: usize) -> Option<usize> {
        let tokens = self.tokens;
        let follows = |words: &[&str]| tokens.follows(at, words);
        let dropped = tokens.is_any(at, &["SYMMETRIC", "ASYMMETRIC"]) && follows(&["BETWEEN"])
            || tokens.is_any(at, &["DISTINCT", "ALL"]) && follows(&["BY"]) && self.starts_operand(at + 1)
            || tokens.is(at, "STRAIGHT_JOIN") && (follows(&["SELECT", "DISTINCT", "ALL"]) || follows(NOISE))
            || tokens.is_any(at, &["LEFT", "RIGHT", "FULL", "INNER"]) && tokens.is(at + 1, "NATURAL")
            || tokens.is(at, "CROSS") && tokens.is(at + 1, "JOIN")
            || tokens.is(at, "FOR") && follows(&["COLLATION"])
            || tokens.is(at, "BINARY")
                && !self.after_operand(at)
                && self.starts_operand(at + 1)
                && tokens.dialect.lexicon.digit_names
            || tokens.is(at, "IGNORE") && follows(&["UPDATE", "DELETE"]);
        if dropped {
            return Some(at + 1);
        }
        if tokens.is(at, "AS")
            && follows(&["SELECT", "DISTINCT", "ALL"])
            && ["struct", "value"].contains(&tokens.loose(at + 1).as_str())
        {
            return Some(at + 2);
        }
        if follows(&["AS"]) {
            return tokens.any_phrase(at, &["MATERIALIZED (", "NOT MATERIALIZED ("]).map(|next| next - 1);
        }
        if let Some(alias) = tokens
            .phrase(at, "WITH OFFSET")
            .filter(|_| tokens.dialect.field_joins && !follows(&["("]) && at > 0)
        {
            let alias = alias + usize::from(tokens.is(alias, "AS"));
            return Some(
                alias
                    + usize::from(
                        tokens.is_name(alias)
                            && (tokens.kind(alias) != Kind::Word || !super::is_keyword(tokens, alias)),
                    ),
            );
        }
        if tokens.is(at, "USING") && tokens.kind(at + 1) == Kind::Operator {
            return Some(at + 2);
        }
        if tokens.is(at, "PARTITION") {
            return tokens.after_names_in_parentheses(at + 1);
        }
        let noise =
            tokens.any_phrase(at, NOISE).filter(|next| !tokens.is(at, "ISNULL") || !tokens.is(*next, "("));
        noise
            .or_else(|| tokens.index_hint(at).map(|names| names.end))
            .or_else(|| tokens.after_search_and_cycle(at))
    }

    fn starts_operand(&self, at: usize) -> bool {
        let ends = ["ORDER", "HAVING", "LIMIT", "UNION", "FROM", "AS", ")", ","];
        self.tokens.kind(at) != Kind::End && !self.tokens.is_any(at, &ends)
    }

    fn plain(&mut self, at: usize) -> usize {
        let tokens = self.tokens;
        let text = tokens.text(at);
        let token = match (tokens.kind(at), text) {
            // A string after a prefix such as `_utf8mb4`, or after another string, is one literal.
            (Kind::Word, _)
                if tokens.kind(at + 1) == Kind::String
                    && tokens.span(at..at + 1).end == tokens.span(at + 1..at + 2).start
                    && text.eq_ignore_ascii_case("n") =>
            {
                return at + 1;
            }
            (Kind::String, _) if tokens.kind(at.wrapping_sub(1)) == Kind::String => return at + 1,
            (Kind::String, _) => Token::SingleQuotedString(String::new()),
            (Kind::Word, _) if self.is_keyword(at) => Token::make_word(text, None),
            // A type after `AS` in a cast is a keyword.
            (Kind::Label, _) if tokens.follows(at, &["AS"]) && self.is_type(at) => {
                Token::make_word(text, None)
            }
            (Kind::Word | Kind::Label | Kind::Quoted, _) => {
                self.name(at);
                return at + 1;
            }
            (Kind::Number, _) => Token::Number("1".into(), false),
            (Kind::Param | Kind::Variable, _) => Token::Placeholder("?".into()),
            // `(x).*` reads nothing that `x` does not.
            (Kind::Dot, _) if tokens.follows(at, &[")"]) && tokens.is(at + 1, "*") => return at + 2,
            (Kind::Dot, _) => Token::Period,
            (Kind::Operator, "*") => Token::Mul,
            (Kind::Operator, "=>") => Token::RArrow,

            (Kind::Operator, ">") => Token::Gt,
            (Kind::Operator, _) if text == "=" || tokens.is_any(at + 1, &["ANY", "ALL", "SOME"]) => Token::Eq,
            // In `SET a=-1` the first sign is the assignment.
            (Kind::Operator, "=-" | "=+" | "=~" | "=!") => Token::Eq,
            (Kind::Operator, _) => Token::Plus,
            (_, ",") => Token::Comma,
            (_, "[") => Token::LBracket,
            (_, "]") => Token::RBracket,
            (_, ":") => Token::Colon,
            (_, "::") => Token::DoubleColon,
            (_, ":=") => Token::RArrow,
            _ => Token::SemiColon,
        };
        self.emit(at, token);
        at + 1
    }

    /// Whether the parser may take a word for a keyword. It knows many that these engines take for names.
    fn is_keyword(&self, at: usize) -> bool {
        let tokens = self.tokens;
        let stands_alone =
            tokens.kind(at + 1) == Kind::End || tokens.is_any(at + 1, &[",", ")", "FROM", "AS", "=", "IS"]);
        let is_name = tokens.is(at + 1, ".")
            || tokens.is_any(at, FOREIGN_KEYWORDS)
            || (tokens.is_any(at, CALL_KEYWORDS) && !tokens.is(at + 1, "("))
            || (tokens.is(at, "INTERVAL") && stands_alone && !tokens.follows(at, &["::"]));
        !is_name || tokens.is_any(at, LEADS)
    }

    /// Whether the label at `at` is in the parentheses of a cast.
    fn is_type(&self, at: usize) -> bool {
        let end = self.tokens.level(at).take(8).last().map_or(at, |last| self.tokens.after(last));
        self.tokens.is(end, ")")
            && self.tokens.follows(self.tokens.opener(end), &["CAST", "SAFE_CAST", "TRY_CAST"])
    }
}
