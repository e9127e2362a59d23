//! The host's side: a library's raw objects, behind the same traits that its author wrote.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::{
    StableAbi,
    abi_stability::abi_checking::{CheckingGlobals, check_layout_compatibility_with_globals},
    library::LibHeader,
    sabi_trait::TD_Opaque,
    sabi_types::RMut,
    std_types::{RBox, RSlice, RStr, RString},
};
use serde::de::DeserializeOwned;

use super::{
    Host, ModuleRef, Raw, RawConnection_TO, RawDriver_TO, RawSink, RawSink_TO, Request, decode, encode,
};
use crate::{
    Cancel, Cell, Connection, Driver, Error, ErrorKind, Estimate, Finding, Info, Manifest, Outcome, Result,
    Routine, Schema, Selection, Sink, Statement, Table, TableQuery, Target,
};

/// A started driver.
pub struct Imported {
    raw: RawDriver_TO<'static, RBox<()>>,
    pub manifest: Manifest,
}

/// Checks a library's layout and starts its driver.
///
/// abi_stable's own loader refuses any library older than the host, and keeps one library for the
/// whole process. So the layout is checked here, in both directions.
pub fn import(header: &'static LibHeader, host: Host) -> Result<Imported> {
    let mismatch = || {
        Error::new(ErrorKind::Unsupported, "its interface differs from sqldock-plugin-api 1")
            .with_hint("rebuild it against an unmodified release of sqldock-plugin-api 1.x")
    };
    let (ours, theirs) = (ModuleRef::LAYOUT, header.layout().ok_or_else(mismatch)?);
    let fits =
        |older, newer| check_layout_compatibility_with_globals(older, newer, &CheckingGlobals::new()).is_ok();
    if !fits(ours, theirs) && !fits(theirs, ours) {
        return Err(mismatch());
    }
    // SAFETY: one layout is a prefix of the other, and later fields are read only when present.
    let module = unsafe { header.unchecked_layout::<ModuleRef>() }
        .map_err(|error| Error::new(ErrorKind::Internal, error))?;
    let raw = unwrap(module.start()(host))?;
    let manifest = decode(&unwrap(raw.manifest())?)?;
    Ok(Imported { raw, manifest })
}

fn unwrap<T>(raw: Raw<T>) -> Result<T> {
    raw.into_result().map_err(|json| decode(&json).unwrap_or_else(|error| error))
}

impl Driver for Imported {
    fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        Ok(Box::new(ImportedConnection(unwrap(self.raw.connect(encode(target).as_rstr()))?)))
    }
}

struct ImportedConnection(RawConnection_TO<'static, RBox<()>>);

impl ImportedConnection {
    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        decode(&unwrap(self.0.ask(encode(request).as_rstr()))?)
    }
}

impl Connection for ImportedConnection {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let options = encode(&statement.options);
        lend(sink, |sink| self.0.run(statement.sql.into(), statement.params.into(), options.as_rstr(), sink))
    }

    fn estimate(&mut self, statement: &Statement<'_>) -> Result<Estimate> {
        decode(&unwrap(self.0.estimate(statement.sql.into(), statement.params.into()))?)
    }

    fn sample(&mut self, of: &Selection, limit: u64, sink: &mut dyn Sink) -> Result<Outcome> {
        lend(sink, |sink| self.0.sample(encode(of).as_rstr(), limit, sink))
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        // A connection that cannot be cancelled is abandoned at its deadline.
        let raw = self.0.canceller().ok();
        Box::new(move || {
            if let Some(raw) = raw.as_ref().into_option() {
                raw.cancel();
            }
        })
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        self.ask(&Request::Tables(query.clone()))
    }

    fn is_usable(&mut self) -> bool {
        self.0.is_usable()
    }

    fn schemas(&mut self) -> Result<Vec<Schema>> {
        self.ask(&Request::Schemas)
    }

    fn info(&mut self) -> Result<Info> {
        self.ask(&Request::Info)
    }

    fn routines(&mut self, names: &[String]) -> Result<Vec<Routine>> {
        self.ask(&Request::Routines(names.to_vec()))
    }

    fn begin(&mut self) -> Result<()> {
        self.ask(&Request::Begin)
    }

    fn commit(&mut self) -> Result<()> {
        self.ask(&Request::Commit)
    }

    fn rollback(&mut self) -> Result<()> {
        self.ask(&Request::Rollback)
    }

    fn health(&mut self) -> Result<Vec<Finding>> {
        self.ask(&Request::Health)
    }

    fn suppose_index(&mut self, on: &Selection) -> Result<()> {
        self.ask(&Request::SupposeIndex(on.clone()))
    }

    fn load(&mut self, load: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        unwrap(self.0.load(encode(load).as_rstr(), cells.into()))
    }
}

fn lend(
    sink: &mut dyn Sink,
    call: impl FnOnce(RawSink_TO<'_, RMut<'_, ()>>) -> Raw<RString>,
) -> Result<Outcome> {
    let mut lent = LentSink { sink, panicked: false };
    let outcome = call(RawSink_TO::from_ptr(&mut lent, TD_Opaque));
    if lent.panicked {
        return Err(Error::new(ErrorKind::Internal, "the host failed while taking rows"));
    }
    decode(&unwrap(outcome)?)
}

/// The host's sink while a driver holds it. Its panics must not cross either.
struct LentSink<'a> {
    sink: &'a mut dyn Sink,
    panicked: bool,
}

impl RawSink for LentSink<'_> {
    fn columns(&mut self, names: RSlice<'_, RStr<'_>>) {
        let names: Vec<&str> = names.iter().map(RStr::as_str).collect();
        self.panicked |= catch_unwind(AssertUnwindSafe(|| self.sink.columns(&names))).is_err();
    }

    fn row(&mut self, cells: RSlice<'_, Cell<'_>>) -> bool {
        let more = catch_unwind(AssertUnwindSafe(|| self.sink.row(&cells)));
        self.panicked |= more.is_err();
        more.unwrap_or(false)
    }
}
