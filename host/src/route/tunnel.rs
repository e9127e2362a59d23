//! Ports on loopback that lead through an SSH server. They open on first use, and stay the same when the SSH
//! session is made anew.

use std::{
    io,
    sync::{Arc, mpsc},
};

use parking_lot::Mutex;
use russh::client::Handle;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ssh::{KeyCheck, Ssh};

pub struct Tunnel {
    shared: Arc<Shared>,
    /// The hosts and ports that it leads to.
    pub ends: Vec<(String, u16)>,
    running: Mutex<Option<Running>>,
}

struct Running {
    /// The near ends, as in a URL.
    hosts: String,
    runtime: tokio::runtime::Handle,
    _stop: DropGuard,
}

struct Shared {
    ssh: Ssh,
    session: tokio::sync::Mutex<Option<Arc<Handle<KeyCheck>>>>,
    failure: Mutex<Option<String>>,
}

impl Tunnel {
    pub fn new(ssh: Ssh, ends: Vec<(String, u16)>) -> Self {
        Self {
            shared: Arc::new(Shared { ssh, session: Default::default(), failure: Mutex::default() }),
            ends,
            running: Mutex::default(),
        }
    }

    /// Sees to it that the SSH session stands, and gives the hosts to dial.
    pub fn open(&self) -> Result<String, String> {
        let (sender, result) = mpsc::channel();
        let mut running = self.running.lock();
        let started = running
            .take()
            .map_or_else(|| self.start(), Ok)
            .map_err(|error| format!("cannot open a port for the SSH tunnel: {error}"))?;
        let (shared, hosts) = (self.shared.clone(), started.hosts.clone());
        running.insert(started).runtime.spawn(async move { sender.send(shared.session().await.map(drop)) });
        drop(running);
        result.recv().map_err(|error| error.to_string())?.map(|()| hosts)
    }

    /// Why the last connection was not passed on. A driver sees only that it was closed.
    pub fn last_failure(&self) -> Option<String> {
        self.shared.failure.lock().take()
    }

    /// The tunnel has a thread of its own, so that it moves bytes while every worker waits for them.
    fn start(&self) -> io::Result<Running> {
        let (runtime, mut hosts) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Vec::new());
        for end in &self.ends {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
            hosts.push(listener.local_addr()?.to_string());
            runtime.spawn(self.shared.clone().serve(listener, end.clone()));
        }
        let stop = CancellationToken::new();
        let running = Running {
            hosts: hosts.join(","),
            runtime: runtime.handle().clone(),
            _stop: stop.clone().drop_guard(),
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(stop.cancelled())).map(|_| running)
    }
}

impl Shared {
    async fn session(&self) -> Result<Arc<Handle<KeyCheck>>, String> {
        let mut session = self.session.lock().await;
        match session.as_ref().filter(|session| !session.is_closed()) {
            Some(open) => Ok(open.clone()),
            None => Ok(session.insert(Arc::new(self.ssh.sign_in().await?)).clone()),
        }
    }

    async fn serve(self: Arc<Self>, listener: TcpListener, end: (String, u16)) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => _ = tokio::spawn(self.clone().pass_on(socket, end.clone())),
                // As when descriptors have run out.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }

    async fn pass_on(self: Arc<Self>, mut socket: TcpStream, (host, port): (String, u16)) {
        let opened = async {
            let channel = self
                .session()
                .await?
                .channel_open_direct_tcpip(host.as_str(), port.into(), "127.0.0.1", 0)
                .await;
            channel.map_err(|error| format!("the SSH server did not connect to {host}:{port}: {error}"))
        };
        let _ = socket.set_nodelay(true);
        match opened.await {
            Ok(channel) => {
                _ = tokio::io::copy_bidirectional_with_sizes(
                    &mut socket,
                    &mut channel.into_stream(),
                    32 << 10,
                    32 << 10,
                )
                .await
            }
            Err(why) => *self.failure.lock() = Some(why),
        }
    }
}
