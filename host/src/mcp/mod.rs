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
