//! Who the driver is to Google. Nothing is looked for unless the settings name it.

use base64::{Engine, prelude::BASE64_STANDARD};
use google_cloud_auth::credentials::{
    self, CacheableResource, Credentials,
    service_account::{self, AccessSpecifier},
};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::Value;
use sqldock_plugin_api::{Address, Error, ErrorKind, Result};

use crate::settings::bad;

const SCOPE: &str = "https://www.googleapis.com/auth/bigquery";

pub enum Source {
    /// A service account's key.
    Key(Value),
    Token(String),
    /// Google's own search, which ends at the machine's metadata server.
    Default,
    None,
}

impl Source {
    pub fn take(address: &mut Address) -> Result<Self> {
        let file = address.take(&["credentialsfile"]).map(|path| {
            std::fs::read(&path).map_err(|error| bad(format!("cannot read `credentials_file`: {error}")))
        });
        let inline = address.take(&["credentialsjson"]).map(|text| {
            let packed: String = text.split_whitespace().collect();
            Ok(BASE64_STANDARD.decode(packed).unwrap_or_else(|_| text.into_bytes()))
        });
        let named = address.take(&["credentials"]).map(|name| match name.as_str() {
"default" => Ok(Self::Default),
"none" => Ok(Self::None),
_ => Err(bad("`credentials` must be default or none; a key goes in `credentials_json` or `credentials_file`")),
});
        let token = address.take(&["accesstoken"]).map(|token| Ok(Self::Token(token)));
        let keys = [inline, file].into_iter().flatten().map(|bytes| Self::key(&bytes?));
        let mut given = keys.chain(token).chain(named);
        match (given.next(), given.next()) {
            (Some(only), None) => only,
            (Some(_), Some(_)) => Err(bad("several kinds of credentials are set; keep one")),
            (None, _) => Err(bad("no credentials are set").with_hint(
                "set `credentials_json`, `credentials_file` or `access_token`, or `credentials` to default",
            )),
        }
    }

    fn key(bytes: &[u8]) -> Result<Self> {
        let key =
            serde_json::from_slice::<Value>(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).ok();
        let key = key.filter(|key| key["private_key"].is_string()).ok_or_else(|| {
            bad("the key is not a service account's, in JSON or base64")
                .with_hint("for a person's own login, set `credentials` to default")
        });
        key.map(Self::Key)
    }

    pub fn key_field(&self, name: &str) -> Option<String> {
        let Self::Key(key) = self else { return None };
        key[name].as_str().map(str::to_owned)
    }

    /// This must run inside the runtime that will renew the tokens.
    pub fn signer(&self) -> Result<Signer> {
        let built = match self {
            Self::None => return Ok(Signer::Fixed(HeaderMap::new())),
            Self::Token(token) => {
                let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                    .map_err(|_| bad("`access_token` is no token"))?;
                value.set_sensitive(true);
                return Ok(Signer::Fixed([(AUTHORIZATION, value)].into_iter().collect()));
            }
            Self::Key(key) => service_account::Builder::new(key.clone())
                .with_access_specifier(AccessSpecifier::from_scopes([SCOPE]))
                .build(),
            Self::Default => credentials::Builder::default().with_scopes([SCOPE]).build(),
        };
        built.map(Signer::Renewed).map_err(|error| bad(format!("the credentials cannot be used: {error}")))
    }
}

pub enum Signer {
    Fixed(HeaderMap),
    Renewed(Credentials),
}

impl Signer {
    pub async fn headers(&self) -> Result<HeaderMap> {
        match self {
            Self::Fixed(headers) => Ok(headers.clone()),
            Self::Renewed(credentials) => match credentials.headers(Default::default()).await {
                Ok(CacheableResource::New { data, .. }) => Ok(data),
                // That answers only a request that names an earlier answer.
                Ok(CacheableResource::NotModified) => Ok(HeaderMap::new()),
                Err(error) => Err(Error::new(ErrorKind::Connection, format!("cannot get a token: {error}"))),
            },
        }
    }
}
