//! The settings for a connection's password and its tunnel.

use sqldock_plugin_api::{Address, Manifest, Target};

use super::{Environment, Result, Setting, setting::Value};
use crate::{
    route::{Route, Secret, Ssh, Tunnel},
    spelling::advice,
};

pub const SSH_KEYS: &[&str] =
    &["host", "port", "user", "key", "passphrase_env", "passphrase_file", "known_hosts", "host_key"];

/// Reads a setting whose key ends in `_env`, `_file` or `_command`.
fn secret(setting: &Setting, environment: &Environment) -> Result<Secret> {
    let shell = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
    Ok(match (setting.key.rsplit('_').next(), &setting.value) {
        (Some("env"), _) => {
            Secret::Variable(setting.text()?, environment.get(&setting.text()?).map(str::to_owned))
        }
        (Some("file"), _) => Secret::File(setting.path()?),
        (_, Value::List(words)) => {
            let word = |value: &Value| Setting { value: value.clone(), ..setting.clone() }.text();
            Secret::Command(words.iter().map(word).collect::<Result<_>>()?, setting.folder.clone())
        }
        _ => Secret::Command(
            shell.map(str::to_owned).into_iter().chain([setting.text()?]).collect(),
            setting.folder.clone(),
        ),
    })
}

/// Reads `user@host:port`, or a table.
fn ssh(table: &Setting, environment: &Environment) -> Result<Ssh> {
    let mut ssh = Ssh {
        port: 22,
        user: environment.get("USER").unwrap_or_default().into(),
        agent: environment.get("SSH_AUTH_SOCK").map(Into::into),
        ..Ssh::default()
    };
    for setting in table.entries().or_else(|_| table.text().map(|_| vec![table.renamed("host")]))? {
        match setting.key.as_str() {
            "host" => {
                let address =
                    Address::parse(&format!("ssh://{}", setting.text()?.trim_start_matches("ssh://")))
                        .ok()
                        .filter(|address| address.password.is_none());
                let Some((user, [(host, port)])) =
                    address.as_ref().map(|address| (&address.user, &address.hosts[..]))
                else {
                    return Err(setting.error("expected user@host:port, with no password"));
                };
                (ssh.host, ssh.port, ssh.user) =
                    (host.clone(), port.unwrap_or(ssh.port), user.clone().unwrap_or(ssh.user));
            }
            "port" => ssh.port = setting.number(1..=65_535)? as u16,
            "user" => ssh.user = setting.text()?,
            "key" => ssh.key = Some(setting.path()?),
            "passphrase_env" | "passphrase_file" => ssh.passphrase = Some(secret(&setting, environment)?),
            "known_hosts" => ssh.known_hosts = Some(setting.path()?),
            "host_key" => ssh.host_key = Some(setting.text()?),
            key => {
                return Err(setting
                    .error(&format!("unknown key for a tunnel; {}", advice(key, SSH_KEYS.iter().copied()))));
            }
        }
    }
    if ssh.host.is_empty() || ssh.user.is_empty() {
        Err(table.error("a tunnel needs a host and a user"))
    } else {
        Ok(ssh)
    }
}

/// The hosts that a tunnel must lead to. Any way to a server that is not among them is an error.
fn ends(target: &Target, manifest: &Manifest) -> Option<Vec<(String, u16)>> {
    let address = Address::of(target).ok().filter(|address| !address.hosts.is_empty())?;
    let elsewhere = address.keys.iter().any(|(key, _)| {
        key.contains("socket") || ["host", "hostaddr", "port", "endpoint"].contains(&key.as_str())
    });
    let end = |(host, port): (String, Option<u16>)| {
        Some((host, port.or(manifest.default_port)?)).filter(|(host, _)| !elsewhere && !host.starts_with('/'))
    };
    address.hosts.into_iter().map(end).collect()
}

pub fn read(
    mut target: Target,
    manifest: Option<&Manifest>,
    password: Option<&Setting>,
    tunnel: Option<&Setting>,
    environment: &Environment,
) -> Result<Route> {
    if let Some(setting) =
        password.filter(|_| Address::of(&target).is_ok_and(|address| address.password.is_some()))
    {
        return Err(setting.error("the URL has a password too; keep one of them"));
    }
    let tunnel = tunnel.zip(manifest).map(|(setting, manifest)| {
let ends = ends(&target, manifest).ok_or_else(|| setting.error("a tunnel needs a URL of the form scheme://host:port/database, with no other host or socket"))?;
Ok::<_, String>(Tunnel::new(ssh(setting, environment)?, ends))
}).transpose()?;
    target.tunnelled = tunnel.iter().flat_map(|tunnel| tunnel.ends.clone()).collect();
    Ok(Route { target, password: password.map(|setting| secret(setting, environment)).transpose()?, tunnel })
}
