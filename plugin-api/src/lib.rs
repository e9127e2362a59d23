//! The interface between sqldock and its database drivers.
//!
//! A driver is a `cdylib` crate named `sqldock-<name>`. It implements [`Driver`], [`Connection`]
//! and [`Cancel`], and has one [`export_driver!`] line. The host does the rest: policy, pooling,
//! deadlines, budgets, rendering and audit.
//!
//! Every call blocks, and the host gives each busy connection a thread. An async client library
//! needs a runtime of its own inside the driver, since a library cannot see the host's.
//!
//! # Compatibility
//!
//! Within version 1 the interface only grows: traits gain methods with default bodies, and structs
//! gain fields with default values. Build each struct with `..Default::default()`, and a driver
//! keeps compiling. A built driver loads in both older and newer hosts.
//!
//! A driver must not be built with `panic = "abort"`: its panics are caught and cost one call.

#![deny(missing_docs)]

#[doc(hidden)]
pub mod abi;
mod address;
mod catalog;
mod dialect;
mod driver;
mod error;
mod log;
mod manifest;
mod pieces;
mod rows;
mod statement;

pub use address::*;
pub use catalog::*;
pub use dialect::*;
pub use driver::*;
pub use error::*;
pub use log::{Level, log};
pub use manifest::*;
pub use pieces::Pieces;
pub use rows::*;
pub use statement::*;
