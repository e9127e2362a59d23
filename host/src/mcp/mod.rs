//! MCP. Nothing outside this module knows the protocol.

mod asking;
mod handler;
mod pipes;
mod prompts;
mod resources;
mod stdio;
mod streamable;

pub use stdio::serve_stdio;
pub use streamable::{answer_http, called_tool};

pub const TOO_MANY_VALUES: &str =
    "the message holds more than about 2,000,000 values; use data_import for so much";

/// A parsed value takes hundreds of bytes, however short its text. An array or an object counts for several.
pub fn has_too_many_values(json: &[u8]) -> bool {
    const MOST: usize = 2_000_000;
    let (mut in_string, mut escaped) = (false, false);
    let weight = |byte: &u8| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = in_string && *byte == b'\\' && !escaped;
        match byte {
            b',' if !in_string => 1,
            b'[' | b'{' if !in_string => 4,
            _ => 0,
        }
    };

    json.len() > MOST && json.iter().map(weight).sum::<usize>() > MOST
}
