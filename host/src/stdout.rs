//! Keeps standard output for the host alone.

use std::{fs::File, io};

/// Takes the real standard output, and points descriptor 1 at standard error. Whatever a driver prints
/// then cannot corrupt the protocol or a result.
#[cfg(unix)]
pub fn take() -> io::Result<File> {
    use std::os::fd::AsFd;
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(own.into())
}

#[cfg(windows)]
pub fn take() -> io::Result<File> {
    use std::os::windows::io::AsHandle;
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
}
