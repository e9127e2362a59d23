//! What libpq finds in a user's home folder: passwords and certificates.

use std::{env, fs, path::PathBuf};

use sqldock_plugin_api::{Address, Level, log};

/// Names the certificates in `~/.postgresql` in a URL that asks for TLS and names none.
pub fn add_certificates(address: &mut Address) {
    let has = |address: &Address, wanted: &str| address.keys.iter().any(|(key, _)| key == wanted);
    let asks = address
        .keys
        .iter()
        .any(|(key, mode)| key == "sslmode" && (mode == "require" || mode.starts_with("verify")));
    let Some(folder) = env::home_dir().map(|home| home.join(".postgresql")).filter(|_| asks) else { return };
    for files in
        [&[("sslrootcert", "root.crt")][..], &[("sslcert", "postgresql.crt"), ("sslkey", "postgresql.key")]]
    {
        if files.iter().all(|(key, file)| !has(address, key) && folder.join(file).is_file()) {
            address.keys.extend(
                files.iter().map(|(key, file)| ((*key).to_owned(), folder.join(file).display().to_string())),
            );
        }
    }
}

/// The password for a host, port, database and user, from `passfile`, PGPASSFILE or `~/.pgpass`.
pub fn password(passfile: Option<&str>, mut wanted: [&str; 4]) -> Option<String> {
    let path = passfile
        .map(PathBuf::from)
        .or(env::var_os("PGPASSFILE").map(PathBuf::from))
        .or(env::home_dir().map(|home| home.join(".pgpass")))?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).ok()?) & 0o077 != 0 {
        log(
            Level::Warn,
            &format!("{} is not read, since others can read it; run chmod 600 on it", path.display()),
        );
        return None;
    }
    if wanted[0].starts_with('/') {
        wanted[0] = "localhost";
    }
    let text = fs::read_to_string(path).ok()?;
    let mut entries =
        text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(fields);
    entries
        .find(|fields| {
            fields.len() > 4
                && fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
        })?
        .into_iter()
        .nth(4)
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
