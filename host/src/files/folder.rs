//! The folder that files are confined to. cap-std resolves every path beneath it, symbolic links included.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
pub use cap_tempfile::TempFile as Pending;

use super::Layout;
use crate::{
    failure::{Failure, Result},
    state::random_hex,
};

pub struct Folder {
    path: PathBuf,
    dir: Dir,
}

fn failure(path: &str, error: &io::Error) -> Failure {
    // cap-std makes this error itself, so it has no code from the system.
    if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
        return Failure::refused("files_dir", format!("`{path}` leads outside the files folder"))
            .hint("give a path inside it, such as data.csv");
    }
    Failure::host(format!("cannot use `{path}` in the files folder: {error}"))
}

impl Folder {
    pub fn open(path: &Path) -> std::result::Result<Self, String> {
        let dir = Dir::open_ambient_dir(path, ambient_authority())
            .map_err(|error| format!("cannot use the files folder {}: {error}", path.display()))?;
        Ok(Self { path: path.to_owned(), dir })
    }

    /// A folder inside this one, which is made if need be.
    pub fn inner(&self, name: &str) -> std::result::Result<Self, String> {
        let (path, dir) =
            (self.path.join(name), self.dir.create_dir_all(name).and_then(|()| self.dir.open_dir(name)));
        Ok(Self {
            dir: dir.map_err(|error| format!("cannot use the files folder {}: {error}", path.display()))?,
            path,
        })
    }

    /// An absolute path will do if it starts with the folder's.
    fn relative<'p>(&self, path: &'p str) -> &'p Path {
        let path = Path::new(path);
        path.strip_prefix(&self.path)
            .ok()
            .or_else(|| path.strip_prefix(self.path.canonicalize().ok()?).ok())
            .unwrap_or(path)
    }

    pub fn read(&self, path: &str) -> Result<File> {
        // Opening a named pipe would wait for ever.
        let open = || match self.dir.metadata(self.relative(path))?.is_file() {
            true => self.dir.open(self.relative(path)).map(cap_std::fs::File::into_std),
            false => Err(io::Error::other("it is not a file")),
        };
        open().map_err(|error| failure(path, &error))
    }

    pub fn destination(&self, path: &str, overwrite: bool) -> Result<Destination> {
        let relative = self.relative(path);
        // This also keeps an export from replacing a database or a program.
        let layout =
            match relative.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
                Some("csv") => Layout::Csv,
                Some("jsonl" | "ndjson") => Layout::JsonLines,
                _ => return Err(Failure::arguments("`path` must end in .csv or .jsonl")),
            };
        let parent =
            relative.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let dir = self.dir.open_dir(parent).or_else(|error| match error.kind() {
            ErrorKind::NotFound => self.dir.create_dir_all(parent).and_then(|()| self.dir.open_dir(parent)),
            _ => Err(error),
        });
        let dir = dir.map_err(|error| failure(path, &error))?;
        let destination = Destination {
            dir,
            name: relative.file_name().unwrap_or_default().into(),
            shown: self.path.join(relative).display().to_string(),
            layout,
            overwrite,
        };
        match destination.dir.symlink_metadata(&destination.name) {
            Ok(found) if !found.is_file() => {
                Err(Failure::refused("files_dir", format!("`{path}` is a link or a folder")))
            }
            Ok(_) if !overwrite => Err(destination.exists()),
            _ => Ok(destination),
        }
    }
}

/// Where an export will appear, whole or not at all.
pub struct Destination {
    dir: Dir,
    name: PathBuf,
    pub shown: String,
    pub layout: Layout,
    pub overwrite: bool,
}

impl Destination {
    /// A file with no name, where the system allows, so that a killed process leaves nothing.
    pub fn start(&self) -> io::Result<Pending<'_>> {
        Pending::new(&self.dir)
    }

    pub fn publish(&self, file: io::Result<Pending<'_>>) -> Result<()> {
        let interim = format!(".sqldock-{}.tmp", random_hex(8)?);
        let published = file.and_then(|file| {
            file.as_file().sync_data()?;
            if self.overwrite {
                return file.replace(self.name.as_os_str());
            }
            // Unlike renaming, linking fails if the name has been taken meanwhile.
            file.replace(&interim)?;
            let linked = self.dir.hard_link(&interim, &self.dir, &self.name).or_else(|error| {
                match self.dir.exists(&self.name) {
                    true => Err(error),
                    false => self.dir.rename(&interim, &self.dir, &self.name),
                }
            });
            let _ = self.dir.remove_file(&interim);
            linked
        });
        published.map_err(|error| {
            if error.kind() == ErrorKind::AlreadyExists {
                self.exists()
            } else {
                failure(&self.shown, &error)
            }
        })
    }

    fn exists(&self) -> Failure {
        Failure::refused("overwrite", format!("`{}` exists", self.shown))
            .hint("pick another name, or pass overwrite=true")
    }
}
