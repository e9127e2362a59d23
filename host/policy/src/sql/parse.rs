//! Builds sqlparser's tree from a statement's tokens.

use sqlparser::{
    ast::{Ident, Statement},
    dialect::{GenericDialect, dialect_from_str},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Span, Token},
};

use super::{Kind, Tokens, adapt};
use crate::{Refusal, Rule};

/// The parser counts several levels for each bracket.
const RECURSION_LIMIT: usize = 400;
const STACK_BYTES: usize = 512 << 10;
/// Dropping a tree recurses once for each of its levels.
const STACK_BYTES_PER_LEVEL: usize = 2 << 10;

/// Parses the one statement that starts at token `start`, and lends its tree to `work`.
pub fn with_tree<T>(
    tokens: &Tokens<'_>,
    start: usize,
    work: impl FnOnce(&Statement) -> T,
) -> Result<T, Refusal> {
    let stack = STACK_BYTES + tokens.depth * STACK_BYTES_PER_LEVEL;
    stacker::maybe_grow(stack, stack, || {
        // The first failure is the one to report: the second reading is further from the text.
        let tree =
            parse(tokens, start, false).or_else(|failure| parse(tokens, start, true).map_err(|_| failure))?;
        Ok(work(&tree))
    })
}

fn parse(tokens: &Tokens<'_>, start: usize, flatten_calls: bool) -> Result<Statement, Refusal> {
    let grammar = dialect_from_str(&tokens.dialect.grammar).unwrap_or_else(|| Box::new(GenericDialect));
    let adapted = adapt::adapt(tokens, start, flatten_calls);
    let mut parser =
        Parser::new(&*grammar).with_recursion_limit(RECURSION_LIMIT).with_tokens_with_locations(adapted);
    let parsed = parser.parse_statement();
    let next = parser.peek_token_ref();
    let at = match parsed {
        // The parser's own loop drops what follows some statements, so the end is checked here.
        Ok(tree) if next.token == Token::EOF => return Ok(tree),
        Err(ParserError::ParserError(message)) => message
            .rsplit_once("Column: ")
            .and_then(|(_, column)| column.parse::<usize>().ok()?.checked_sub(1)),
        _ => None,
    };
    let at = at.or_else(|| index_of(next.span)).unwrap_or(tokens.len());
    let near = match tokens.kind(at) {
        Kind::End => "at its end".to_owned(),
        _ => format!("near `{:.40}` at {}", tokens.text(at), tokens.place(at)),
    };
    let message = format!("the statement does not parse {near}, and the data rules need to read it whole");
    Err(Rule::Syntax.refuse(message, "check the syntax there, or say the same in a plainer way"))
}

/// The adapter puts a token's index in its span's column, counted from 1.
fn index_of(span: Span) -> Option<usize> {
    usize::try_from(span.start.column).ok()?.checked_sub(1)
}

/// The token behind a name in the tree. A name that the adapter or the parser made up has none.
pub fn token_of(ident: &Ident) -> Option<usize> {
    index_of(ident.span)
}

/// Whether the token is a word that is a keyword in some dialect.
pub fn is_keyword(tokens: &Tokens<'_>, at: usize) -> bool {
    matches!(tokens.kind(at), Kind::Word | Kind::Label)
        && matches!(Token::make_word(tokens.text(at), None), Token::Word(word) if word.keyword != Keyword::NoKeyword)
}
