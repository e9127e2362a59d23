//! What crosses between the host and a driver's library.
//!
//! Statements and cells cross as `repr(C)` values. Everything else crosses as JSON text, in which a
//! struct can gain fields without a change of layout.
//!
//! The traits here only grow at their end, and each new method has a default body.

// abi_stable's macros write `unsafe` code, inside functions.
#![allow(unsafe_code, non_local_definitions, missing_docs)]

mod export;
mod import;

pub use abi_stable;
use abi_stable::{
    StableAbi,
    library::RootModule,
    package_version_strings, sabi_trait,
    sabi_types::{RMut, VersionStrings},
    std_types::{RBox, RResult, RSlice, RStr, RString},
};
pub use export::root_module;
pub use import::{Imported, import};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Cell, Error, ErrorKind, Result, Selection, TableQuery};

/// The major version. A library exports it as a plain `u32`, which is checked before anything else.
pub const MAJOR: u32 = 1;

/// A value, or an [`Error`] in JSON.
pub type Raw<T> = RResult<T, RString>;

#[sabi_trait]
pub trait RawSink {
    fn columns(&mut self, names: RSlice<'_, RStr<'_>>);
    #[sabi(last_prefix_field)]
    fn row(&mut self, cells: RSlice<'_, Cell<'_>>) -> bool;
}

#[sabi_trait]
pub trait RawCancel: Send + Sync {
    #[sabi(last_prefix_field)]
    fn cancel(&self);
}

#[sabi_trait]
pub trait RawConnection: Send {
    fn run(
        &mut self,
        sql: RStr<'_>,
        params: RSlice<'_, Cell<'_>>,
        options: RStr<'_>,
        sink: RawSink_TO<'_, RMut<'_, ()>>,
    ) -> Raw<RString>;
    fn load(&mut self, load: RStr<'_>, cells: RSlice<'_, Cell<'_>>) -> Raw<()>;
    fn canceller(&self) -> Raw<RawCancel_TO<'static, RBox<()>>>;
    fn is_usable(&mut self) -> bool;
    fn estimate(&mut self, sql: RStr<'_>, params: RSlice<'_, Cell<'_>>) -> Raw<RString>;
    fn sample(&mut self, of: RStr<'_>, limit: u64, sink: RawSink_TO<'_, RMut<'_, ()>>) -> Raw<RString>;
    #[sabi(last_prefix_field)]
    fn ask(&mut self, request: RStr<'_>) -> Raw<RString>;
}

#[sabi_trait]
pub trait RawDriver: Send + Sync {
    fn manifest(&self) -> Raw<RString>;
    #[sabi(last_prefix_field)]
    fn connect(&self, target: RStr<'_>) -> Raw<RawConnection_TO<'static, RBox<()>>>;
}

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef)), missing_field(option))]
pub struct Module {
    #[sabi(last_prefix_field)]
    pub start: extern "C" fn(Host) -> Raw<RawDriver_TO<'static, RBox<()>>>,
}

/// What the host lends a driver.
#[repr(C)]
#[derive(StableAbi)]
pub struct Host {
    pub log: extern "C" fn(u8, RStr<'_>),
}

impl RootModule for ModuleRef {
    abi_stable::declare_root_module_statics! {ModuleRef}
    const BASE_NAME: &'static str = "sqldock_driver";
    const NAME: &'static str = "sqldock driver";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// The calls that carry no cells. A driver answers one that it does not know with `Unsupported`.
#[derive(Serialize, Deserialize)]
enum Request {
    Tables(TableQuery),
    Schemas,
    Info,
    Routines(Vec<String>),
    Begin,
    Commit,
    Rollback,
    Health,
    SupposeIndex(Selection),
}

fn encode(value: &impl Serialize) -> RString {
    // These types have string keys only, so this cannot fail; if it did, `decode` would say so.
    serde_json::to_string(value).unwrap_or_default().into()
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        let message = format!("the host and the driver are of different revisions: {error}");
        Error::new(ErrorKind::Unsupported, message)
    })
}
