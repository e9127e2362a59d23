//! Standard input and output as async streams, without a thread in between where that is possible.

use std::{fs::File, io};

use tokio::io::{AsyncRead, AsyncWrite};

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Most clients give pipes, and Node gives socket pairs.
#[cfg(unix)]
pub fn open(stdout: File) -> io::Result<(Input, Output)> {
    use std::os::{
        fd::{AsFd, OwnedFd},
        unix::fs::FileTypeExt,
    };

    use tokio::net::{UnixStream, unix::pipe};

    let socket = |file: File| {
        let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(file));
        socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))
    };
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let input: Input = match stdin.metadata()?.file_type() {
        kind if kind.is_fifo() => Box::new(pipe::Receiver::from_file(stdin)?),
        kind if kind.is_socket() => Box::new(socket(stdin)?),
        _ => Box::new(tokio::io::stdin()),
    };
    let output: Output = match stdout.metadata()?.file_type() {
        kind if kind.is_fifo() => {
            // A large reply then needs fewer turns with the client. It is fine if this fails.
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 1 << 20);
            Box::new(pipe::Sender::from_file(stdout)?)
        }
        kind if kind.is_socket() => Box::new(socket(stdout)?),
        _ => Box::new(tokio::fs::File::from_std(stdout)),
    };
    Ok((input, output))
}

#[cfg(not(unix))]
pub fn open(stdout: File) -> io::Result<(Input, Output)> {
    Ok((Box::new(tokio::io::stdin()), Box::new(tokio::fs::File::from_std(stdout))))
}
