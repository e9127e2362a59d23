//! A bounded set of connections to one database, each opened when it is first needed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use sqldock_plugin_api::{
    Cancel, Capability, Cell, Connection, Error, ErrorKind, Estimate, Finding, Info, Outcome, Routine,
    RunOptions, Schema, Selection, Sink, Statement, Table, TableQuery, abi::Imported,
};
use sqldock_policy::{Approved, Catalog};

use crate::{
    call::{Call, Hold},
    failure::{Failure, Result},
    route::Route,
    workers::{self, Lane},
};

type DriverResult<T> = sqldock_plugin_api::Result<T>;

/// How often a call that waits for a connection looks at whether it was stopped.
const WAIT_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct PoolLimits {
    pub max: usize,
    pub max_idle: usize,
    pub idle_limit: Duration,
    /// How many calls may wait for a connection.
    pub max_waiting: usize,
}

impl Default for PoolLimits {
    fn default() -> Self {
        Self { max: 5, max_idle: usize::MAX, idle_limit: Duration::from_secs(300), max_waiting: usize::MAX }
    }
}

struct Open {
    connection: Box<dyn Connection>,
    canceller: Arc<dyn Cancel>,
    last_used: Instant,
}

#[derive(Default)]
struct State {
    /// The most recently used is last.
    idle: Vec<Open>,
    busy: usize,
    waiting: usize,
    /// Whether the last attempt to connect failed.
    failing: bool,
}

pub struct Pool {
    pub driver: Arc<Imported>,
    pub route: Route,
    pub limits: PoolLimits,
    state: Mutex<State>,
    freed: Condvar,
}

/// The right to use one of a pool's connections.
pub struct Slot {
    pool: Arc<Pool>,
    freed: AtomicBool,
}

impl Slot {
    /// For a connection that ignores its cancel, so that it takes up no place for ever. Its idle neighbours are
    /// probably as dead.
    pub fn abandon(&self) {
        let idle = std::mem::take(&mut self.pool.state.lock().idle);
        workers::spawn_urgent(move || drop(idle));
        self.free();
    }

    fn free(&self) {
        if !self.freed.swap(true, Ordering::Relaxed) {
            self.pool.state.lock().busy -= 1;
            self.pool.freed.notify_one();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.free();
    }
}

impl Pool {
    pub fn new(driver: Arc<Imported>, route: Route, limits: PoolLimits) -> Arc<Self> {
        Arc::new(Self { driver, route, limits, state: Mutex::default(), freed: Condvar::new() })
    }

    /// Paces the calls that will want a connection, unless those that wait have to be counted.
    pub fn lane(&self) -> Option<Lane> {
        let lane = Lane { id: std::ptr::from_ref(self).addr(), width: self.limits.max };
        (self.limits.max_waiting == usize::MAX).then_some(lane)
    }

    pub fn status(&self) -> &'static str {
        match &*self.state.lock() {
            State { failing: true, .. } => "unreachable",
            State { busy: 0, idle, .. } if idle.is_empty() => "not open",
            _ => "open",
        }
    }

    /// Waits for a free connection, or opens one.
    pub fn session<'c>(self: &Arc<Self>, call: &'c Call) -> Result<Session<'c>> {
        let mut state = self.state.lock();
        while state.busy >= self.limits.max {
            let busy = || format!("all {} connections are busy (pool_max)", self.limits.max);
            if state.waiting >= self.limits.max_waiting {
                return Err(Failure::refused("pool_max_waiting", busy()).hint("try again in a moment"));
            }
            state.waiting += 1;
            self.freed.wait_for(&mut state, WAIT_POLL);
            state.waiting -= 1;
            call.check().map_err(|failure| failure.note("Detail", busy()))?;
        }
        state.busy += 1;
        let idle = state.idle.pop();
        drop(state);
        let slot = Arc::new(Slot { pool: self.clone(), freed: AtomicBool::new(false) });
        let idle = idle.and_then(|mut open| open.connection.is_usable().then_some(open));
        let reused = idle.is_some();
        let open = idle.map_or_else(|| self.connect(), Ok)?;
        let hold = Hold { canceller: open.canceller.clone(), slot: slot.clone() };
        let session =
            Session { open: Some(open), slot, call, reused, met_guarded_partitions: false, broken: false };
        call.hold(hold)?;
        Ok(session)
    }

    fn connect(&self) -> DriverResult<Open> {
        let connection = self.route.connect(&*self.driver);
        self.state.lock().failing = connection.is_err();
        connection.map(|connection| Open {
            canceller: connection.canceller().into(),
            connection,
            last_used: Instant::now(),
        })
    }

    /// Closes the connections that have not been used for a while or, with `all`, every idle one.
    pub fn close_idle(&self, all: bool) {
        let stale: Vec<_> = self
            .state
            .lock()
            .idle
            .extract_if(.., |open| all || open.last_used.elapsed() > self.limits.idle_limit)
            .collect();
        drop(stale);
    }
}

/// A connection on loan to one call. It takes only statements that policy has approved.
pub struct Session<'c> {
    open: Option<Open>,
    slot: Arc<Slot>,
    pub call: &'c Call,
    /// Whether it sat in the pool, where it may have died unseen.
    pub reused: bool,
    /// Whether a statement of this loan could write to a partition whose name is not to be told.
    pub met_guarded_partitions: bool,
    broken: bool,
}

impl Session<'_> {
    fn with<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> DriverResult<T>) -> DriverResult<T> {
        let result =
            self.open.as_mut().map_or_else(|| Err(Error::default()), |open| work(&mut *open.connection));
        // The server may not know that its client has gone, and would run on.
        if let Some(open) = &self.open
            && !self.broken
            && result.as_ref().is_err_and(|error| error.kind == ErrorKind::Connection && !error.not_run)
        {
            let canceller = open.canceller.clone();
            workers::spawn_urgent(move || canceller.cancel());
        }
        self.broken |= result
            .as_ref()
            .is_err_and(|error| matches!(error.kind, ErrorKind::Connection | ErrorKind::Internal));
        result
    }

    /// Like `with`, but nothing new starts once the call has been stopped.
    fn unless_stopped<T>(
        &mut self,
        work: impl FnOnce(&mut dyn Connection) -> DriverResult<T>,
    ) -> DriverResult<T> {
        self.call.check().map_err(|_| Error::new(ErrorKind::Interrupted, "the call was stopped"))?;
        self.with(work)
    }

    pub fn run(
        &mut self,
        statement: &Approved<'_>,
        params: &[Cell<'_>],
        options: RunOptions,
        sink: &mut dyn Sink,
    ) -> DriverResult<Outcome> {
        self.met_guarded_partitions |= statement.meets_guarded_partitions();
        self.unless_stopped(|connection| {
            connection.run(&Statement { sql: statement.sql(), params, options }, sink)
        })
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.slot.pool.driver.manifest.has(capability)
    }

    pub fn estimate(&mut self, statement: &Approved<'_>, params: &[Cell<'_>]) -> DriverResult<Estimate> {
        let statement = Statement { sql: statement.sql(), params, ..Statement::default() };
        self.unless_stopped(|connection| connection.estimate(&statement))
    }

    /// Reads a table's first rows, in place of the query that was approved for them.
    pub fn sample(
        &mut self,
        _query: &Approved<'_>,
        of: &Selection,
        limit: u64,
        sink: &mut dyn Sink,
    ) -> DriverResult<Outcome> {
        self.unless_stopped(|connection| connection.sample(of, limit, sink))
    }

    pub fn begin(&mut self) -> DriverResult<()> {
        self.unless_stopped(|connection| connection.begin())
    }

    pub fn commit(&mut self) -> DriverResult<()> {
        self.with(|connection| connection.commit())
    }

    pub fn rollback(&mut self) -> DriverResult<()> {
        self.with(|connection| connection.rollback())
    }

    /// Loads rows in bulk, in place of the INSERT that was approved for them.
    pub fn load(&mut self, insert: &Approved<'_>, load: &Selection, cells: &[Cell<'_>]) -> DriverResult<()> {
        self.met_guarded_partitions |= insert.meets_guarded_partitions();
        self.unless_stopped(|connection| connection.load(load, cells))
    }

    pub fn schemas(&mut self) -> DriverResult<Vec<Schema>> {
        self.unless_stopped(|connection| connection.schemas())
    }

    pub fn health(&mut self) -> DriverResult<Vec<Finding>> {
        self.unless_stopped(|connection| connection.health())
    }

    pub fn suppose_index(&mut self, on: &Selection) -> DriverResult<()> {
        self.unless_stopped(|connection| connection.suppose_index(on))
    }

    pub fn info(&mut self) -> DriverResult<Info> {
        self.unless_stopped(|connection| connection.info())
    }
}

impl Catalog for Session<'_> {
    fn tables(&mut self, query: &TableQuery) -> DriverResult<Vec<Table>> {
        self.unless_stopped(|connection| connection.tables(query))
    }

    fn routines(&mut self, names: &[String]) -> DriverResult<Vec<Routine>> {
        self.unless_stopped(|connection| connection.routines(names))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let cancelled = self.call.release();
        if let Some(mut open) = self.open.take()
            && !(cancelled || self.broken || std::thread::panicking())
            && open.connection.is_usable()
        {
            open.last_used = Instant::now();
            let pool = &self.slot.pool;
            let mut state = pool.state.lock();
            if state.idle.len() < pool.limits.max_idle {
                state.idle.push(open);
            }
        }
        self.slot.free();
    }
}
