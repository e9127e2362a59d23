//! A TCP proxy on loopback, which stands for a database that goes down and comes back.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use super::Db;

#[derive(Default)]
struct State {
    down: bool,
    sockets: Vec<TcpStream>,
    accepted: usize,
    /// Once the client has sent this, it hears nothing more.
    cut_after: Option<Vec<u8>>,
}

pub struct Proxy {
    /// The database's URL through the proxy, in plain text.
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(db: &Db) -> Self {
        let (listener, url) = (TcpListener::bind("127.0.0.1:0").unwrap(), db.url());
        let server = url.rsplit('@').next().unwrap().split('/').next().unwrap().to_owned();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                state.accepted += 1;
                if !state.down {
                    let server = TcpStream::connect(&server).unwrap();
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        from.set_nodelay(true).unwrap();
                        let (from, to, shared) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                        std::thread::spawn(move || relay(from, to, &shared));
                    }
                    state.sockets.extend([client, server]);
                }
            }
        });
        Self { url, state }
    }

    /// Going down cuts every connection.
    pub fn set_down(&self, down: bool) {
        let mut state = self.state.lock().unwrap();
        state.down = down;
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    /// Cuts a connection right after these bytes have been passed on.
    pub fn cut_after(&self, bytes: &str) {
        self.state.lock().unwrap().cut_after = Some(bytes.into());
    }

    pub fn accepted(&self) -> usize {
        self.state.lock().unwrap().accepted
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, state: &Mutex<State>) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let holds =
            |marker: &mut Vec<u8>| buffer[..count].windows(marker.len()).any(|window| window == marker);
        let last = state.lock().unwrap().cut_after.take_if(holds).is_some();
        if last {
            let _ = from.shutdown(Shutdown::Both);
        }
        if to.write_all(&buffer[..count]).is_err() || last {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
