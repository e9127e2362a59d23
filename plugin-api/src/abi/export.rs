//! The driver's side: plain traits in, raw ones out, with panics caught at every entry.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::{
    prefix_type::PrefixTypeTrait,
    sabi_trait::TD_Opaque,
    sabi_types::RMut,
    std_types::{RBox, RSlice, RStr, RString},
};

use super::{
    Host, Module, ModuleRef, Raw, RawCancel, RawCancel_TO, RawConnection, RawConnection_TO, RawDriver,
    RawDriver_TO, RawSink_TO, Request, decode, encode,
};
use crate::{Cancel, Cell, Connection, Driver, Error, ErrorKind, Result, Sink, Statement};

/// Exports a [`Driver`](crate::Driver) that implements [`Default`] from a crate named
/// `sqldock-<name>`.
///
/// The symbols carry the crate's name, so that several drivers can be linked into one program. The
/// host finds them from the library's file name, which therefore must not change.
#[macro_export]
macro_rules! export_driver {
    ($driver:ty) => {
        #[doc(hidden)]
        #[unsafe(export_name = concat!(env!("CARGO_CRATE_NAME"), "_abi_major"))]
        pub static SQLDOCK_ABI_MAJOR: u32 = $crate::abi::MAJOR;

        #[doc(hidden)]
        #[unsafe(export_name = concat!(env!("CARGO_CRATE_NAME"), "_header"))]
        pub static SQLDOCK_HEADER: $crate::abi::abi_stable::library::LibHeader = {
            use $crate::abi::abi_stable::library;
            extern "C" fn load() -> library::RootModuleResult {
                library::__call_root_module_loader($crate::abi::root_module::<$driver>)
            }
            // SAFETY: `load` gives a `ModuleRef`, which is the layout that the header records.
            unsafe {
                library::LibHeader::from_constructor::<$crate::abi::ModuleRef>(
                    load,
                    library::CheckTypeLayout::Yes,
                )
            }
        };
    };
}

pub fn root_module<D: Driver + Default + 'static>() -> ModuleRef {
    extern "C" fn start<D: Driver + Default + 'static>(host: Host) -> Raw<RawDriver_TO<'static, RBox<()>>> {
        crate::log::CALLBACK.get_or_init(|| host.log);
        guard(|| Ok(RawDriver_TO::from_value(Exported::<dyn Driver>::new(Box::new(D::default())), TD_Opaque)))
    }
    Module { start: start::<D> }.leak_into_prefix()
}

/// A panic that crossed the boundary would end the host.
fn guard<T>(call: impl FnOnce() -> Result<T>) -> Raw<T> {
    let panicked = |_| Err(Error::new(ErrorKind::Internal, "the driver panicked"));
    let result = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(panicked);
    result.map_err(|error| encode(&error)).into()
}

/// An author's object. The option lets `Drop` run the author's destructor under [`guard`].
struct Exported<T: ?Sized>(Option<Box<T>>);

impl<T: ?Sized> Exported<T> {
    fn new(object: Box<T>) -> Self {
        Self(Some(object))
    }

    fn with<R>(&self, call: impl FnOnce(&T) -> Result<R>) -> Raw<R> {
        guard(|| call(self.0.as_deref().ok_or_else(Error::default)?))
    }

    fn with_mut<R>(&mut self, call: impl FnOnce(&mut T) -> Result<R>) -> Raw<R> {
        guard(|| call(self.0.as_deref_mut().ok_or_else(Error::default)?))
    }
}

impl<T: ?Sized> Drop for Exported<T> {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.0.take())));
    }
}

impl RawDriver for Exported<dyn Driver> {
    fn manifest(&self) -> Raw<RString> {
        self.with(|driver| Ok(encode(&driver.manifest())))
    }

    fn connect(&self, target: RStr<'_>) -> Raw<RawConnection_TO<'static, RBox<()>>> {
        self.with(|driver| {
            let connection = driver.connect(&decode(&target)?)?;
            Ok(RawConnection_TO::from_value(Exported::new(connection), TD_Opaque))
        })
    }
}

impl RawConnection for Exported<dyn Connection> {
    fn run(
        &mut self,
        sql: RStr<'_>,
        params: RSlice<'_, Cell<'_>>,
        options: RStr<'_>,
        mut sink: RawSink_TO<'_, RMut<'_, ()>>,
    ) -> Raw<RString> {
        self.with_mut(|connection| {
            let statement = Statement { sql: &sql, params: &params, options: decode(&options)? };
            connection.run(&statement, &mut sink).map(|outcome| encode(&outcome))
        })
    }

    fn load(&mut self, load: RStr<'_>, cells: RSlice<'_, Cell<'_>>) -> Raw<()> {
        self.with_mut(|connection| connection.load(&decode(&load)?, &cells))
    }

    fn estimate(&mut self, sql: RStr<'_>, params: RSlice<'_, Cell<'_>>) -> Raw<RString> {
        let statement = Statement { sql: &sql, params: &params, ..Statement::default() };
        self.with_mut(|connection| connection.estimate(&statement).map(|estimate| encode(&estimate)))
    }

    fn sample(&mut self, of: RStr<'_>, limit: u64, mut sink: RawSink_TO<'_, RMut<'_, ()>>) -> Raw<RString> {
        self.with_mut(|connection| Ok(encode(&connection.sample(&decode(&of)?, limit, &mut sink)?)))
    }

    fn canceller(&self) -> Raw<RawCancel_TO<'static, RBox<()>>> {
        self.with(|connection| Ok(RawCancel_TO::from_value(Exported::new(connection.canceller()), TD_Opaque)))
    }

    fn is_usable(&mut self) -> bool {
        self.with_mut(|connection| Ok(connection.is_usable())).unwrap_or(false)
    }

    fn ask(&mut self, request: RStr<'_>) -> Raw<RString> {
        self.with_mut(|connection| {
            Ok(match decode(&request)? {
                Request::Tables(query) => encode(&connection.tables(&query)?),
                Request::Schemas => encode(&connection.schemas()?),
                Request::Info => encode(&connection.info()?),
                Request::Routines(names) => encode(&connection.routines(&names)?),
                Request::Begin => encode(&connection.begin()?),
                Request::Commit => encode(&connection.commit()?),
                Request::Rollback => encode(&connection.rollback()?),
                Request::Health => encode(&connection.health()?),
                Request::SupposeIndex(on) => encode(&connection.suppose_index(&on)?),
            })
        })
    }
}

impl RawCancel for Exported<dyn Cancel> {
    fn cancel(&self) {
        let _ = self.with(|canceller| {
            canceller.cancel();
            Ok(())
        });
    }
}

impl Sink for RawSink_TO<'_, RMut<'_, ()>> {
    fn columns(&mut self, names: &[&str]) {
        let names: Vec<RStr<'_>> = names.iter().map(|&name| name.into()).collect();
        RawSink_TO::columns(self, names.as_slice().into());
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        RawSink_TO::row(self, cells.into())
    }
}
