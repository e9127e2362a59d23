//! Who is calling, which role that gives, and whether there is room for the call.

use std::{num::NonZeroU32, sync::Arc};

use axum::http::{HeaderMap, StatusCode, header};
use governor::{DefaultDirectRateLimiter, Quota, clock::Clock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    blocking,
    edge::Visit,
    endpoint::Refusal,
    identity_provider, oauth,
    site::{Seat, Site},
};
use crate::config::HttpConfig;

pub const READ: &str = "db:read";
pub const WRITE: &str = "db:write";
const BYTES_PER_PLACE: usize = 32 << 10;

pub struct Caller {
    /// Its name in the audit log, and the owner of its held commands.
    pub principal: String,
    /// As `group:NAME`.
    pub groups: Vec<String>,
    pub may_write: bool,
}

/// One caller's share of the server.
pub struct Limits {
    rate: DefaultDirectRateLimiter,
    queue: Arc<Semaphore>,
}

/// The scopes that a client should ask for at first. On our own consent page the person can add the other, but
/// a client of an identity provider would never learn that there are tools that write.
pub fn first_scopes(site: &Site) -> &'static [&'static str] {
    if site.config.oidc_issuer.is_some() && site.service.writes() { &[READ, WRITE] } else { &[READ] }
}

/// A refusal that tells a client where and how to get a token.
pub fn challenge(visit: &Visit, status: StatusCode, code: &'static str, message: &str) -> Refusal {
    let config = &visit.site.config;
    let mut fields = vec!["realm=\"sqldock\"".to_owned()];
    fields.extend((code != "unauthorized").then(|| format!("error=\"{code}\"")));
    if config.login().is_some() || config.oidc_issuer.is_some() {
        fields.push(format!("resource_metadata=\"{}/.well-known/oauth-protected-resource/mcp\"", visit.base));
        fields.push(if status == StatusCode::FORBIDDEN {
            format!("scope=\"{READ} {WRITE}\"")
        } else {
            format!("scope=\"{}\"", first_scopes(&visit.site).join(" "))
        });
    }
    Refusal::new(status, code, message)
        .with(header::WWW_AUTHENTICATE, format!("Bearer {}", fields.join(", ")))
}

pub async fn identify(visit: &Visit, headers: &HeaderMap) -> Result<Caller, Refusal> {
    let config = &visit.site.config;
    let named =
        |principal: &str| Caller { principal: principal.to_owned(), groups: Vec::new(), may_write: true };
    let credential =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = credential.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return if config.no_auth {
            Ok(named("anonymous"))
        } else {
            Err(challenge(visit, StatusCode::UNAUTHORIZED, "unauthorized", "send a bearer token"))
        };
    };
    // Hashes are compared, so the time that this takes tells nothing of a token.
    let hash = HttpConfig::hash(token.trim());
    if let Some((principal, _)) = config.tokens.iter().find(|(_, known)| *known == hash) {
        return Ok(named(principal));
    }
    let (own, token) = (visit.clone(), token.trim().to_owned());
    let caller = match (config.login(), &config.oidc_issuer) {
        (Some(_), _) => blocking(move || oauth::caller_of(&own, &token)).await?,
        (None, Some(_)) => blocking(move || identity_provider::caller_of(&own, &token)).await?,
        (None, None) => config.no_auth.then(|| named("anonymous")),
    };
    caller.ok_or_else(|| {
        challenge(
            visit,
            StatusCode::UNAUTHORIZED,
            "invalid_token",
            "the token is unknown, expired or meant for another server",
        )
    })
}

/// Parsing a request can take a hundred times its size, so a large one takes up more of its caller's queue.
pub fn widen(place: &mut OwnedSemaphorePermit, site: &Site, body_bytes: usize) -> Result<(), Refusal> {
    let more = (body_bytes / BYTES_PER_PLACE).min(site.config.max_queue / 2) as u32;
    let more = place.semaphore().clone().try_acquire_many_owned(more);
    place.merge(more.map_err(|_| {
        Refusal::too_many("queue_full", "too many large requests are under way (max_queue)", 1)
    })?);
    Ok(())
}

impl Caller {
    pub fn seat<'s>(&self, site: &'s Site) -> Result<&'s Seat, Refusal> {
        let names = [std::slice::from_ref(&self.principal), &self.groups].concat();
        let seat = site.seats.iter().find(|seat| seat.role.has(&names));
        seat.ok_or_else(|| {
            Refusal::new(
                StatusCode::FORBIDDEN,
                "no_role",
                format!("no role lists `{}`; ask the operator", self.principal),
            )
        })
    }

    /// Gives the caller a place in its queue, or refuses at once.
    pub fn admit(&self, site: &Site, seat: &Seat) -> Result<OwnedSemaphorePermit, Refusal> {
        let (per_minute, max_queue) =
            (site.config.max_calls_per_minute.min(seat.role.max_calls_per_minute), site.config.max_queue);
        let new = || {
            let quota = Quota::per_minute(
                NonZeroU32::new(u32::try_from(per_minute).unwrap_or(u32::MAX)).unwrap_or(NonZeroU32::MIN),
            );
            Arc::new(Limits {
                rate: DefaultDirectRateLimiter::direct(quota),
                queue: Arc::new(Semaphore::new(max_queue)),
            })
        };
        let limits = site.limits.lock().entry(self.principal.clone()).or_insert_with(new).clone();
        limits.rate.check().map_err(|early| {
            let seconds = early.wait_time_from(limits.rate.clock().now()).as_secs() + 1;
            Refusal::too_many(
                "rate_limited",
                format!("a caller may send {per_minute} requests a minute (max_calls_per_minute)"),
                seconds,
            )
        })?;
        let full = |_| {
            Refusal::too_many(
                "queue_full",
                format!("a caller may have {max_queue} requests under way (max_queue)"),
                1,
            )
        };
        limits.queue.clone().try_acquire_owned().map_err(full)
    }
}
