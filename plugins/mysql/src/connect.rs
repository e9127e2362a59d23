//! Reaches a server and signs in.

use std::{path::PathBuf, time::Duration};

use mysql_async::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};
use sqldock_plugin_api::{Address, Error, ErrorKind, Result, Target, TlsMode};

use crate::values::engine_error;

pub const DEFAULT_PORT: u16 = 3306;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keys that other tools put in URLs, and that change nothing here.
const IGNORED_KEYS: [&str; 17] = [
    "connecttimeout",
    "rewritebatchedstatements",
    "enabledtlsprotocols",
    "uselegacydatetimecode",
    "pooltimeout",
    "servertimezone",
    "timezone",
    "loc",
    "parsetime",
    "charset",
    "characterencoding",
    "useunicode",
    "allowpublickeyretrieval",
    "autoreconnect",
    "reconnect",
    "connectionlimit",
    "zerodatetimebehavior",
];

/// Connects to the first host that answers.
pub async fn connect(target: &Target) -> Result<Conn> {
    let mut address = Address::of(target)?;
    let tls = address.take_tls()?;
    let files = tls.root.iter().chain(tls.identity.iter().flat_map(|(certificate, key)| [certificate, key]));
    for path in files.filter(|_| tls.mode != TlsMode::Disable) {
        std::fs::File::open(path)
            .map_err(|error| Error::new(ErrorKind::Settings, format!("cannot use `{path}`: {error}")))?;
    }
    let as_host = address.hosts.first().map(|(host, _)| host.clone()).filter(|host| host.starts_with('/'));
    let socket = address.take(&["socket", "socketpath", "unixsocket"]).or(as_host);
    let keepalive_ms = address.take(&["keepalivems"]).map_or(Ok(60_000), |pause| pause.parse());
    let keepalive_ms =
        keepalive_ms.map_err(|_| Error::new(ErrorKind::Settings, "`keepalive_ms` is not a number"))?;
    // IAM tokens are sent as they are, which is safe only to a server that has proved who it is.
    let trusted = tls.mode >= TlsMode::VerifyCa || socket.is_some();
    address.take(&IGNORED_KEYS);
    address.finish()?;
    let ssl = (tls.mode != TlsMode::Disable && socket.is_none()).then(|| {
        let identity = tls.identity.map(|(certificate, key)| {
            ClientIdentity::new(PathBuf::from(certificate).into(), PathBuf::from(key).into())
        });
        SslOpts::default()
            .with_danger_accept_invalid_certs(tls.mode < TlsMode::VerifyCa)
            .with_danger_skip_domain_validation(tls.mode < TlsMode::VerifyFull)
            .with_disable_built_in_roots(tls.root.is_some())
            .with_root_certs(tls.root.into_iter().map(|path| PathBuf::from(path).into()).collect())
            .with_client_identity(identity)
    });
    let base = OptsBuilder::default()
        .user(address.user)
        .pass(address.password)
        .db_name(address.database)
        .socket(socket)
        .enable_cleartext_plugin(trusted)
        // Otherwise it moves to whatever local socket the server names.
        .prefer_socket(false)
        // A count of changed rows would confirm a guess at a hidden value.
        .client_found_rows(true)
        .tcp_keepalive((keepalive_ms > 0).then(|| Duration::from_millis(keepalive_ms.max(1_000))))
        // With both given, no query is spent on asking for them.
        .max_allowed_packet(Some(1 << 30))
        .wait_timeout(Some(28_800));
    if address.hosts.is_empty() {
        address.hosts.push(("localhost".into(), None));
    }
    let mut attempt = Err(Error::default());
    for (index, (host, port)) in address.hosts.into_iter().enumerate() {
        let name = target.tunnelled.get(index).map(|(name, _)| name.clone());
        let opts = base
            .clone()
            .ssl_opts(ssl.clone().map(|ssl| ssl.with_danger_tls_hostname_override(name)))
            .ip_or_hostname(host)
            .tcp_port(port.unwrap_or(DEFAULT_PORT));
        attempt = sign_in(opts.clone().into(), tls.mode == TlsMode::Prefer).await;
        // mysql_async forgives a wrong name only if the error's text has this word, and rustls prints the name that it
        // expected. It is a second try, since a proxy may route by the true name.
        if tls.mode == TlsMode::VerifyCa
            && attempt.as_ref().is_err_and(|error| error.message.contains("not valid for name"))
        {
            let ssl =
                ssl.clone().map(|ssl| ssl.with_danger_tls_hostname_override(Some("NotValidForName.invalid")));
            attempt = sign_in(opts.ssl_opts(ssl).into(), false).await;
        }
        if attempt.is_ok() {
            break;
        }
    }
    attempt
}

pub async fn sign_in(opts: Opts, plain_text_will_do: bool) -> Result<Conn> {
    let sign_in = async {
        match Conn::new(opts.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if plain_text_will_do => {
                Conn::new(OptsBuilder::from_opts(opts.clone()).ssl_opts(None)).await
            }
            other => other,
        }
    };
    let late = |_| {
        Err(Error::new(ErrorKind::Connection, format!("no answer within {} s", CONNECT_TIMEOUT.as_secs())))
    };
    let signed_in = tokio::time::timeout(CONNECT_TIMEOUT, sign_in).await;
    signed_in.map_or_else(late, |conn| conn.map_err(engine_error)).map_err(|mut error| {
        error.kind = ErrorKind::Connection;
        let place = opts
            .socket()
            .map_or_else(|| format!("{}:{}", opts.ip_or_hostname(), opts.tcp_port()), str::to_owned);
        error.message = format!("{place}: {}", error.message);
        error
    })
}
