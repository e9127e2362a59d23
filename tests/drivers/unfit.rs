//! A library that cannot be started, in a different way under each name that it is copied to.

#![allow(unsafe_code, clippy::panic)]

use sqldock_plugin_api::{Connection, Driver, Error, Manifest, Result, Target, export_driver};

/// As `future`, it is of another major version.
#[unsafe(no_mangle)]
pub static sqldock_future_abi_major: u32 = 2;

// As `unfit`, it panics.
export_driver!(Unfit);

#[derive(Default)]
struct Unfit;

impl Driver for Unfit {
    fn manifest(&self) -> Manifest {
        panic!("at start-up")
    }

    fn connect(&self, _: &Target) -> Result<Box<dyn Connection>> {
        Err(Error::unsupported("connecting"))
    }
}
