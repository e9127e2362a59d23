//! Everything that one reading of the settings gives.

use std::{collections::HashMap, path::Path, sync::Arc};

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use sqldock_policy::Access;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{callers::Limits, identity_provider::Keys, secrets::Secrets};
use crate::{
    config::{Config, HttpConfig, Role},
    service::Service,
};

/// A role, and the service as its members have it.
pub struct Seat {
    pub role: Role,
    pub full: Arc<Service>,
    /// For a token without the scope to write.
    pub read_only: Arc<Service>,
}

pub struct Site {
    pub config: HttpConfig,
    /// Narrowed by no role. Only the console sees it.
    pub service: Arc<Service>,
    pub seats: Vec<Seat>,
    pub secrets: Secrets,
    pub keys: Keys,
    pub limits: Mutex<HashMap<String, Arc<Limits>>>,
    pub tls: Option<TlsAcceptor>,
    /// Cancelled once a reload has put another in its place.
    pub replaced: CancellationToken,
}

impl Site {
    pub fn new(mut config: Config) -> Result<Arc<Self>, String> {
        let (http, mut roles) = (config.http.clone(), std::mem::take(&mut config.roles));
        if roles.is_empty() {
            roles.push(Role::unlimited());
        }
        let service = Service::new(config)?;
        let seat = |role: Role| {
            Ok(Seat {
                full: service.narrowed(&role, Access::Admin)?,
                read_only: service.narrowed(&role, Access::ReadOnly)?,
                role,
            })
        };
        Ok(Arc::new(Self {
            seats: roles.into_iter().map(seat).collect::<Result<_, String>>()?,
            secrets: Secrets(service.approvals.store.clone()),
            keys: Keys::default(),
            limits: Mutex::default(),
            tls: http.tls_cert.as_deref().zip(http.tls_key.as_deref()).map(acceptor).transpose()?,
            replaced: CancellationToken::new(),
            config: http,
            service,
        }))
    }
}

fn acceptor((certificate, key): (&Path, &Path)) -> Result<TlsAcceptor, String> {
    let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(certificate, error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    let config =
        rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
    config
        .map(|config| Arc::new(config).into())
        .map_err(|error| format!("cannot use {} with its key: {error}", certificate.display()))
}
