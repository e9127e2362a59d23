//! The runtime, and the threads on which calls block.

use std::io;

/// SQLite recurses over an expression on its caller's stack.
const STACK_BYTES: usize = 8 << 20;

/// Runs `main` to its end. Calls that are still blocked then are left to the end of the process.
pub fn run<T: Send + 'static>(main: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(main);
    runtime.shutdown_background();
    Ok(result)
}

/// Runs blocking work. It gives None if the work panics.
pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Option<T>> + Unpin {
    let handle = tokio::task::spawn_blocking(work);
    Box::pin(async { handle.await.ok() })
}
