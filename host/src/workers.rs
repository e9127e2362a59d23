//! The runtime, and the threads on which calls block.
//!
//! Waking another thread costs more than a key lookup does. So the workers take turns at driving the async
//! runtime, and the one that reads a request leaves the runtime, runs the call itself, and comes back to
//! write the reply. If it stays away for a millisecond, a watcher has another worker take over.

use std::{
    collections::VecDeque,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{LazyLock, OnceLock, mpsc},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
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
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    running: usize,
    /// Whether a worker is driving the runtime.
    driven: bool,
    /// How many times one has left it.
    turns: u64,
    finished: bool,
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
    let (sender, result) = oneshot::channel();
    SHARED.state.lock().jobs.push_back(Box::new(move || _ = sender.send(work())));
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

fn work() {
    let Some(runtime) = RUNTIME.get() else { return };
    let mut state = SHARED.state.lock();
    loop {
        if let Some(job) = (state.running < MAX_RUNNING).then(|| state.jobs.pop_front()).flatten() {
            state.running += 1;
            let more = !state.jobs.is_empty();
            drop(state);
            if more {
                call_for_help();
            }
            let _ = catch_unwind(AssertUnwindSafe(job));
            state = SHARED.state.lock();
            state.running -= 1;
        } else if !state.driven {
            state.driven = true;
            drop(state);
            runtime.block_on(SHARED.job_added.notified());
            state = SHARED.state.lock();
            (state.driven, state.turns) = (false, state.turns + 1);
            SHARED.wake_watcher.notify_one();
        } else if SHARED.wake_worker.wait_for(&mut state, IDLE_LIMIT).timed_out() {
            return;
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
        if state.driven && quiet > QUIET_TICKS {
            SHARED.wake_watcher.wait(&mut state);
            continue;
        }
        let abandoned = !state.driven && quiet > 0;
        drop(state);
        if abandoned {
            call_for_help();
        }
        std::thread::sleep(TICK);
    }
}
