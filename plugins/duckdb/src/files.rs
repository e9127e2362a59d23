//! The operator's folders, whose Parquet and CSV files are tables. DuckDB can reach no other file.

use std::{path::PathBuf, time::SystemTime};

use sqldock_plugin_api::{Dialect, Error, ErrorKind, Result};

/// Where the files' views are.
pub const SCHEMA: &str = "temp";

pub struct Folders(Vec<PathBuf>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct File {
    pub table: String,
    path: PathBuf,
    reader: &'static str,
    modified: Option<SystemTime>,
}

impl Folders {
    /// `list` has commas between its paths.
    pub fn named(list: &str) -> Result<Self> {
        let real = |path: &str| {
            std::fs::canonicalize(path.trim()).map_err(|error| {
                Error::new(ErrorKind::Settings, format!("cannot use the folder `{path}`: {error}"))
            })
        };
        list.split_terminator(',').map(real).collect::<Result<_>>().map(Self)
    }

    /// A symbolic link is no file here, since it could lead outside.
    pub fn files(&self) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for folder in &self.0 {
            for entry in std::fs::read_dir(folder)?.flatten() {
                let (path, about) = (entry.path(), entry.metadata()?);
                let reader = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
                    Some("parquet") if about.is_file() => "read_parquet",
                    Some("csv" | "tsv") if about.is_file() => "read_csv",
                    _ => continue,
                };
                let table = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                files.push(File { table, path, reader, modified: about.modified().ok() });
            }
        }
        files.sort();
        Ok(files)
    }

    /// The statements that close every other path, for good.
    pub fn confinement(&self, dialect: &Dialect) -> [String; 3] {
        let folders: Vec<_> =
            self.0.iter().map(|folder| dialect.literal(&folder.join("").to_string_lossy())).collect();
        [
            format!("SET allowed_directories = [{}]", folders.join(", ")),
            "SET enable_external_access = false".into(),
            "SET lock_configuration = true".into(),
        ]
    }
}

impl File {
    pub fn view(&self, dialect: &Dialect) -> String {
        // DuckDB takes a path for a pattern.
        let literal: String = self
            .path
            .to_string_lossy()
            .chars()
            .map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() })
            .collect();
        format!(
            "CREATE TEMPORARY VIEW {} AS FROM {}({})",
            dialect.quote(&self.table),
            self.reader,
            dialect.literal(&literal)
        )
    }
}
