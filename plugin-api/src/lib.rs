#![doc = include_str!("../README.md")]
#![deny(missing_docs)]

#[doc(hidden)]
pub mod abi;
mod address;
#[cfg(feature = "tokio")]
mod blocking;
mod catalog;
mod dialect;
mod driver;
mod error;
mod health;
mod log;
mod manifest;
mod pieces;
mod rows;
mod statement;

pub use address::*;
#[cfg(feature = "tokio")]
pub use blocking::Blocking;
pub use catalog::*;
pub use dialect::*;
pub use driver::*;
pub use error::*;
pub use health::Finding;
pub use log::{Level, log};
pub use manifest::*;
pub use pieces::Pieces;
pub use rows::*;
pub use statement::*;
