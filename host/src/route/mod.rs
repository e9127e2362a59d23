//! The way to a database: its target, with a fresh password, perhaps through a tunnel. Both go into the URL, so a
//! driver needs to know of neither, and cannot dial past a tunnel.

mod secret;
mod ssh;
mod tunnel;

pub use secret::Secret;
use sqldock_plugin_api::{Address, Connection, Driver, Error, ErrorKind, Result, Target};
pub use ssh::Ssh;
pub use tunnel::Tunnel;

pub struct Route {
    pub target: Target,
    pub password: Option<Secret>,
    pub tunnel: Option<Tunnel>,
}

fn unreachable(why: impl ToString) -> Error {
    Error::new(ErrorKind::Connection, why)
}

impl Route {
    pub fn connect(&self, driver: &dyn Driver) -> Result<Box<dyn Connection>> {
        let mut target = self.target.clone();
        let password = match &self.password {
            Some(secret) => Some(secret.fetch().map_err(unreachable)?),
            None => Address::of(&target).ok().and_then(|address| address.password),
        };
        if self.password.is_some() || self.tunnel.is_some() {
            let hosts = self.tunnel.as_ref().map(Tunnel::open).transpose().map_err(unreachable)?;
            target.url = Address::rewritten(&target.url, password.as_deref(), hosts.as_deref())?;
        }
        driver.connect(&target).map_err(|mut error| {
            // A driver should never quote a password. This is for one that does.
            let parts = &mut *error;
            for text in
                [Some(&mut parts.message), parts.detail.as_mut(), parts.hint.as_mut()].into_iter().flatten()
            {
                *text = password.iter().fold(text.replace(&target.url, "the URL"), |text, password| {
                    text.replace(password, "***")
                });
            }
            error.detail = self.tunnel.as_ref().and_then(Tunnel::last_failure).or(error.detail.take());
            error
        })
    }
}
