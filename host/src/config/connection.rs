//! One connection's settings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sqldock_plugin_api::{Address, Capability, Target, abi::Imported};
use sqldock_policy::{Access, Mask, Pattern, Rules};

use super::{Approval, Environment, Result, Setting, access, patterns, route};
use crate::{
    drivers::Drivers,
    route::Route,
    spelling::{advice, nearest},
};

pub const KEYS: &[&str] = &[
    "url",
    "engine",
    "description",
    "access",
    "schemas",
    "allow_tables",
    "deny_tables",
    "hidden_columns",
    "masked_columns",
    "trusted",
    "max_affected_rows",
    "approval",
    "max_cost",
    "saved_only",
    "options",
    "password_env",
    "password_file",
    "password_command",
    "ssh",
];
pub const NO_HYPERDRIVE: &str =
    "Hyperdrive exists only on Cloudflare Workers; give the database's own URL, which sqldock pools itself";
const DEFAULT_MAX_AFFECTED_ROWS: u64 = 1_000;
const RESERVED_IN_PATH: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#');

pub struct ConnectionConfig {
    pub name: String,
    pub engine: String,
    pub description: Option<String>,
    pub access: Access,
    pub rules: Rules,
    /// None for no limit.
    pub max_affected_rows: Option<u64>,
    pub approval: Approval,
    /// The highest cost, in its planner's units, at which a read may start.
    pub max_cost: Option<f64>,
    /// Whether only saved queries may use it.
    pub saved_only: bool,
    /// Where it leads, with no password.
    pub place: String,
    pub route: Route,
    /// Or why there is none. That stops only this connection.
    pub driver: std::result::Result<Arc<Imported>, String>,
}

/// A connection while its sources are read.
#[derive(Default)]
pub struct Draft {
    pub name: String,
    pub url: Option<Setting>,
    pub access: Option<Access>,
    pub rules: Rules,
    /// The prefix of the variables that made it.
    pub prefix: Option<String>,
    pub from_argument: bool,
    pub max_affected_rows: Option<u64>,
    pub approval: Option<Approval>,
    pub max_cost: Option<usize>,
    pub saved_only: Option<bool>,
    pub engine: Option<Setting>,
    pub description: Option<String>,
    /// Only its driver can tell whether these are valid.
    pub options: Vec<Setting>,
    pub password: Option<Setting>,
    pub ssh: Option<Setting>,
}

/// A URL's scheme. A path has none, even with a drive letter.
pub fn scheme(url: &str) -> Option<String> {
    let (scheme, _) = url.strip_prefix("jdbc:").unwrap_or(url).split_once(':')?;
    let valid = scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
    // As in SQLAlchemy's `postgresql+psycopg`.
    valid.then(|| scheme.split('+').next().unwrap_or(scheme).to_lowercase())
}

/// The name of a URL's database or file.
pub fn default_name(url: &str) -> String {
    let path = match (scheme(url), Address::parse(url)) {
        (Some(scheme), Ok(address)) => address.database.unwrap_or(scheme),
        // It may hold a password.
        (Some(scheme), Err(_)) => scheme,
        (None, _) => url.to_owned(),
    };
    Path::new(&path).file_stem().map_or("db".into(), |stem| stem.to_string_lossy().into_owned())
}

/// The file that a URL or a path names, unless it leads to a server.
pub fn file_of(url: &Setting) -> Result<Option<PathBuf>> {
    let text = url.text()?;
    let rest = text.split_once(':').unwrap_or_default().1;
    Ok(match (scheme(&text), Address::parse(&text)) {
        (None, _) => Some(url.path()?),
        (Some(_), Ok(address))
            if !address.hosts.is_empty() || !address.keys.iter().all(|(key, _)| key == "mode") =>
        {
            None
        }
        (Some(_), Err(_)) if rest.starts_with("//") => None,
        (Some(_), _) => {
            let path = rest.strip_prefix("//").unwrap_or(rest).split('?').next().unwrap_or_default();
            Some(percent_decode_str(path).decode_utf8_lossy().into_owned().into())
        }
    })
}

/// Where a URL leads, with no password, so that two spellings of one database can be told to be the same.
pub fn place(url: &Setting) -> Result<String> {
    if let Some(file) = file_of(url)? {
        return Ok(file.canonicalize().unwrap_or(file).display().to_string());
    }
    let address = Address::parse(&url.text()?).unwrap_or_default();
    let hosts = address
        .hosts
        .iter()
        .map(|(host, port)| port.map_or_else(|| host.clone(), |port| format!("{host}:{port}")));
    let elsewhere =
        address.keys.iter().filter(|(key, _)| ["host", "port", "socket", "dbname"].contains(&key.as_str()));
    let parts: Vec<_> = hosts.chain(elsewhere.map(|(_, value)| value.clone())).collect();
    Ok(format!("{}/{}", parts.join(","), address.database.unwrap_or_default()))
}

pub fn file_url(engine: &str, path: &Path) -> String {
    format!("{engine}://{}", utf8_percent_encode(&path.to_string_lossy(), RESERVED_IN_PATH))
}

/// A driver's default URL, with these options in it.
fn filled(template: &str, options: &BTreeMap<String, String>) -> String {
    let part = |(index, text): (usize, &str)| match index % 2 {
        0 => text.to_owned(),
        _ => utf8_percent_encode(options.get(text).map_or("", String::as_str), RESERVED_IN_PATH).to_string(),
    };
    template.split(['{', '}']).enumerate().map(part).collect()
}

fn snake_case(key: &str) -> String {
    key.chars()
        .flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]))
        .collect()
}

impl Draft {
    /// With `locked`, a setting that would loosen the data rules is an error.
    pub fn set(&mut self, setting: &Setting, locked: bool) -> Result<()> {
        let rules = &mut self.rules;
        let unless_empty = |list: Vec<Pattern>| Some(list).filter(|list| !list.is_empty());
        match snake_case(&setting.key).as_str() {
            "url" | "connection_string" => self.url = Some(setting.clone()),
            "engine" | "type" => self.engine = Some(setting.clone()),
            "description" => self.description = Some(setting.text()?),
            "access" => self.access = Some(access(setting)?),
            "schemas" | "datasets" => rules.schemas.extend(unless_empty(patterns(setting)?)),
            "allow_tables" => rules.allow_tables.extend(unless_empty(patterns(setting)?)),
            "deny_tables" => rules.deny_tables.extend(patterns(setting)?),
            "hidden_columns" => rules.hidden_columns.extend(patterns(setting)?),
            "masked_columns" => add_masks(&mut rules.masked_columns, setting, "")?,
            "trusted" if locked => {
                return Err(setting.error("this would loosen the file's data rules; put it in the file"));
            }
            "trusted" => rules.trusted.extend(patterns(setting)?),
            "max_affected_rows" => self.max_affected_rows = Some(setting.number(0..=usize::MAX)? as u64),
            "approval" => {
                let choices = [
                    ("never", Approval::Never),
                    ("destructive", Approval::Destructive),
                    ("always", Approval::Always),
                ];
                self.approval = Some(setting.choice(&choices)?);
            }
            key @ ("password_env" | "password_file" | "password_command") => {
                self.password = Some(setting.renamed(key))
            }
            "max_cost" => self.max_cost = Some(setting.number(0..=usize::MAX)?),
            "saved_only" => self.saved_only = Some(setting.flag()?),
            "ssh" => self.ssh = Some(setting.clone()),
            "options" => self.options.extend(setting.entries()?),
            other => self.options.push(setting.renamed(other)),
        }
        Ok(())
    }

    pub fn driver<'d>(&self, drivers: &'d Drivers) -> Option<&'d Arc<Imported>> {
        match self.engine_name() {
            Some(engine) => drivers.for_engine(&engine),
            None => drivers.for_file(Path::new(&self.url.as_ref()?.text().ok()?)),
        }
    }

    /// Whether it cannot be used until another source gives its URL.
    pub fn awaits_url(&self, drivers: &Drivers) -> bool {
        self.url.is_none() && self.driver(drivers).is_none_or(|driver| driver.manifest.default_url.is_none())
    }

    fn engine_name(&self) -> Option<String> {
        let stated = self.engine.as_ref().and_then(|engine| engine.text().ok());
        stated.map(|engine| engine.to_lowercase()).or_else(|| scheme(&self.url.as_ref()?.text().ok()?))
    }

    pub fn finish(
        mut self,
        common: &Self,
        drivers: &Drivers,
        environment: &Environment,
    ) -> Result<ConnectionConfig> {
        let driver = self.driver(drivers).cloned();
        let engine = driver
            .as_ref()
            .map(|driver| driver.manifest.name.clone())
            .or(self.engine_name())
            .unwrap_or_else(|| "sqlite".into());
        let access = self.access.or(common.access).unwrap_or_default();
        let max_cost = self.max_cost.or(common.max_cost).filter(|most| *most > 0);
        self.rules.add(&common.rules);

        let options = self.checked_options(driver.as_deref())?;
        let default = match &driver {
            Some(driver) => driver.manifest.default_url.as_deref().map(|template| filled(template, &options)),
            // Its missing driver is the fault to report, and only when it is used.
            None => self.engine.as_ref().map(|_| format!("{engine}://")),
        };
        self.url = self.url.take().or(default.map(|url| Setting::new("url", &url, &self.name)));
        let url = self.url.as_ref().ok_or_else(|| format!("the connection `{}` has no `url`", self.name))?;
        let mut text = url.text()?;
        match driver.as_ref().map(|driver| &driver.manifest) {
            None => {
                let mistyped = nearest(&engine, drivers.schemes(), 1)
                    .into_iter()
                    .find(|known| strsim::osa_distance(known, &engine) <= 2);
                if let Some(meant) = mistyped {
                    return Err(self
                        .engine
                        .as_ref()
                        .unwrap_or(url)
                        .error(&format!("unknown engine `{engine}`; did you mean `{meant}`?")));
                }
            }
            Some(manifest) if !self.rules.is_empty() && !manifest.has(Capability::DataRules) => {
                return Err(format!(
                    "the connection `{}` has data rules, which the {engine} driver cannot uphold",
                    self.name
                ));
            }
            Some(manifest) if access > Access::ReadOnly && !manifest.has(Capability::Write) => {
                return Err(format!(
                    "the connection `{}` is {}, but the {engine} driver only reads",
                    self.name,
                    access.name()
                ));
            }
            Some(manifest) if max_cost.is_some() && !manifest.dialect.plan_costs => {
                return Err(format!(
                    "the connection `{}` has `max_cost`, but {engine} gives no costs; set it to 0 there",
                    self.name
                ));
            }
            Some(manifest) if scheme(&text).is_none() => {
                if manifest.file_extensions.is_empty()
                    || text.contains("password=")
                    || (text.contains('@') && text.contains(':'))
                {
                    return Err(url.error(
                        "expected a URL that starts with its scheme, such as postgres://user@host/database",
                    ));
                }
                text = file_url(&engine, &url.path()?);
            }
            Some(_) => {}
        }
        let target = Target { url: text, options, writable: access > Access::ReadOnly, ..Target::default() };
        Ok(ConnectionConfig {
            route: route::read(
                target,
                driver.as_ref().map(|driver| &driver.manifest),
                self.password.as_ref(),
                self.ssh.as_ref(),
                environment,
            )?,
            driver: driver.ok_or_else(|| drivers.missing(&engine)),
            place: place(url)?,
            max_affected_rows: Some(
                self.max_affected_rows.or(common.max_affected_rows).unwrap_or(DEFAULT_MAX_AFFECTED_ROWS),
            )
            .filter(|most| *most > 0),
            approval: self.approval.or(common.approval).unwrap_or(Approval::Destructive),
            max_cost: max_cost.map(|most| most as f64),
            saved_only: self.saved_only.or(common.saved_only).unwrap_or(false),
            name: self.name,
            engine,
            description: self.description,
            access,
            rules: self.rules,
        })
    }

    fn checked_options(&self, driver: Option<&Imported>) -> Result<BTreeMap<String, String>> {
        let mut options = BTreeMap::new();
        for option in &self.options {
            let declared = driver.map(|driver| driver.manifest.options.iter().map(String::as_str));
            match (option.key.as_str(), declared) {
                ("hyperdrive", _) if self.url.is_some() => {}
                ("hyperdrive", _) => {
                    return Err(option.error(NO_HYPERDRIVE));
                }
                (key, Some(declared)) if declared.clone().any(|known| known == key) => {
                    let is_path = key.ends_with("_file")
                        || ["sslcert", "sslkey"].contains(&key)
                        || (key == "sslrootcert" && option.text()? != "system");
                    options.insert(
                        key.to_owned(),
                        if is_path { option.path()?.display().to_string() } else { option.text_or_json()? },
                    );
                }
                // With no driver there is no telling, and the connection cannot be used anyway.
                (_, None) if self.url.is_some() || self.engine.is_some() => {}
                (key, declared) => {
                    return Err(option.error(&format!(
                        "unknown key; {}",
                        advice(key, KEYS.iter().copied().chain(declared.into_iter().flatten()))
                    )));
                }
            }
        }
        Ok(options)
    }
}

/// Reads a table of patterns and masks, or a list of `pattern=mask` in which the mask may be left out.
fn add_masks(masks: &mut Vec<(Pattern, Mask)>, setting: &Setting, prefix: &str) -> Result<()> {
    let mask = |setting: &Setting| {
        setting.choice(&[("redact", Mask::Redact), ("last4", Mask::Last4), ("email", Mask::Email)])
    };
    let in_json = setting.text().is_ok_and(|text| text.starts_with('{'));
    if let (Ok(list), false) = (setting.list(), in_json) {
        for item in list {
            let (pattern, name) = item.split_once(['=', ':']).unwrap_or((&item, "redact"));
            masks.push((Pattern::new(pattern.trim()), mask(&Setting::new("", name, &setting.place))?));
        }
        return Ok(());
    }
    for entry in setting.entries()? {
        let pattern = format!("{prefix}{}", entry.key);
        match entry.is_text() {
            true => masks.push((Pattern::new(&pattern), mask(&entry)?)),
            // TOML reads an unquoted `users.ssn` as a table inside a table.
            false => add_masks(masks, &entry, &format!("{pattern}."))?,
        }
    }
    Ok(())
}
