//! Signs in to an SSH server, once its key has been checked.

use std::{
    io,
    path::PathBuf,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use russh::{
    client::{self, Handle},
    keys::{self, HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};

use super::Secret;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{TcpStream, tcp::OwnedReadHalf},
};

const SIGN_IN_LIMIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Ssh {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Without one, the agent is asked and then the usual keys are tried.
    pub key: Option<PathBuf>,
    pub passphrase: Option<Secret>,
    pub agent: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    /// A fingerprint such as `SHA256:..`, in place of `known_hosts`.
    pub host_key: Option<String>,
}

/// Accepts the server's key if it is one of these, or has this fingerprint.
pub struct KeyCheck(Vec<PublicKey>, Option<String>);

pub struct Refused(String);

impl<E: std::error::Error> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl std::fmt::Debug for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl client::Handler for KeyCheck {
    type Error = Refused;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Refused> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        if self.1.as_ref() == Some(&fingerprint)
            || self.0.iter().any(|known| known.key_data() == key.key_data())
        {
            return Ok(true);
        }
        Err(Refused(match self.0.is_empty() && self.1.is_none() {
            true => format!(
                "its host key {fingerprint} is not known; if that is right, connect once with ssh or set `host_key`"
            ),
            false => format!("its host key {fingerprint} is not the one that is on record"),
        }))
    }
}

fn in_ssh_folder(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".ssh").join(name)
}

impl Ssh {
    pub async fn sign_in(&self) -> Result<Handle<KeyCheck>, String> {
        let signed_in = tokio::time::timeout(SIGN_IN_LIMIT, self.try_sign_in())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        signed_in.map_err(|Refused(why)| {
            format!("the SSH tunnel through {}:{} failed: {why}", self.host, self.port)
        })
    }

    fn known_keys(&self) -> Result<Vec<PublicKey>, Refused> {
        let path = self.known_hosts.clone().unwrap_or_else(|| in_ssh_folder("known_hosts"));
        // The library passes over this mark.
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let is_revoked = |key: &PublicKey| {
            let line = key.to_openssh().unwrap_or_default();
            text.lines().any(|entry| {
                entry.starts_with("@revoked")
                    && line.split(' ').nth(1).is_some_and(|data| entry.contains(data))
            })
        };
        let found = keys::known_hosts::known_host_keys_path(&self.host, self.port, &path)?;
        Ok(found.into_iter().map(|(_, key)| key).filter(|key| !is_revoked(key)).collect())
    }

    async fn try_sign_in(&self) -> Result<Handle<KeyCheck>, Refused> {
        let known = if self.host_key.is_some() { Vec::new() } else { self.known_keys()? };
        let mut config = client::Config::default();

        config.keepalive_interval = Some(Duration::from_secs(15));
        // A server has several keys, and must be asked for one that is on record.
        let same_kind = |key: &PublicKey, algorithm: &keys::Algorithm| {
            key.algorithm() == *algorithm || (key.algorithm().is_rsa() && algorithm.clone().is_rsa())
        };
        config
            .preferred
            .key
            .to_mut()
            .sort_by_key(|algorithm| !known.iter().any(|key| same_kind(key, algorithm)));
        let check = KeyCheck(known, self.host_key.clone());
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let (reader, writer) = socket.into_split();
        let mut session =
            client::connect_stream(Arc::new(config), tokio::io::join(Acknowledging(reader), writer), check)
                .await?;
        let rsa_hash = session.best_supported_rsa_hash().await?.flatten();
        if self.key.is_none() && self.by_agent(&mut session, rsa_hash).await.unwrap_or(false) {
            return Ok(session);
        }
        let passphrase = self.passphrase.as_ref().map(Secret::fetch).transpose().map_err(Refused)?;
        let load = |path: &PathBuf| keys::load_secret_key(path, passphrase.as_deref());
        let keys = match &self.key {
            Some(path) => vec![
                load(path)
                    .map_err(|error| Refused(format!("cannot use the key {}: {error}", path.display())))?,
            ],
            None => ["id_ed25519", "id_ecdsa", "id_rsa"].map(in_ssh_folder).iter().flat_map(load).collect(),
        };
        for key in keys {
            if session
                .authenticate_publickey(&self.user, PrivateKeyWithHashAlg::new(Arc::new(key), rsa_hash))
                .await?
                .success()
            {
                return Ok(session);
            }
        }
        Err(Refused(format!("it accepts no key for `{}`; set `key`, or add one to the agent", self.user)))
    }

    #[cfg(unix)]
    async fn by_agent(&self, session: &mut Handle<KeyCheck>, rsa_hash: Option<HashAlg>) -> Option<bool> {
        let mut agent = keys::agent::client::AgentClient::connect_uds(self.agent.as_ref()?).await.ok()?;
        for identity in agent.request_identities().await.ok()? {
            let keys::agent::AgentIdentity::PublicKey { key, .. } = identity else { continue };
            let hash = rsa_hash.filter(|_| key.algorithm().is_rsa());
            if session.authenticate_publickey_with(&self.user, key, hash, &mut agent).await.ok()?.success() {
                return Some(true);
            }
        }
        None
    }

    #[cfg(not(unix))]
    async fn by_agent(&self, _: &mut Handle<KeyCheck>, _: Option<HashAlg>) -> Option<bool> {
        None
    }
}

/// sshd holds a small packet back until the last one is acknowledged, which would add 40 ms to each statement.
struct Acknowledging(OwnedReadHalf);

impl AsyncRead for Acknowledging {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(cx, buffer);
        #[cfg(target_os = "linux")]
        let _ = self.0.as_ref().set_quickack(true);
        read
    }
}
