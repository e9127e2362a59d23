//! The runtime, and the threads on which calls block.
//!
//! Waking another thread costs more than a key lookup does. So the workers take turns at driving the async
//! runtime, and the one that reads a request leaves the runtime, runs the call itself, and comes back to
//! write the reply. If it stays away for a millisecond, a watcher has another worker take over.
//!
//! Under load, calls queue in their pool's lane and not on threads. A worker that ends one goes on to the next,
//! after a single turn of the runtime if replies are due. So a thread sleeps only while its database works.

use std::{
    collections::VecDeque,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{LazyLock, OnceLock, mpsc},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::{
    runtime::Runtime,
    sync::{Notify, oneshot},
};

/// SQLite recurses over an expression on its caller's stack.
const STACK_BYTES: usize = 8 << 20;
/// Calls beyond this many wait their turn. One thread more drives the runtime.
const MAX_RUNNING: usize = 512;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(1);
/// After this many ticks with no call, the watcher sleeps until the next one.
const QUIET_TICKS: u32 = 20;
/// After this long in a full lane, a job gets a thread all the same. It may need no connection, or be stopped.
/// A job that runs for longer gives up its place, since it may be stuck.
const LANE_WAIT: Duration = Duration::from_millis(25);
/// How many replies may share a turn of the runtime. Several at once cost much less each.
const MAX_BATCH: usize = 8;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static SHARED: LazyLock<Shared> = LazyLock::new(Shared::default);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Calls the driving worker away from the runtime.
    job_added: Notify,
    wake_worker: Condvar,
    wake_watcher: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The lane and start of each job that runs.
    running: Vec<(Option<Lane>, Instant)>,
    /// Whether a worker is driving the runtime.
    driven: bool,
    /// How many times one has left it.
    turns: u64,
    /// How many jobs have ended since one last entered it.
    ended: usize,
    finished: bool,
}

/// Jobs of which only so many can make progress at once.
#[derive(Clone, Copy, PartialEq)]
pub struct Lane {
    pub id: usize,
    pub width: usize,
}

struct Job {
    work: Box<dyn FnOnce() + Send>,
    lane: Option<Lane>,
    queued: Instant,
}

impl State {
    /// The place of the first job that may start.
    fn next_job(&self) -> Option<usize> {
        let oldest = self.jobs.front().filter(|_| self.running.len() < MAX_RUNNING)?;
        let (now, mut full) = (Instant::now(), Vec::new());
        let is_recent = |since: Instant| now - since < LANE_WAIT;
        let mut is_full = |lane: Lane| {
            let counted =
                self.running.iter().filter(|(own, started)| *own == Some(lane) && is_recent(*started));
            if !full.contains(&lane) && counted.count() >= lane.width {
                full.push(lane);
            }
            full.contains(&lane)
        };
        match is_recent(oldest.queued) {
            true => self.jobs.iter().position(|job| !job.lane.is_some_and(&mut is_full)),
            false => Some(0),
        }
    }
}

/// Runs `main` to its end, once in a process. Calls that are still blocked then are left behind.
pub fn run<T: Send + 'static>(main: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let runtime = RUNTIME.get_or_init(|| runtime);
    let (sender, result) = mpsc::channel();
    let main = runtime.spawn(main);
    runtime.spawn(async move {
        let _ = sender.send(main.await);
        SHARED.state.lock().finished = true;
        SHARED.wake_watcher.notify_one();
    });
    start_worker()?;
    watch();
    result.recv().map_err(io::Error::other)?.map_err(io::Error::other)
}

/// Runs blocking work, whether or not its result is awaited. That is None if the work panics.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> + Unpin {
    spawn_in(None, work)
}

/// The same, as soon as there is room in its lane.
pub fn spawn_in<T: Send + 'static>(
    lane: Option<Lane>,
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> + Unpin {
    let (sender, result) = oneshot::channel();
    let job = Job { work: Box::new(move || _ = sender.send(work())), lane, queued: Instant::now() };
    SHARED.state.lock().jobs.push_back(job);
    SHARED.job_added.notify_one();
    Box::pin(async { result.await.ok() })
}

/// Has the runtime run a task, from any thread. A terminal command that needs no runtime goes without.
pub fn in_background(task: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.get().map(|runtime| runtime.spawn(task));
}

/// Runs work that must not wait behind blocked calls, such as cancelling one of them.
pub fn spawn_urgent(work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().spawn(work) {
        tracing::warn!("cannot start a thread: {error}");
    }
}

fn start_worker() -> io::Result<()> {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

fn call_for_help() {
    if !SHARED.wake_worker.notify_one()
        && let Err(error) = start_worker()
    {
        tracing::warn!("cannot start a thread: {error}");
    }
}

fn drive(runtime: &Runtime, state: &mut MutexGuard<'_, State>, until: impl Future<Output = ()>) {
    (state.driven, state.ended) = (true, 0);
    MutexGuard::unlocked(state, || runtime.block_on(until));
    (state.driven, state.turns) = (false, state.turns + 1);
    SHARED.wake_watcher.notify_one();
}

fn work() {
    let Some(runtime) = RUNTIME.get() else { return };
    let (mut state, mut owes_reply, mut has_driven) = (SHARED.state.lock(), false, false);
    loop {
        if let Some(Job { work, lane, .. }) = state.next_job().and_then(|at| state.jobs.remove(at)) {
            let place = (lane, Instant::now());
            state.running.push(place);
            // The longer the queue, the less it matters that a reply waits for a few others.
            if owes_reply && !state.driven && state.ended >= (state.jobs.len() / 4).min(MAX_BATCH) {
                drive(runtime, &mut state, tokio::task::yield_now());
            }
            let more = state.next_job().is_some();
            MutexGuard::unlocked(&mut state, || {
                if more {
                    call_for_help();
                }
                let _ = catch_unwind(AssertUnwindSafe(work));
            });
            let own = state.running.iter().position(|other| *other == place);
            own.map(|at| state.running.swap_remove(at));
            state.ended += 1;
            (owes_reply, has_driven) = (true, false);
        } else if !state.driven && (!has_driven || state.jobs.is_empty()) {
            // One that has just queued a job leaves the runtime to the workers that end theirs.
            drive(runtime, &mut state, SHARED.job_added.notified());
            (owes_reply, has_driven) = (false, true);
        } else if SHARED.wake_worker.wait_for(&mut state, IDLE_LIMIT).timed_out() {
            return;
        } else {
            (owes_reply, has_driven) = (false, false);
        }
    }
}

/// Sees to it that the runtime is never left alone for long.
fn watch() {
    let (mut seen, mut quiet) = (0, 0);
    loop {
        let mut state = SHARED.state.lock();
        if state.finished {
            return;
        }
        quiet = if state.turns == seen { quiet + 1 } else { 0 };
        seen = state.turns;
        if state.driven && quiet > QUIET_TICKS && state.jobs.is_empty() {
            SHARED.wake_watcher.wait(&mut state);
            continue;
        }
        let abandoned = (!state.driven && quiet > 0)
            || state.next_job().is_some_and(|at| state.jobs[at].queued.elapsed() > LANE_WAIT);
        drop(state);
        if abandoned {
            call_for_help();
        }
        std::thread::sleep(TICK);
    }
}
