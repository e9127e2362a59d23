//! Tests of the `sqldock` program from outside, with its real driver libraries and real servers.
//!
//! Those that need a server or a client from elsewhere are ignored by `cargo test`. `tests/run` runs them.

#![allow(clippy::unwrap_used, clippy::panic)]

#[macro_use]
mod harness;

mod abi;
mod approvals;
mod audit;
mod batches;
mod beneath;
mod bigquery;
mod bigquery_api;
mod budgets;
mod cases;
mod clients;
mod commands;
mod conformance;
mod connections;
mod drivers;
mod duckdb;
mod files;
mod fuzz;
mod guidance;
mod hook;
mod hosting;
mod indirect_writes;
mod partitions;
mod properties;
mod protocol;
mod reading;
mod replicas;
mod rules;
mod saved;
mod settings;
mod sign_in;
mod tools;
mod writing;
