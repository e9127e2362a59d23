//! Server URLs as people really write them, for drivers that connect over a network.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, ErrorKind, Result, Target};

/// A URL such as `scheme://user:password@host:port,host:port/database?key=value`, decoded.
///
/// Unlike a general URL parser it takes several hosts, a `jdbc:` prefix, and a password whose
/// reserved characters were never escaped.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Address {
    /// In lower case.
    pub scheme: String,
    /// From the front of the URL or its `user` key.
    pub user: Option<String>,
    /// From the front of the URL or its `password` key.
    pub password: Option<String>,
    /// Each host, without an IPv6 address's brackets, and its port.
    pub hosts: Vec<(String, Option<u16>)>,
    /// The path, without its first slash.
    pub database: Option<String>,
    /// The other keys, in lower case with `-` and `_` left out, since tools spell them every way.
    pub keys: Vec<(String, String)>,
}

impl Address {
    /// Splits a URL. An error never quotes it.
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, place, keys) = Self::split(url)?;
        let mut address = Self::locate(place)?;
        address.scheme = scheme.to_ascii_lowercase();
        for pair in keys.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| bad("a key in the URL has no value"))?;
            if !is_key(key) {
                return Err(bad("a key in the URL is not a name; write `&` in a value as %26"));
            }
            address.set(key, decode(value));
        }
        Ok(address)
    }

    /// A URL's scheme, what stands between that and its keys, and its keys.
    fn split(url: &str) -> Result<(&str, &str, &str)> {
        let url = url.trim();
        let (scheme, rest) = (url.strip_prefix("jdbc:").unwrap_or(url).split_once("://"))
            .filter(|(scheme, _)| !scheme.starts_with(char::is_whitespace) && !scheme.starts_with("jdbc"))
            .ok_or_else(|| bad("the URL does not start with `scheme://`"))?;
        // A `?` in a password is not followed by a key, or has no valid host before it.
        let starts_keys = |&at: &usize| {
            let key = rest[at + 1..].split_once('=').map_or("", |(key, _)| key);
            is_key(key) && Self::locate(&rest[..at]).is_ok()
        };
        let keys_at = rest.match_indices('?').map(|(at, _)| at).find(starts_keys);
        let (place, keys) = keys_at.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
        Ok((scheme, place.trim_end_matches('?'), keys))
    }

    /// `url` with this password, or none, and perhaps with other hosts. The rest stays as it was written.
    pub fn rewritten(url: &str, password: Option<&str>, hosts: Option<&str>) -> Result<String> {
        let (scheme, place, keys) = Self::split(url)?;
        let (account, place) = place.rsplit_once('@').unwrap_or(("", place));
        let (own_hosts, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let mut account = account.split(':').next().unwrap_or_default().to_owned();
        account
            .extend(password.map(|password| format!(":{}", utf8_percent_encode(password, NON_ALPHANUMERIC))));
        let keys: Vec<_> = keys
            .split('&')
            .filter(|pair| {
                !pair.is_empty()
                    && !pair.to_ascii_lowercase().replace(['-', '_'], "").starts_with("password=")
            })
            .collect();
        let sign = |sign, part: &str| if part.is_empty() { "" } else { sign };
        let (hosts, keys) = (hosts.unwrap_or(own_hosts), keys.join("&"));
        let url =
            format!("{scheme}://{account}{}{hosts}{path}{}{keys}", sign("@", &account), sign("?", &keys));
        // A space that has come to stand at the end would be trimmed.
        let guard = if keys.is_empty() { "?" } else { "&" };
        Ok(if url.ends_with(char::is_whitespace) { url + guard } else { url })
    }

    /// A target's URL, with its options added as keys.
    pub fn of(target: &Target) -> Result<Self> {
        let mut address = Self::parse(&target.url)?;
        for (key, value) in &target.options {
            address.set(key, value.clone());
        }
        Ok(address)
    }

    /// Removes every key with one of these names, and gives the last one's value.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        self.keys.extract_if(.., |(key, _)| names.contains(&key.as_str())).last().map(|(_, value)| value)
    }

    /// Removes the keys that say how to use TLS, and reads them.
    pub fn take_tls(&mut self) -> Result<Tls> {
        let root = self.take(&["sslrootcert", "sslca"]);
        let lower = |value: String| value.to_ascii_lowercase().replace('_', "-");
        let named = self.take(&["sslmode"]).map(lower).map(|mode| match mode.as_str() {
            "disable" | "disabled" => Ok(TlsMode::Disable),
            "allow" | "prefer" | "preferred" => Ok(TlsMode::Prefer),
            "require" | "required" | "verify-ca" if root.as_deref() == Some("system") => {
                Ok(TlsMode::VerifyFull)
            }
            "require" | "required" if root.is_some() => Ok(TlsMode::VerifyCa),
            "require" | "required" | "no-verify" => Ok(TlsMode::Require),
            "verify-ca" => Ok(TlsMode::VerifyCa),
            "verify-full" | "verify-identity" => Ok(TlsMode::VerifyFull),
            _ => Err(bad("`sslmode` must be disable, prefer, require, verify-ca or verify-full")),
        });
        // Under these keys, unlike `sslmode`, `require` verifies and `prefer` insists.
        let switch =
            self.take(&["ssl", "usessl", "tls"]).map(lower).map(|ssl| match ssl.replace(' ', "").as_str() {
                "0" | "false" | "no" | "off" | "disable" => Ok(TlsMode::Disable),
                "no-verify"
                | "allow"
                | "prefer"
                | "preferred"
                | "skip-verify"
                | r#"{"rejectunauthorized":false}"# => Ok(TlsMode::Require),
                "1"
                | "true"
                | "yes"
                | "on"
                | "require"
                | "verify-full"
                | r#"{"rejectunauthorized":true}"# => Ok(TlsMode::VerifyFull),
                _ => Err(bad("`ssl` must be true, false or no-verify")),
            });
        // JDBC's and Prisma's keys.
        let mut flag = |name: &str, on: &str| self.take(&[name]).map(|value| value.eq_ignore_ascii_case(on));
        let (required, verified) = (
            flag("requiressl", "true"),
            flag("verifyservercertificate", "true").or(flag("sslaccept", "strict")),
        );
        let switch = match (switch.transpose()?, verified) {
            (Some(TlsMode::VerifyFull), Some(false)) => Some(TlsMode::Require),
            (_, Some(true)) => Some(TlsMode::VerifyFull),
            (switch, _) => switch.max((required == Some(true)).then_some(TlsMode::Require)),
        };
        let unstated = if root.is_some() { TlsMode::VerifyFull } else { TlsMode::Prefer };
        let mode = named.transpose()?.max(switch).unwrap_or(unstated);
        let identity = match (self.take(&["sslcert"]), self.take(&["sslkey"])) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(bad("a client certificate needs both `sslcert` and `sslkey`")),
        };
        Ok(Tls { mode, root: root.filter(|path| path != "system"), identity })
    }

    /// Fails if a key is left that the driver has not taken.
    pub fn finish(&self) -> Result<()> {
        match self.keys.first() {
            Some((key, _)) => Err(bad(&format!("the URL has the unknown key `{key}`"))),
            None => Ok(()),
        }
    }

    fn set(&mut self, key: &str, value: String) {
        match key.to_ascii_lowercase().replace(['-', '_'], "") {
            key if key == "user" => self.user = Some(value),
            key if key == "password" => self.password = Some(value),
            key => self.keys.push((key, value)),
        }
    }

    /// Reads `user:password@hosts/database`.
    fn locate(place: &str) -> Result<Self> {
        let (account, place) = place.rsplit_once('@').unwrap_or(("", place));
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        let (hosts, database) = place.split_once('/').unwrap_or((place, ""));
        let given = |text: &str| (!text.is_empty()).then(|| decode(text));
        let hosts = hosts.split(',').filter(|host| !host.is_empty()).map(|host| {
            let (name, port) = match host.rsplit_once(':') {
                Some((name, port)) if !host.ends_with(']') => {
                    (name, Some(port.parse().map_err(|_| bad("the URL's port is not a number"))?))
                }
                _ => (host, None),
            };
            Ok((decode(name.trim_matches(['[', ']'])), port))
        });
        let hosts = hosts.collect::<Result<_>>()?;
        Ok(Self {
            user: given(user),
            password: given(password),
            hosts,
            database: given(database),
            ..Self::default()
        })
    }
}

/// How much a connection asks of TLS, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    /// Plain text.
    Disable,
    /// TLS if the server offers it, with no check of its certificate.
    Prefer,
    /// TLS, with no check of the certificate.
    Require,
    /// TLS, with a certificate from a trusted authority.
    VerifyCa,
    /// The same, and made out to this host.
    VerifyFull,
}

/// A connection's TLS settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tls {
    /// How much it asks.
    pub mode: TlsMode,
    /// The file of the authorities to trust, in place of the public ones.
    pub root: Option<String>,
    /// The files of the client's certificate and key.
    pub identity: Option<(String, String)>,
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn bad(message: &str) -> Error {
    Error::new(ErrorKind::Settings, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_url_changes_only_its_password() {
        assert!(Address::parse("db://h/d?password=a&b/c=d").is_err());
        assert!(Address::parse("jdbc:jdbc://h/d").is_err());
        let odd = Address::rewritten("db://h/d?host=%db?", None, None).unwrap();
        assert_eq!(Address::parse(&odd).unwrap().keys[0].1, "%db?");
        let url = Address::rewritten("db://h/d?user=a &Pass_word=old", Some("new"), None).unwrap();
        let address = Address::parse(&url).unwrap();
        assert_eq!((address.user.as_deref(), address.password.as_deref()), (Some("a "), Some("new")));
    }

    #[test]
    fn passwords_keep_their_reserved_characters() {
        for password in ["p@ss", "a/b", "a?b=c", "x#y", "q:r", "50%", "a@b/c?d"] {
            let address = Address::parse(&format!("db://u:{password}@h:1/d?k=a@b")).unwrap();
            assert_eq!(address.password.as_deref(), Some(password));
            assert_eq!(address.hosts, [("h".to_owned(), Some(1))]);
            assert_eq!(address.keys, [("k".to_owned(), "a@b".to_owned())]);
        }
    }

    #[test]
    fn takes_jdbc_ipv6_and_several_hosts() {
        let address = Address::parse("jdbc:DB://[::1],b:2/a-b?user=u&password=p%40").unwrap();
        assert_eq!(address.scheme, "db");
        assert_eq!(address.hosts, [("::1".to_owned(), None), ("b".to_owned(), Some(2))]);
        assert_eq!((address.database.unwrap(), address.password.unwrap()), ("a-b".into(), "p@".into()));
    }

    #[test]
    fn rewriting_changes_only_what_is_asked() {
        let url = "jdbc:db://u:p@ss@h:1/d?Password=x&ssl-mode=a";
        assert_eq!(Address::rewritten(url, None, None).unwrap(), "db://u@h:1/d?ssl-mode=a");
        assert_eq!(
            Address::rewritten("db://h/d", Some("a%40/"), Some("g:2")).unwrap(),
            "db://:a%2540%2F@g:2/d"
        );
    }

    #[test]
    fn the_stricter_of_two_tls_keys_wins() {
        let mode = |keys: &str| Address::parse(&format!("db://h/d?{keys}")).unwrap().take_tls().unwrap().mode;
        assert_eq!(mode("ssl-mode=REQUIRED&useSSL=false"), TlsMode::Require);
        assert_eq!(mode("sslmode=require&sslrootcert=ca.pem"), TlsMode::VerifyCa);
        assert_eq!(mode("ssl=require"), TlsMode::VerifyFull);
        assert_eq!(mode("x=1"), TlsMode::Prefer);
    }
}
