//! sqldock: a database MCP server.
//!
//! A call flows one way: `mcp` or `cli`, `service`, `tools`, `ops`, the policy crate, `pool`, a driver,
//! and back through `render`. docs/architecture.md has the map and its invariants.

mod activity;
mod approvals;
mod audit;
mod call;
mod cli;
mod config;
mod conformance;
mod cost;
mod database;
mod drivers;
mod failure;
mod files;
mod gate;
mod hook;
mod http;
mod kept;
mod mcp;
mod ops;
mod outbound;
mod pool;
mod render;
mod route;
mod service;
mod spelling;
mod state;
mod stderr;
mod stdout;
mod supervisor;
mod tools;
mod workers;

fn main() -> std::process::ExitCode {
    cli::main()
}
