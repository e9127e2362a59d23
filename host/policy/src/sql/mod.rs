//! Reading SQL text: into tokens exactly as the engine would, and from those into a tree.

mod adapt;
mod forms;
mod lexer;
pub mod limits;
mod parse;
mod tokens;

pub use parse::{is_keyword, token_of, with_tree};
pub use tokens::{Chain, Kind, Tokens};
