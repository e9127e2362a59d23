//! HTTP requests that sqldock makes itself. None follows a redirect or uses a proxy, so each goes only
//! where it was aimed.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde_json::Value;
use ureq::{
    Agent, Body,
    config::Config,
    http::{Response, Uri},
    tls::{RootCerts, TlsConfig},
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

const MAX_JSON_BYTES: u64 = 256 << 10;

/// For URLs that the operator has set.
pub static HTTP: LazyLock<Agent> = LazyLock::new(|| config().into());
/// For URLs that a stranger has given.
pub static PUBLIC_HTTP: LazyLock<Agent> =
    LazyLock::new(|| Agent::with_parts(config(), DefaultConnector::new(), PublicOnly));

fn config() -> Config {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let builder =
        Agent::config_builder().tls_config(tls).max_redirects(0).proxy(None).http_status_as_error(false);
    builder.timeout_global(Some(Duration::from_secs(5))).user_agent("sqldock").build()
}

/// The JSON of a successful response.
pub fn json_of(response: Result<Response<Body>, ureq::Error>) -> Option<Value> {
    let mut response = response.ok().filter(|response| response.status().is_success())?;
    serde_json::from_slice(&response.body_mut().with_config().limit(MAX_JSON_BYTES).read_to_vec().ok()?).ok()
}

/// The addresses that are checked are the ones that are dialled, so a name cannot change in between.
#[derive(Debug)]
struct PublicOnly;

impl Resolver for PublicOnly {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found = DefaultResolver::default().resolve(uri, config, timeout)?;
        if found.iter().all(|address| is_public(address.ip())) {
            Ok(found)
        } else {
            Err(ureq::Error::HostNotFound)
        }
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        // Global unicast, without the blocks for protocols, documents, and tunnels to IPv4.
        IpAddr::V6(address) => {
            !matches!(address.segments(), [..=0x1fff | 0x3fff.., ..] | [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..])
        }
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let reserved = matches!(
        address.octets(),
        [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [192, 88, 99, _] | [198, 18..20, ..]
    );
    !(reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass() {
        let closed = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.0.1 192.0.0.8 192.168.1.1 198.19.0.1 \
            203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 fd00::1 fe80::1 ff02::1 2001::1 \
            2001:db8::1 2002:a00:1::";
        for (addresses, public) in
            [(closed, false), ("1.2.3.4 100.128.0.1 172.32.0.1 ::ffff:1.2.3.4 2a00::1", true)]
        {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), public, "{address}");
            }
        }
    }
}
