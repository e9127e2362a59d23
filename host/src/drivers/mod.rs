//! The drivers that this host has, and why it has no others.

mod load;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use sqldock_plugin_api::abi::Imported;

use crate::config::Environment;

#[derive(Clone)]
pub struct Found {
    pub driver: Arc<Imported>,
    /// None if it is linked in.
    pub path: Option<PathBuf>,
}

impl Found {
    pub fn place(&self) -> String {
        self.path.as_ref().map_or("(built in)".into(), |path| path.display().to_string())
    }

    pub fn capabilities(&self) -> String {
        let name = |capability| serde_json::to_value(capability).ok()?.as_str().map(str::to_owned);
        let declared = self.driver.manifest.capabilities.iter().filter_map(name);
        ["read".to_owned()].into_iter().chain(declared).collect::<Vec<_>>().join(", ")
    }
}

/// A file or folder that gave no driver.
pub struct PassedOver {
    pub path: PathBuf,
    pub reason: String,
    /// Whether something is wrong with it, rather than another copy having come first.
    pub faulty: bool,
}

/// A library that came with the program, and is opened when it is first needed. Opening all of them would double
/// the time to start.
struct Deferred {
    name: String,
    path: PathBuf,
    loaded: OnceLock<Result<Arc<Imported>, String>>,
}

impl Deferred {
    fn driver(&self) -> Option<&Arc<Imported>> {
        let load = || {
            load::load(&self.path, &self.name)
                .map(Arc::new)
                .inspect_err(|reason| tracing::warn!("{} was passed over: {reason}", self.path.display()))
        };
        self.loaded.get_or_init(load).as_ref().ok()
    }
}

#[derive(Default)]
pub struct Drivers {
    deferred: Vec<Deferred>,
    pub found: Vec<Found>,
    pub passed_over: Vec<PassedOver>,
    pub searched: Vec<PathBuf>,
}

/// The folders that are found from the program's own place.
pub fn own_folders() -> Vec<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    beside
        .map(|folder| {
            vec![folder.clone(), folder.join(option_env!("SQLDOCK_LIB_DIR").unwrap_or("../lib/sqldock"))]
        })
        .unwrap_or_default()
}

impl Drivers {
    /// Loads the first working library of each name. The working directory is never searched, since an
    /// MCP server often starts inside someone else's checkout. With `defer`, the program's own folders are only listed.
    pub fn discover(plugin_dirs: &[PathBuf], environment: &Environment, defer: bool) -> Self {
        let mut drivers = Self::default();
        for folder in plugin_dirs {
            drivers.search(&std::path::absolute(folder).unwrap_or_default(), true, false);
        }
        for folder in std::env::split_paths(environment.get("SQLDOCK_PLUGIN_PATH").unwrap_or_default()) {
            if folder.is_absolute() {
                drivers.search(&folder, true, false);
            } else if !folder.as_os_str().is_empty() {
                drivers.pass_over(folder, "SQLDOCK_PLUGIN_PATH takes only absolute paths".into(), true);
            }
        }
        for driver in load::bundled() {
            if drivers.named(&driver.manifest.name).is_none() {
                drivers.found.push(Found { driver: Arc::new(driver), path: None });
            }
        }
        if let Some(data) = crate::config::data_dir() {
            drivers.search(&data.join("plugins"), false, false);
        }
        for folder in own_folders() {
            drivers.search(&folder, false, defer);
        }
        drivers
    }

    /// The driver in one library, and no other.
    pub fn only(library: &Path) -> Result<Self, String> {
        let path = std::path::absolute(library).map_err(|error| error.to_string())?;
        let name = load::driver_name(&path).ok_or("a driver's library is named like libsqldock_<name>.so")?;
        let driver = load::load(&path, &name).map_err(|why| format!("{}: {why}", library.display()))?;
        Ok(Self { found: vec![Found { driver: Arc::new(driver), path: Some(path) }], ..Self::default() })
    }

    fn search(&mut self, folder: &Path, named_by_user: bool, defer: bool) {
        if self.searched.iter().any(|searched| searched == folder) {
            return;
        }
        self.searched.push(folder.to_owned());
        let mut paths: Vec<_> = match std::fs::read_dir(folder) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) if named_by_user => return self.pass_over(folder.to_owned(), error.to_string(), true),
            Err(_) => return,
        };
        paths.sort();
        for path in paths {
            let Some(name) = load::driver_name(&path) else { continue };
            // Only a second copy needs the first to be opened now.
            if self.named(&name).is_some() {
                self.pass_over(path, format!("another `{name}` driver came first"), false);
                continue;
            }
            if defer {
                self.deferred.push(Deferred { name, path, loaded: OnceLock::new() });
                continue;
            }
            match load::load(&path, &name) {
                Ok(driver) => self.found.push(Found { driver: Arc::new(driver), path: Some(path) }),
                Err(reason) => self.pass_over(path, reason, true),
            }
        }
    }

    fn pass_over(&mut self, path: PathBuf, reason: String, faulty: bool) {
        self.passed_over.push(PassedOver { path, reason, faulty });
    }

    /// The drivers whose names are `wanted`. Each is opened as the iterator reaches it.
    pub fn such(&self, wanted: impl Fn(&str) -> bool + Copy) -> impl Iterator<Item = &Arc<Imported>> {
        let found =
            self.found.iter().map(|found| &found.driver).filter(move |driver| wanted(&driver.manifest.name));
        found.chain(
            self.deferred.iter().filter(move |library| wanted(&library.name)).filter_map(Deferred::driver),
        )
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Imported>> {
        self.such(|_| true)
    }

    /// Every driver, with its place.
    pub fn opened(&self) -> Vec<Found> {
        let deferred = self.deferred.iter().filter_map(|library| {
            Some(Found { driver: library.driver()?.clone(), path: Some(library.path.clone()) })
        });
        self.found.iter().cloned().chain(deferred).collect()
    }

    fn named(&self, name: &str) -> Option<&Arc<Imported>> {
        self.such(|own| own == name).next()
    }

    /// The driver for an engine's name or a URL's scheme.
    pub fn for_engine(&self, engine: &str) -> Option<&Arc<Imported>> {
        let mut likeliest_first = self.such(|name| engine.starts_with(name)).chain(self.all());
        self.named(engine).or_else(|| {
            likeliest_first.find(|driver| driver.manifest.schemes.iter().any(|scheme| scheme == engine))
        })
    }

    /// The driver that opens a file with this ending.
    pub fn for_file(&self, path: &Path) -> Option<&Arc<Imported>> {
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let opens = |ending: &str| {
            // The commonest goes first, so that the others need not be opened.
            self.such(|name| name == "sqlite")
                .chain(self.all())
                .find(|driver| driver.manifest.file_extensions.iter().any(|known| known == ending))
        };
        opens(&ending).or_else(|| opens("*"))
    }

    pub fn schemes(&self) -> impl Iterator<Item = &str> {
        self.all().flat_map(|driver| &driver.manifest.schemes).map(String::as_str)
    }

    /// Why there is no driver for `engine`, and how to get one.
    pub fn missing(&self, engine: &str) -> String {
        let is_meant = |name: String| engine.starts_with(&name);
        let faulty =
            self.passed_over.iter().filter(|file| file.faulty).map(|file| (&file.path, &file.reason));
        let deferred = self
            .deferred
            .iter()
            .filter_map(|library| Some((&library.path, library.loaded.get()?.as_ref().err()?)));
        match faulty.chain(deferred).find(|(path, _)| load::driver_name(path).is_some_and(is_meant)) {
            Some((path, reason)) => format!("the driver {} was passed over: {reason}", path.display()),
            None => format!(
                "there is no driver for `{engine}`; install the package sqldock-{engine}, or put the driver's library beside \
                 the program or in --plugin-dir; `sqldock plugins list` shows what was found"
            ),
        }
    }
}
