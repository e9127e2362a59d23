//! MCP. Nothing outside this module knows the protocol.

mod asking;
mod handler;
mod pipes;
mod stdio;

pub use stdio::serve_stdio;
