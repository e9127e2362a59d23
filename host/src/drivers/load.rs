//! Opens a driver's library. A library is trusted code: it runs as soon as it is opened.

#![allow(unsafe_code)]

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    io::Read,
    mem::ManuallyDrop,
    path::Path,
};

use abi_stable::{
    library::{AbiHeaderRef, LibHeader},
    std_types::RStr,
};
use libloading::Library;
use sqldock_plugin_api::{
    Level,
    abi::{self, Host, Imported},
};

/// The `<name>` of a file called `libsqldock_<name>.so`.
pub fn driver_name(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    Some(file.strip_prefix(DLL_PREFIX)?.strip_prefix("sqldock_")?.strip_suffix(DLL_SUFFIX)?.to_owned())
}

pub fn load(path: &Path, name: &str) -> Result<Imported, String> {
    if is_cut_short(path) {
        return Err("the file is cut short; copy it again".into());
    }
    let cause = |error: libloading::Error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    };
    // SAFETY: the operator chose the folders that drivers come from. A library is never unloaded, since
    // its code and statics stay in use.
    let library = ManuallyDrop::new(
        unsafe { Library::new(path) }.map_err(|error| format!("it cannot be loaded: {}", cause(error)))?,
    );
    let not_a_driver =
        |_| format!("it is not a sqldock driver named `{name}`; a driver's file cannot be renamed");

    // SAFETY: every revision of the interface exports a `u32` under this name.
    let major =
        unsafe { **library.get::<*const u32>(format!("sqldock_{name}_abi_major")).map_err(not_a_driver)? };
    if major != abi::MAJOR {
        let ours = abi::MAJOR;
        return Err(format!(
            "it was built for driver interface {major}, and this host has {ours}; get one built on sqldock-plugin-api {ours}.x"
        ));
    }
    // SAFETY: this major version exports a `LibHeader` here, and `upgrade` checks its magic string.
    let header =
        unsafe { *library.get::<AbiHeaderRef>(format!("sqldock_{name}_header")).map_err(not_a_driver)? };
    let header = header
        .upgrade()
        .map_err(|_| "it was built on another abi_stable; rebuild it on sqldock-plugin-api 1.x")?;
    let driver = start(header)?;
    if driver.manifest.name != name {
        return Err(format!("it calls itself `{}`, which is not the name of its file", driver.manifest.name));
    }
    Ok(driver)
}

fn start(header: &'static LibHeader) -> Result<Imported, String> {
    abi::import(header, Host { log }).map_err(|error| match &error.hint {
        Some(hint) => format!("{error}; {hint}"),
        None => error.to_string(),
    })
}

/// The system's loader maps an ELF file without checking its length, and the process dies on the first
/// missing page. The table of sections comes last, so a file that holds it is whole.
fn is_cut_short(path: &Path) -> bool {
    let check = || {
        let (mut file, mut header) = (std::fs::File::open(path).ok()?, [0; 64]);
        file.read_exact(&mut header).ok()?;
        let number = |at: usize, bytes: usize| {
            header[at..at + bytes].iter().rfold(0, |value, byte| value << 8 | u64::from(*byte))
        };
        let end = number(0x28, 8).saturating_add(number(0x3a, 2) * number(0x3c, 2));
        Some(header.starts_with(b"\x7fELF\x02\x01") && end > file.metadata().ok()?.len())
    };
    check().unwrap_or(false)
}

extern "C" fn log(level: u8, message: RStr<'_>) {
    match level {
        _ if level == Level::Warn as u8 => tracing::warn!("{message}"),
        _ if level == Level::Info as u8 => tracing::info!("{message}"),
        _ => tracing::debug!("{message}"),
    }
}

/// The drivers that are linked in. They start through the same interface as the others.
pub fn bundled() -> Vec<Imported> {
    #[cfg(feature = "bundled")]
    let headers = [
        &sqldock_sqlite::SQLDOCK_HEADER,
        &sqldock_postgres::SQLDOCK_HEADER,
        &sqldock_mysql::SQLDOCK_HEADER,
        &sqldock_bigquery::SQLDOCK_HEADER,
    ];
    #[cfg(not(feature = "bundled"))]
    let headers: [&'static LibHeader; 0] = [];
    headers
        .into_iter()
        .filter_map(|header| start(header).inspect_err(|reason| tracing::warn!("{reason}")).ok())
        .collect()
}
