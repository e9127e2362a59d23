//! Access tokens from the company's own identity provider.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, jwk::Jwk};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    callers::{Caller, WRITE},
    edge::Visit,
    endpoint::Refusal,
};
use crate::{
    config::HttpConfig,
    failure::Failure,
    outbound::{HTTP, json_of},
};

const KEY_LIFE: Duration = Duration::from_secs(300);
/// An unknown key may be a new one, but strangers must not set the pace of fetching.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
/// While the provider is down, its last keys are still believed for this long.
const STALE_LIMIT: Duration = Duration::from_secs(3600);

type KeySet = Arc<Vec<(Option<String>, DecodingKey)>>;

#[derive(Default)]
pub struct Keys {
    known: Mutex<Option<(Instant, KeySet)>>,
    /// Held while fetching, so that callers with a known key need not wait.
    last_attempt: Mutex<Option<Instant>>,
}

impl Keys {
    fn younger_than(&self, age: Duration) -> Option<KeySet> {
        self.known
            .lock()
            .as_ref()
            .filter(|(fetched, _)| fetched.elapsed() < age)
            .map(|(_, keys)| keys.clone())
    }

    fn with(&self, config: &HttpConfig, id: Option<&String>) -> Option<KeySet> {
        let has_it = |keys: &KeySet| id.is_none() || keys.iter().any(|(known, _)| known.as_ref() == id);
        self.younger_than(KEY_LIFE).filter(has_it).or_else(|| {
            let mut last_attempt = self.last_attempt.lock();
            if last_attempt.is_none_or(|last| last.elapsed() > FETCH_PAUSE) {
                if let Some(keys) = fetch(config) {
                    *self.known.lock() = Some((Instant::now(), keys));
                }
                *last_attempt = Some(Instant::now());
            }
            self.younger_than(STALE_LIMIT)
        })
    }
}

fn fetch(config: &HttpConfig) -> Option<KeySet> {
    let issuer = config.oidc_issuer.as_deref()?;
    let url = config.oidc_jwks_url.clone().or_else(|| {
        let discovered = json_of(
            HTTP.get(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).call(),
        )?;
        let url = url::Url::parse(discovered["jwks_uri"].as_str()?).ok()?;
        (discovered["issuer"] == issuer && HttpConfig::is_safe(&url)).then(|| url.into())
    })?;
    // One key of a kind that is not known here must not spoil the others.
    let key = |key: &Value| {
        let key: Jwk = serde_json::from_str(&key.to_string()).ok().filter(|_| key["use"] != "enc")?;
        Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))
    };
    // A secret key in a public set would let anyone sign.
    let keys = json_of(HTTP.get(url).call())?["keys"]
        .as_array()?
        .iter()
        .filter_map(key)
        .filter(|(_, key)| key.family() != AlgorithmFamily::Hmac)
        .collect();
    Some(Arc::new(keys))
}

/// A claim that is a list, or a text with spaces between its items.
fn items(claim: &Value, split: bool) -> Vec<&str> {
    match claim {
        Value::String(text) if split => text.split(' ').collect(),
        Value::String(text) => vec![text],
        _ => claim.as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
    }
}

pub fn caller_of(visit: &Visit, token: &str) -> Result<Option<Caller>, Refusal> {
    let config = &visit.site.config;
    let Ok(header) = jsonwebtoken::decode_header(token) else { return Ok(None) };
    let keys = visit
        .site
        .keys
        .with(config, header.kid.as_ref())
        .ok_or_else(|| Failure::host("the identity provider's keys cannot be fetched"))?;
    let mut validation = Validation::new(header.alg);
    // The library checks a claim only if it is there.
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    validation.set_issuer(config.oidc_issuer.as_slice());
    validation.set_audience(&[config.oidc_audience.clone().unwrap_or_else(|| visit.resource())]);
    (validation.validate_nbf, validation.leeway) = (true, 30);
    let mut fitting = keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
    let Some(claims) = fitting
        .find_map(|(_, key)| jsonwebtoken::decode::<Value>(token, key, &validation).ok())
        .map(|token| token.claims)
    else {
        return Ok(None);
    };
    let unverified = config.oidc_user_claim == "email" && claims["email_verified"] == false;
    Ok(claims[&config.oidc_user_claim].as_str().filter(|_| !unverified).map(|user| Caller {
        principal: format!("user:{user}"),
        groups: items(&claims[&config.oidc_groups_claim], false)
            .iter()
            .map(|group| format!("group:{group}"))
            .collect(),
        may_write: ["scope", "scp"].iter().any(|claim| items(&claims[claim], true).contains(&WRITE)),
    }))
}
