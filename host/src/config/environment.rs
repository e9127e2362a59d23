//! Environment variables, a named .env file, and the databases given as arguments.

use std::{collections::BTreeMap, path::Path};

use super::{Builder, KEYS, Result, Setting, Sources, connection, file::read_text};

/// What may follow a prefix such as `DATABASE_`, besides a driver's options.
const SHORTHAND_KEYS: &[&str] = &["url", "access", "hyperdrive", "password_file", "password_command", "ssh"];
const RULE_KEYS: &[&str] =
    &["schemas", "datasets", "allow_tables", "deny_tables", "hidden_columns", "masked_columns", "trusted"];

/// The process's variables, over those of the .env file. An empty one counts as unset.
#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    /// Only a named file is read, since a client picks the working directory.
    pub fn load(env_file: Option<&Path>) -> Result<Self> {
        let own = std::env::vars_os()
            .filter_map(|(key, value)| Some((key.into_string().ok()?, value.to_string_lossy().into_owned())));
        let own = Self(own.filter(|(_, value)| !value.is_empty()).collect());
        let Some(path) = env_file.or(own.get("DB_ENV_FILE").map(Path::new)) else { return Ok(own) };
        // With a lone CR, everything after a first comment would be part of it.
        let text = read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
        Self::check_references(path, &text)?;
        let mut variables = BTreeMap::new();
        for entry in dotenvy::from_read_iter(text.as_bytes()) {
            let (key, value) = entry.map_err(|error| {
                // The library's own report quotes the line, which may hold a password.
                let fragment = if let dotenvy::Error::LineParse(fragment, _) = &error { fragment.lines().next() } else { None };
                let line = text.lines().position(|line| fragment.is_some_and(|fragment| line.contains(fragment))).unwrap_or_default();
                format!("{}, line {}: expected NAME=value; put a value with spaces, quotes or backslashes in single quotes", path.display(), line + 1)
            })?;
            // A rule written in lower case must not go unnoticed. Other names may be used as they stand.
            variables.entry(key.to_uppercase()).or_insert_with(|| value.clone());
            variables.insert(key, value);
        }
        variables.extend(own.0);
        Ok(Self(variables))
    }

    /// dotenvy puts nothing in the place of a variable that is not set, which could drop a rule or part of a password.
    fn check_references(path: &Path, text: &str) -> Result<()> {
        let mut defined = Vec::new();
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim_start().starts_with('#'))
        {
            let Some((key, value)) = line.split_once('=') else { continue };
            let value = if value.trim_start().starts_with('\'') {
                String::new()
            } else {
                value.split(" #").next().unwrap_or(value).replace("\\$", "")
            };
            for after in value.split('$').skip(1) {
                let braced = after.strip_prefix('{').and_then(|rest| rest.split('}').next());
                let name = braced.or(after.split(|c: char| !c.is_alphanumeric()).next()).unwrap_or_default();
                // The library ends a bare name at `_`.
                let is_cut = braced.is_none() && after[name.len()..].starts_with('_');
                if is_cut || (std::env::var_os(name).is_none() && !defined.contains(&name)) {
                    // What follows a bare `$` may be part of a password.
                    let what = braced.unwrap_or("the variable after `$`");
                    return Err(format!(
                        "{}, line {}: {what} is not set; write a variable as ${{NAME}}, and put a value with a plain `$` in single quotes",
                        path.display(),
                        index + 1
                    ));
                }
            }
            defined.extend(key.split_whitespace().last());
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The variable for `key` under `prefix`.
    pub(super) fn setting(&self, prefix: &str, key: &str) -> Option<Setting> {
        let name = format!("{prefix}_{key}").to_uppercase();
        self.get(&name).map(|value| Setting::new(key, value, &name))
    }

    /// Other programs have variables with these prefixes too, so only a near miss is an error.
    fn check_spelling(&self, prefix: &str, keys: &[&str]) -> Result<()> {
        let prefix = format!("{}_", prefix.to_uppercase());
        for (name, key) in
            self.0.keys().filter_map(|name| Some((name, name.strip_prefix(&prefix)?.to_lowercase())))
        {
            let near =
                |known: &&&str| known.len() > 5 && strsim::osa_distance(known, &key) <= known.len() / 12 + 1;
            // `DB_SCHEMA` is a common variable of applications.
            if let Some(meant) =
                keys.iter().find(near).filter(|_| !keys.contains(&key.as_str()) && key != "schema")
            {
                return Err(format!(
                    "{name}: unknown variable; did you mean `{prefix}{}`?",
                    meant.to_uppercase()
                ));
            }
        }
        Ok(())
    }
}

impl Builder<'_> {
    pub(super) fn read_environment(&mut self, environment: &Environment, sources: &Sources) -> Result<()> {
        environment.check_spelling("DB", &[KEYS, &["connections_json", "env_file"]].concat())?;
        self.read_easy_mysql_keys(environment)?;
        KEYS.iter()
            .filter_map(|key| environment.setting("DB", key))
            .try_for_each(|setting| self.set(&setting))?;
        let named = environment.setting("DB", "connections_json");
        if let Some(connections) = &named {
            self.set_connections(connections)?;
        }
        let has_variables = |name: &str| {
            environment.0.keys().any(|key| key.starts_with(&format!("{}_", name.to_uppercase())))
        };
        let engines = self.drivers.such(has_variables).map(|driver| &driver.manifest);
        let prefixes: Vec<_> = [("database", None)]
            .into_iter()
            .chain(engines.map(|engine| (engine.name.as_str(), Some(engine))))
            .collect();
        for (prefix, engine) in &prefixes {
            let own_keys = engine.iter().flat_map(|engine| &engine.options).map(String::as_str);
            let keys: Vec<_> =
                SHORTHAND_KEYS.iter().chain(RULE_KEYS).copied().chain(own_keys.clone()).collect();
            environment.check_spelling(prefix, &keys)?;
            let by_options = engine.is_some_and(|engine| engine.default_url.is_some())
                && own_keys.clone().any(|key| environment.setting(prefix, key).is_some());
            match (environment.setting(prefix, "url"), environment.setting(prefix, "hyperdrive")) {
                _ if named.is_some() => {}
                (Some(url), _) => self.add_shorthand(environment, prefix, &url)?,
                _ if by_options => {
                    self.add_shorthand(environment, prefix, &Setting::new("engine", prefix, prefix))?
                }
                (None, Some(binding)) => return Err(binding.error(connection::NO_HYPERDRIVE)),
                (None, None) => {}
            }
        }
        for (position, argument) in sources.databases.iter().enumerate().rev() {
            self.add_argument(argument, position)?;
        }
        sources.flags.iter().try_for_each(|flag| self.set(flag))?;
        self.add_for_tool_set(environment)?;
        // A rule is never dropped: without its own URL it holds for every connection that it could mean.
        for (prefix, engine) in prefixes {
            let (drivers, locked) = (self.drivers, self.file_has_rules);
            let own = self.drafts.iter().any(|draft| draft.prefix.as_deref() == Some(prefix));
            let meant = |draft: &&mut connection::Draft| match (own, engine) {
                (true, _) => draft.prefix.as_deref() == Some(prefix),
                (false, Some(engine)) => {
                    draft.driver(drivers).is_some_and(|driver| driver.manifest.name == engine.name)
                }
                (false, None) => true,
            };
            for draft in self.drafts.iter_mut().filter(meant) {
                RULE_KEYS
                    .iter()
                    .filter_map(|key| environment.setting(prefix, key))
                    .try_for_each(|rule| draft.set(&rule, locked))?;
                // Nor is a level, though without its own URL it only lowers.
                if let Some(level) = environment.setting(prefix, "access").filter(|_| !own) {
                    draft.access = Some(
                        draft.access.or(self.common.access).unwrap_or_default().min(super::access(&level)?),
                    );
                }
            }
        }
        Ok(())
    }

    /// Makes the connection of the variables with a prefix. `first` is its `url`, or else its `engine`.
    pub(super) fn add_shorthand(
        &mut self,
        environment: &Environment,
        prefix: &str,
        first: &Setting,
    ) -> Result<()> {
        let drivers = self.drivers;
        let scheme = connection::scheme(&first.text()?);
        let engine = drivers
            .such(|name| name == prefix)
            .next()
            .or_else(|| drivers.for_engine(scheme.as_ref()?))
            .map(|driver| &driver.manifest);
        let draft = match first.key.as_str() {
            "url" => {
                let index = self.draft_for(first, engine.map_or(prefix, |engine| &engine.name), true)?;
                &mut self.drafts[index]
            }
            _ => self.draft(prefix),
        };
        draft.prefix = Some(prefix.to_owned());
        let keys = SHORTHAND_KEYS
            .iter()
            .copied()
            .chain(engine.iter().flat_map(|engine| &engine.options).map(String::as_str));
        [first.clone()]
            .into_iter()
            .chain(keys.filter_map(|key| environment.setting(prefix, key)))
            .try_for_each(|setting| draft.set(&setting, false))
    }

    /// Adds `[NAME=]URL` or `[NAME=]FILE`, as the default connection.
    fn add_argument(&mut self, argument: &str, position: usize) -> Result<()> {
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        let named =
            argument.split_once('=').filter(|(name, _)| is_name(name) && !Path::new(argument).exists());
        let url = Setting::new(
            "url",
            named.map_or(argument, |(_, url)| url),
            &format!("argument {}", position + 1),
        );
        let index = match named {
            Some((name, _)) => {
                self.draft(name).set(&url, false)?;
                self.drafts.iter().position(|draft| draft.name == name).unwrap_or_default()
            }
            None => self.draft_for(&url, &connection::default_name(&url.text()?), false)?,
        };
        self.drafts[index].from_argument = true;
        self.drafts[..=index].rotate_right(1);
        if position == 0 {
            self.default_connection.take_if(|setting| {
                !self
                    .drafts
                    .iter()
                    .any(|draft| draft.from_argument && setting.text().as_ref() == Ok(&draft.name))
            });
        }
        Ok(())
    }

    /// Gives a URL with no name of its own a connection. It joins one that is about the same database, or
    /// that waits for a URL, so that the rules written for that one hold.
    fn draft_for(&mut self, url: &Setting, name: &str, name_is_fixed: bool) -> Result<usize> {
        let place = connection::place(url)?;
        let drafts = || self.drafts.iter();
        let joined = (drafts().position(|draft| {
            draft.url.as_ref().is_some_and(|own| connection::place(own).as_ref() == Ok(&place))
                && !draft.from_argument
        }))
        .or_else(|| drafts().position(|draft| draft.name == name && (name_is_fixed || !draft.from_argument)))
        .or_else(|| drafts().position(|draft| draft.awaits_url(self.drivers)));
        let index = joined.unwrap_or(self.drafts.len());
        if joined.is_none() {
            let numbered =
                (1..).map(|number| if number == 1 { name.to_owned() } else { format!("{name}{number}") });
            let name = numbered
                .into_iter()
                .find(|name| !drafts().any(|draft| draft.name == *name))
                .unwrap_or_default();
            self.draft(&name);
        }
        self.drafts[index].set(url, false)?;
        Ok(index)
    }
}
