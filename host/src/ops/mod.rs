//! What can be done with a database. Tools and terminal commands only map their arguments onto these.

pub mod catalog;
pub mod query;
