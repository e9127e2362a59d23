//! Reaches a server and signs in, keeping the socket.

use std::{
    cell::Cell,
    future::{Ready, ready},
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::BytesMut;
use sqldock_plugin_api::{Address, Error, ErrorKind, Result, Target, Tls, TlsMode};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};
use tokio_postgres::{
    CancelToken, Config,
    config::{self, SslMode, SslNegotiation},
    tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::home;

pub const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_SECONDS: u64 = 10;
/// Keys that other tools put in URLs, and that change nothing here.
const IGNORED_KEYS: [&str; 17] = [
    "keepalivesidle",
    "keepalivesinterval",
    "keepalivescount",
    "sslcompression",
    "preparethreshold",
    "statementcachesize",
    "loadbalancehosts",
    "pgbouncer",
    "connectionlimit",
    "pooltimeout",
    "supa",
    "gssencmode",
    "sslsni",
    "sslnegotiation",
    "clientencoding",
    "keepalives",
    "fallbackapplicationname",
];

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
pub type Socket = Box<dyn Stream>;

/// Everything needed to connect, read from a target.
pub struct Settings {
    pub servers: Vec<Server>,
    /// Conditions in SQL on the server to pick, each tried on all servers. An empty one fits any.
    pub wanted: &'static [&'static str],
    config: Config,
}

impl Settings {
    pub fn of(target: &Target) -> Result<Self> {
        let bad = |message: &str| Error::new(ErrorKind::Settings, message);
        let mut address = Address::of(target)?;
        home::add_certificates(&mut address);
        let tls = address.take_tls()?;
        let mut config = Config::new();
        // Encryption is settled before tokio-postgres gets the socket: see `Settled`.
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        config.application_name(address.take(&["applicationname"]).unwrap_or_else(|| "sqldock".into()));
        let own_name = || std::env::var("USER").or_else(|_| std::env::var("USERNAME")).ok();
        let user = address.user.take().or_else(own_name).ok_or_else(|| bad("the URL names no user"))?;
        let database = address.take(&["dbname"]).or(address.database.take()).unwrap_or_else(|| user.clone());
        let passfile = address.take(&["passfile"]);
        config.user(&user).dbname(&database);
        let wanted = match address.take(&["targetsessionattrs"]).as_deref() {
            None | Some("any") => &[""][..],
            Some("read-write") => {
                &["current_setting('default_transaction_read_only') = 'off' AND NOT pg_is_in_recovery()"]
            }
            Some("read-only") => {
                &["current_setting('default_transaction_read_only') = 'on' OR pg_is_in_recovery()"]
            }
            Some("primary") => &["NOT pg_is_in_recovery()"],
            Some("standby") => &["pg_is_in_recovery()"],
            Some("prefer-standby") => &["pg_is_in_recovery()", ""],
            Some(_) => {
                return Err(bad(
                    "`target_session_attrs` must be any, read-write, read-only, primary, standby or prefer-standby",
                ));
            }
        };
        let schema = address.take(&["schema", "currentschema"]).filter(|schema| schema != "public");
        let schema = schema
            .map(|schema| format!("-c search_path={}", schema.replace('\\', "\\\\").replace(' ', "\\ ")));
        let options: Vec<_> = address.take(&["options"]).into_iter().chain(schema).collect();
        if !options.is_empty() {
            config.options(options.join(" "));
        }
        config.channel_binding(match address.take(&["channelbinding"]).as_deref() {
            Some("disable") => config::ChannelBinding::Disable,
            Some("prefer") | None => config::ChannelBinding::Prefer,
            Some("require") => config::ChannelBinding::Require,
            Some(_) => return Err(bad("`channel_binding` must be disable, prefer or require")),
        });
        let seconds = address.take(&["connecttimeout"]).map(|seconds| seconds.parse());
        let seconds = seconds.transpose().map_err(|_| bad("`connect_timeout` is not a number"))?;
        let timeout =
            Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(DEFAULT_CONNECT_SECONDS));
        let port = address
            .take(&["port"])
            .map(|port| port.parse())
            .transpose()
            .map_err(|_| bad("`port` is not a number"))?;
        if let Some(host) = address.take(&["host"]) {
            address.hosts = vec![(host, address.hosts.first().and_then(|(_, port)| *port))];
        }
        address.take(&IGNORED_KEYS);
        address.finish()?;
        if address.hosts.is_empty() {
            address.hosts.push(("localhost".into(), None));
        }
        let server = |(index, (host, own)): (usize, (String, Option<u16>))| {
            let port = port.or(own).unwrap_or(DEFAULT_PORT);
            let (name, real_port) =
                target.tunnelled.get(index).cloned().unwrap_or_else(|| (host.clone(), port));
            let kept =
                || home::password(passfile.as_deref(), [&name, &real_port.to_string(), &database, &user]);
            Server {
                password: address.password.clone().or_else(kept),
                host,
                port,
                name,
                tls: tls.clone(),
                timeout,
            }
        };
        Ok(Self { servers: address.hosts.iter().cloned().enumerate().map(server).collect(), wanted, config })
    }

    pub async fn sign_in(&self, server: &Server) -> Result<(Socket, CancelToken, Option<SocketAddr>)> {
        match self.try_sign_in(server).await {
            // The server's rules may admit only plain text, with which `prefer` is content.
            Err(error) if server.tls.mode == TlsMode::Prefer && error.code.as_deref() == Some("28000") => {
                let mut plain = server.clone();
                plain.tls.mode = TlsMode::Disable;
                self.try_sign_in(&plain).await.map_err(|_| error)
            }
            other => other,
        }
    }

    async fn try_sign_in(&self, server: &Server) -> Result<(Socket, CancelToken, Option<SocketAddr>)> {
        let sign_in = async {
            let (mut socket, binding, own_address) = server.dial().await?;
            let mut config = self.config.clone();
            if let Some(password) = &server.password {
                config.password(password);
            }
            let (client, _) =
                config.connect_raw(&mut socket, Settled(binding)).await.map_err(client_error)?;
            let token = client.cancel_token();
            Ok((socket, token, own_address))
        };
        server.in_time(sign_in).await.map_err(|mut error| {
            error.message = format!("{}:{}: {}", server.host, server.port, error.message);
            error
        })
    }
}

#[derive(Clone)]
pub struct Server {
    host: String,
    port: u16,
    /// What its certificate must say, which behind a tunnel is not `host`.
    name: String,
    password: Option<String>,
    tls: Tls,
    pub timeout: Duration,
}

impl Server {
    pub async fn cancel(&self, token: &CancelToken) -> Result<()> {
        self.in_time(async {
            let (mut socket, binding, _) = self.dial().await?;
            token.cancel_query_raw(&mut socket, Settled(binding)).await.map_err(client_error)?;
            // PgBouncer drops a request whose sender hangs up first, and 1.18 can crash.
            let _ = socket.read_u8().await;
            Ok(())
        })
        .await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Error::new(ErrorKind::Connection, format!("no answer within {} s", self.timeout.as_secs()));
        tokio::time::timeout(self.timeout, work).await.map_err(late)?
    }

    async fn dial(&self) -> Result<(Socket, ChannelBinding, Option<SocketAddr>)> {
        #[cfg(unix)]
        if self.host.starts_with('/') {
            let socket =
                tokio::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", self.host, self.port)).await?;
            return Ok((Box::new(socket), ChannelBinding::none(), None));
        }
        let mut socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let own_address = socket.local_addr().ok();
        if self.tls.mode != TlsMode::Disable {
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            if socket.read_u8().await? == b'S' {
                let mut connector = MakeRustlsConnect::new(crate::tls::client_config(&self.tls)?);
                let Ok(connector) = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, &self.name);
                let socket = connector.connect(socket).await?;
                let binding = socket.channel_binding();
                return Ok((Box::new(socket), binding, own_address));
            }
            if self.tls.mode != TlsMode::Prefer {
                return Err(Error::new(
                    ErrorKind::Connection,
                    "the server does not offer TLS, which the settings require",
                ));
            }
        }
        Ok((Box::new(socket), ChannelBinding::none(), own_address))
    }
}

/// tokio-postgres displays a server's error as two generic words, and keeps the cause apart.
fn client_error(error: tokio_postgres::Error) -> Error {
    let message = match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    let mut failure = Error::new(ErrorKind::Connection, message);
    failure.code = error.code().map(|code| code.code().to_owned());
    failure
}

/// Stands in for a TLS connector on a socket whose encryption is already settled. That lets
/// tokio-postgres borrow the socket instead of owning it, and still bind SCRAM to the channel.
struct Settled(ChannelBinding);

struct SettledStream<S>(S, Cell<Option<ChannelBinding>>);

impl<S: Stream> TlsConnect<S> for Settled {
    type Stream = SettledStream<S>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Stream>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(SettledStream(socket, Cell::new(Some(self.0)))))
    }
}

impl<S: Stream> TlsStream for SettledStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.1.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl<S: Stream> AsyncRead for SettledStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<S: Stream> AsyncWrite for SettledStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    /// The socket is only lent, and its owner closes it.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
