//! What every request passes first: its Host and its Origin must be ones that this server answers to.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{Server, endpoint::Refusal, site::Site};
use crate::config::HttpConfig;

/// What handlers know of a request's arrival.
#[derive(Clone)]
pub struct Visit {
    pub site: Arc<Site>,
    /// This server's origin as the client knows it, which is also the OAuth issuer.
    pub base: String,
    /// The client's address, for throttling.
    pub client: String,
}

impl Visit {
    /// The audience of every token.
    pub fn resource(&self) -> String {
        format!("{}/mcp", self.base)
    }

    /// A `Set-Cookie` value that scripts cannot read and other sites cannot post with.
    pub fn cookie(&self, name: &str, value: &str, path: &str, seconds: i64) -> String {
        let secure = if self.base.starts_with("https") { "; Secure" } else { "" };
        format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

pub fn cookie_in(headers: &header::HeaderMap, name: &str) -> Option<String> {
    let mut pairs = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'));
    pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
}

/// A page on another site can point a name of its own at this machine, and then call as the same origin.
fn host_is_allowed(config: &HttpConfig, authority: &Authority) -> bool {
    let is = |name: &str| {
        name.eq_ignore_ascii_case(authority.host()) || name.eq_ignore_ascii_case(authority.as_str())
    };
    let own_address = !config.listen.ip().is_unspecified() && is(&config.listen.to_string());
    let listed = ["localhost", "127.0.0.1", "[::1]"]
        .into_iter()
        .chain(config.public_url.as_ref().and_then(|url| url.host_str()));
    !authority.as_str().contains('@')
        && (own_address || listed.chain(config.allowed_hosts.iter().map(String::as_str)).any(is))
}

pub async fn check(
    State(server): State<Arc<Server>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (site, headers) = (server.site(), request.headers());
    let config = &site.config;
    let host = headers
        .get(header::HOST)
        .and_then(|host| Authority::try_from(host.as_bytes()).ok())
        .filter(|host| host_is_allowed(config, host));
    let host = host.ok_or_else(|| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "host_not_allowed",
            "this Host is not allowed; set public_url or allowed_hosts",
        )
    })?;
    let direct = format!("{}://{host}", if site.tls.is_some() { "https" } else { "http" });
    let base =
        config.public_url.as_ref().map_or_else(|| direct.clone(), |url| url.origin().ascii_serialization());

    // Forms are posted only from this server's own pages, whichever other origins may call MCP.
    let foreign =
        headers.get(header::ORIGIN).filter(|origin| **origin != base && **origin != direct).cloned();
    let is_page = request.uri().path().starts_with("/console") || request.uri().path() == "/oauth/authorize";
    if foreign
        .as_ref()
        .is_some_and(|origin| is_page || !config.allowed_origins.iter().any(|allowed| origin == allowed))
    {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "origin_not_allowed",
            "this Origin is not allowed; set allowed_origins",
        ));
    }
    let asked_headers = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    // The last address in the header is the one that the proxy itself saw.
    let forwarded = config.client_ip_header.as_ref().and_then(|name| {
        headers.get_all(name).iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
    });
    let client = match forwarded
        .or(request.extensions().get::<SocketAddr>().map(SocketAddr::ip))
        .map(|address| address.to_canonical())
    {
        // One machine has a whole /64 to itself.
        Some(std::net::IpAddr::V6(address)) => format!("{:x}", address.to_bits() >> 64),
        other => other.map(|address| address.to_string()).unwrap_or_default(),
    };
    request.extensions_mut().insert(Visit { site, base, client });

    let preflight = foreign.is_some() && request.method() == Method::OPTIONS;
    let mut response =
        if preflight { StatusCode::NO_CONTENT.into_response() } else { next.run(request).await };
    let headers = response.headers_mut();
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if let Some(origin) = foreign {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("WWW-Authenticate, Retry-After"),
        );
        headers.extend(asked_headers.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
    }
    Ok(response)
}
