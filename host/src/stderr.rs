//! Standard error, which some clients open and never read. Waiting on it for ever would stop every call.

use std::io::{self, Write};

use parking_lot::Mutex;

/// What a pipe that has any room takes without waiting.
const PIECE_BYTES: usize = 4096;
/// How many lines have been dropped since the last one that was taken.
static DROPPED: Mutex<u64> = Mutex::new(0);

/// Each write is a line. It waits a while for a reader that lags, and then fails until there is room again.
pub struct Stderr;

#[cfg(unix)]
fn has_room(seconds: i64) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let limit = Timespec { tv_sec: seconds, tv_nsec: 0 };
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&limit)))
        != Ok(0)
}

#[cfg(not(unix))]
fn has_room(_seconds: i64) -> bool {
    true
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut dropped = DROPPED.lock();
        let notice = (*dropped > 0)
            .then(|| format!("\n WARN {dropped} lines were dropped, since nothing read standard error\n"));
        for piece in notice.iter().map(String::as_bytes).chain(line.chunks(PIECE_BYTES)) {
            if !has_room(if *dropped > 0 { 0 } else { 3 }) {
                *dropped += 1;
                return Err(io::Error::other("nothing reads standard error"));
            }
            io::stderr().write_all(piece)?;
            *dropped = 0;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
