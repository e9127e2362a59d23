//! The settings of the HTTP server, and of the ways to sign in to it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::{Environment, Result, Setting};
use crate::spelling::advice;

const DEFAULT_PORT: u16 = 8787;
const MIN_PASSWORD_CHARS: usize = 16;

/// The keys under `[http]`. In the environment each is in upper case: after `MCP_` for the first list, and by
/// itself for the second.
const MCP_KEYS: &[&str] = &[
    "transport",
    "listen",
    "public_url",
    "allowed_hosts",
    "allowed_origins",
    "client_ip_header",
    "tls_cert",
    "tls_key",
    "max_body_bytes",
    "max_calls_per_minute",
    "max_queue",
    "bearer_token",
    "console_password",
];
const SIGN_IN_KEYS: &[&str] = &[
    "auth_mode",
    "oauth_login",
    "oauth_password",
    "oauth_allowed_users",
    "oauth_private_origins",
    "github_client_id",
    "github_client_secret",
    "github_url",
    "oidc_issuer",
    "oidc_audience",
    "oidc_jwks_url",
    "oidc_user_claim",
    "oidc_groups_claim",
];

/// How people sign in to the built-in authorization server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Password,
    GitHub,
}

/// Secrets that are only compared are kept as their SHA-256, in hex.
#[derive(Clone)]
pub struct HttpConfig {
    pub serving: bool,
    pub no_auth: bool,
    pub listen: SocketAddr,
    /// The origin that clients use, if it is not the listening address.
    pub public_url: Option<Url>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    /// The header in which a proxy passes on a client's address.
    pub client_ip_header: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub max_body_bytes: usize,
    pub max_calls_per_minute: usize,
    pub max_queue: usize,
    /// Each caller's name, and the hash of its token.
    pub tokens: Vec<(String, String)>,
    pub console_password: Option<String>,
    oauth: Option<bool>,
    oauth_login: Option<Login>,
    pub oauth_password: Option<String>,
    pub oauth_allowed_users: Vec<String>,
    /// Origins whose client metadata may be fetched though they are not public.
    pub oauth_private_origins: Vec<String>,
    pub github_client_id: Option<String>,
    pub github_client_secret: Option<String>,
    /// A GitHub Enterprise server.
    pub github_url: Option<String>,
    pub oidc_issuer: Option<String>,
    pub oidc_audience: Option<String>,
    pub oidc_jwks_url: Option<String>,
    pub oidc_user_claim: String,
    pub oidc_groups_claim: String,
    /// Variables that count only if HTTP is served.
    ambient: Vec<Setting>,
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self {
            serving: false,
            no_auth: false,
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            public_url: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            client_ip_header: None,
            tls_cert: None,
            tls_key: None,
            max_body_bytes: 4 << 20,
            max_calls_per_minute: 600_000,
            max_queue: 128,
            tokens: Vec::new(),
            console_password: None,
            oauth: None,
            oauth_login: None,
            oauth_password: None,
            oauth_allowed_users: Vec::new(),
            oauth_private_origins: Vec::new(),
            github_client_id: None,
            github_client_secret: None,
            github_url: None,
            oidc_issuer: None,
            oidc_audience: None,
            oidc_jwks_url: None,
            oidc_user_claim: "sub".into(),
            oidc_groups_claim: "groups".into(),
            ambient: Vec::new(),
        }
    }
}

fn password(setting: &Setting) -> Result<String> {
    let text = setting.text()?;
    match text.chars().count() {
        MIN_PASSWORD_CHARS.. => Ok(HttpConfig::hash(&text)),
        _ => Err(setting.error(&format!("it must have at least {MIN_PASSWORD_CHARS} characters"))),
    }
}

/// A URL that secrets may travel to.
fn safe_url(setting: &Setting) -> Result<Url> {
    let url = Url::parse(&setting.text()?).ok().filter(HttpConfig::is_safe);
    url.ok_or_else(|| setting.error("expected an https URL, or an http one on loopback"))
}

fn origins(setting: &Setting) -> Result<Vec<String>> {
    let origin = |text: &String| {
        Url::parse(text)
            .ok()
            .map(|url| url.origin())
            .filter(url::Origin::is_tuple)
            .map(|origin| origin.ascii_serialization())
    };
    setting
        .list()?
        .iter()
        .map(origin)
        .collect::<Option<_>>()
        .ok_or_else(|| setting.error("expected origins such as https://app.example.com"))
}

impl HttpConfig {
    pub fn hash(secret: &str) -> String {
        hex::encode(Sha256::digest(secret))
    }

    pub fn is_loopback(url: &Url) -> bool {
        match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
    }

    /// Whether nobody on the way can read what is sent to it.
    pub fn is_safe(url: &Url) -> bool {
        url.scheme() == "https" || (url.scheme() == "http" && Self::is_loopback(url))
    }

    /// Reads `HOST:PORT`, an address alone, or a port alone, which is on loopback.
    pub fn address(text: &str) -> Option<SocketAddr> {
        let text = text.replace("localhost", "127.0.0.1");
        let port = text.trim_start_matches(':').parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        text.parse().ok().or(port).or_else(|| Some(SocketAddr::new(text.parse().ok()?, DEFAULT_PORT)))
    }

    pub(super) fn set(&mut self, setting: &Setting) -> Result<()> {
        let text = || setting.text().map(Some);
        match setting.key.as_str() {
            "transport" => {
                self.serving = setting.choice(&[("stdio", false), ("http streamable-http", true)])?
            }
            "listen" => {
                self.listen = Self::address(&setting.text()?)
                    .ok_or_else(|| setting.error("expected an address such as 127.0.0.1:8787"))?
            }
            "public_url" => {
                let url = Url::parse(&setting.text()?)
                    .ok()
                    .filter(|url| url.origin().is_tuple() && ["/", "/mcp"].contains(&url.path()));
                self.public_url = Some(url.ok_or_else(|| {
                    setting.error("expected a URL with no path, such as https://db.example.com")
                })?);
            }
            "allowed_hosts" => self.allowed_hosts = setting.list()?,
            "allowed_origins" => self.allowed_origins = origins(setting)?,
            "client_ip_header" => self.client_ip_header = text()?,
            "tls_cert" => self.tls_cert = Some(setting.path()?),
            "tls_key" => self.tls_key = Some(setting.path()?),
            "max_body_bytes" => self.max_body_bytes = setting.number(1_000..=1 << 30)?,
            "max_calls_per_minute" => self.max_calls_per_minute = setting.number(1..=usize::MAX)?,
            "max_queue" => self.max_queue = setting.number(1..=100_000)?,
            "bearer_token" => self.add_token("bearer", setting)?,
            "console_password" => self.console_password = Some(password(setting)?),
            "auth_mode" => self.oauth = Some(setting.choice(&[("bearer", false), ("oauth", true)])?),
            "oauth_login" => {
                self.oauth_login =
                    Some(setting.choice(&[("password", Login::Password), ("github", Login::GitHub)])?)
            }
            "oauth_password" => self.oauth_password = Some(password(setting)?),
            "oauth_allowed_users" => {
                self.oauth_allowed_users = setting.list()?.iter().map(|login| login.to_lowercase()).collect()
            }
            "oauth_private_origins" => self.oauth_private_origins = origins(setting)?,
            "github_client_id" => self.github_client_id = text()?,
            "github_client_secret" => self.github_client_secret = text()?,
            "github_url" => {
                self.github_url = Some(safe_url(setting)?.as_str().trim_end_matches('/').to_owned())
            }
            // An issuer is compared character for character, so its text is kept.
            "oidc_issuer" => self.oidc_issuer = safe_url(setting).and_then(|_| text())?,
            "oidc_audience" => self.oidc_audience = text()?,
            "oidc_jwks_url" => self.oidc_jwks_url = Some(safe_url(setting)?.into()),
            "oidc_user_claim" => self.oidc_user_claim = setting.text()?,
            "oidc_groups_claim" => self.oidc_groups_claim = setting.text()?,
            key => {
                return Err(setting
                    .error(&format!("unknown key; {}", advice(key, [MCP_KEYS, SIGN_IN_KEYS].concat()))));
            }
        }
        Ok(())
    }

    /// Adds a table of names and tokens.
    pub(super) fn add_tokens(&mut self, table: &Setting) -> Result<()> {
        table.entries()?.iter().try_for_each(|token| self.add_token(&format!("token:{}", token.key), token))
    }

    /// A token may be written as `sha256:` and its hash, so that the settings hold no secret.
    fn add_token(&mut self, caller: &str, token: &Setting) -> Result<()> {
        let text = token.text()?;
        if ["true", "false"].contains(&text.as_str()) {
            return Err(token.error("this is no token; to turn one off, delete it"));
        }
        let hash =
            text.to_lowercase().strip_prefix("sha256:").map_or_else(|| Self::hash(&text), str::to_owned);
        self.tokens.retain(|(name, _)| !name.eq_ignore_ascii_case(caller));
        if text.is_empty()
            || hex::decode(&hash).map_or(true, |bytes| bytes.len() != 32)
            || self.tokens.iter().any(|(_, known)| *known == hash)
        {
            return Err(token.error("expected a token of its own, or `sha256:` and 64 hex digits"));
        }
        self.tokens.push((caller.to_owned(), hash));
        Ok(())
    }

    pub(super) fn read_environment(&mut self, environment: &Environment) -> Result<()> {
        let variable =
            |key: &str, name: String| environment.get(&name).map(|value| Setting::new(key, value, &name));
        let own = MCP_KEYS.iter().filter_map(|key| variable(key, format!("MCP_{}", key.to_uppercase())));
        own.into_iter().try_for_each(|setting| self.set(&setting))?;
        variable("tokens", "MCP_TOKENS".into()).map_or(Ok(()), |tokens| self.add_tokens(&tokens))?;
        // Other programs use these names too, so they are read only when they matter.
        let port = variable("port", "PORT".into());
        self.ambient =
            SIGN_IN_KEYS.iter().filter_map(|key| variable(key, key.to_uppercase())).chain(port).collect();
        Ok(())
    }

    /// Applies `--http` and `--no-auth` and, if this is to serve HTTP, checks that it safely can.
    pub fn apply_flags(&mut self, address: Option<&str>, no_auth: bool) -> Result<()> {
        (self.serving, self.no_auth) = (self.serving || address.is_some(), no_auth);
        if !self.serving {
            return Ok(());
        }
        for setting in std::mem::take(&mut self.ambient) {
            match setting.key.as_str() {
                "port" => self.listen.set_port(setting.number(0..=65_535)? as u16),
                _ => self.set(&setting)?,
            }
        }
        address
            .filter(|address| !address.is_empty())
            .map_or(Ok(()), |address| self.set(&Setting::new("listen", address, "--http")))?;
        self.problem().map_or(Ok(()), |problem| Err(problem.to_owned()))
    }

    /// Fails if nobody could call. That stops only start-up, since a reload may revoke the last caller.
    pub fn check_has_callers(&self) -> Result<()> {
        if !self.no_auth && self.tokens.is_empty() && self.login().is_none() && self.oidc_issuer.is_none() {
            return Err("HTTP needs a credential: set MCP_BEARER_TOKEN, AUTH_MODE=oauth or OIDC_ISSUER, or pass --no-auth on loopback".into());
        }
        if self.login() == Some(Login::GitHub) && self.oauth_allowed_users.is_empty() {
            return Err("sign-in by GitHub needs OAUTH_ALLOWED_USERS".into());
        }
        Ok(())
    }

    /// How people sign in, if the built-in authorization server is on.
    pub fn login(&self) -> Option<Login> {
        let implied = if self.github_client_id.is_some() { Login::GitHub } else { Login::Password };
        self.oauth.unwrap_or(self.oauth_login.is_some()).then(|| self.oauth_login.unwrap_or(implied))
    }

    fn problem(&self) -> Option<&'static str> {
        let (local, login) = (self.listen.ip().is_loopback(), self.login());

        let shared = |password: &String| {
            self.tokens.iter().any(|(_, token)| token == password)
                || self.oauth_password.as_ref() == Some(password)
        };
        let github_ready = self.github_client_id.is_some() && self.github_client_secret.is_some();
        let problems = [
            (self.no_auth && !local, "--no-auth is allowed only on a loopback address"),
            (
                self.no_auth && (self.public_url.is_some() || !self.allowed_hosts.is_empty()),
                "--no-auth cannot be used behind a proxy, which public_url and allowed_hosts are for",
            ),
            (self.tls_cert.is_some() != self.tls_key.is_some(), "TLS needs both tls_cert and tls_key"),
            (
                login.is_some() && self.oidc_issuer.is_some(),
                "use either the built-in authorization server or oidc_issuer, not both",
            ),
            (
                login == Some(Login::Password) && self.oauth_password.is_none(),
                "sign-in by password needs OAUTH_PASSWORD",
            ),
            (
                login == Some(Login::GitHub) && !github_ready,
                "sign-in by GitHub needs GITHUB_CLIENT_ID and GITHUB_CLIENT_SECRET",
            ),
            (
                login.is_some() && !self.public_url.as_ref().map_or(local, Self::is_safe),
                "OAuth beyond loopback needs an https MCP_PUBLIC_URL",
            ),
            (
                self.oidc_issuer.is_some() && self.oidc_audience.is_none() && self.public_url.is_none(),
                "oidc_issuer needs oidc_audience or public_url",
            ),
            (
                self.console_password.as_ref().is_some_and(shared),
                "the console's password must differ from every token and from OAUTH_PASSWORD",
            ),
        ];
        problems.into_iter().find(|(applies, _)| *applies).map(|(_, problem)| problem)
    }
}
