//! The audit file, in which each line's hash covers the line and the hash before it.
//!
//! A small head file beside it holds the last hash. That shows lines removed from the end, and its lock lets
//! several processes share one file.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::private_file;

const HASH_KEY: &str = ",\"hash\":\"";
const HASH_CHARS: usize = 64;
/// The hash and the two signs that end a line after it.
const ENDING_BYTES: usize = HASH_KEY.len() + HASH_CHARS + 2;

/// The end of the chain.
#[derive(Default, PartialEq)]
struct Head {
    /// Empty before the first line.
    hash: String,
    /// The file's length then.
    length: u64,
}

impl Head {
    fn read(mut file: &File) -> io::Result<Self> {
        let mut text = String::with_capacity(128);
        file.rewind()?;
        file.read_to_string(&mut text)?;
        let (length, hash) = text.trim().split_once(' ').unwrap_or_default();
        Ok(Self { hash: hash.to_owned(), length: length.parse().unwrap_or_default() })
    }
}

fn head_path(path: &Path) -> PathBuf {
    path.with_added_extension("head")
}

fn link(previous: &str, body: &[u8]) -> String {
    hex::encode(Sha256::new().chain_update(previous).chain_update(body).finalize())
}

/// A line's text up to its hash, and that hash.
fn split(line: &[u8]) -> Option<(&[u8], &str)> {
    let (body, ending) = line.split_at_checked(line.len().checked_sub(ENDING_BYTES)?)?;
    Some((body, str::from_utf8(ending).ok()?.strip_prefix(HASH_KEY)?.strip_suffix("\"}")?))
}

pub struct Chain {
    path: PathBuf,
    head: File,
}

impl Chain {
    pub fn open(path: &Path) -> io::Result<Self> {
        private_file().append(true).create(true).open(path)?;
        let head = private_file().read(true).write(true).create(true).open(head_path(path))?;
        Ok(Self { path: path.to_owned(), head })
    }

    /// Appends a JSON object. With `durable`, it is on the disk when this returns.
    pub fn append(&mut self, object: &[u8], durable: bool) -> io::Result<()> {
        self.head.lock()?;
        let appended = self.append_locked(object, durable);
        self.head.unlock().and(appended)
    }

    fn append_locked(&mut self, object: &[u8], durable: bool) -> io::Result<()> {
        // Opened each time, so that it can be rotated.
        let mut file = private_file().read(true).append(true).create(true).open(&self.path)?;
        let (length, mut head) = (file.metadata()?.len(), Head::read(&self.head)?);
        let mut line = Vec::with_capacity(object.len() + ENDING_BYTES + 1);
        // A process died between a line and the head, or in the middle of a line.
        if length > head.length {
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(length.saturating_sub(ENDING_BYTES as u64 + 1)))?;
            file.read_to_end(&mut tail)?;
            match tail.strip_suffix(b"\n") {
                Some(last) => head.hash = split(last).map_or(head.hash, |(_, hash)| hash.to_owned()),
                None => line.push(b'\n'),
            }
        }
        let body = object.strip_suffix(b"}").unwrap_or(object);
        let hash = link(&head.hash, body);
        line.extend([body, HASH_KEY.as_bytes(), hash.as_bytes(), b"\"}\n"].into_iter().flatten());
        // A full disk must not leave half a line.
        file.write_all(&line).inspect_err(|_| _ = file.set_len(length))?;
        if durable {
            file.sync_data()?;
        }
        self.head.rewind()?;
        self.head.write_all(format!("{:020} {hash}\n", length + line.len() as u64).as_bytes())
    }
}

/// Checks files that follow one another, the oldest first. It says what it found either way.
pub fn verify(paths: &[PathBuf]) -> Result<String, String> {
    let Some(newest) = paths.last() else { return Err("no file was given".into()) };
    // Read first, since a running server may add lines meanwhile.
    let head = File::open(head_path(newest))
        .and_then(|file| file.lock_shared().and_then(|()| Head::read(&file)))
        .ok();
    let (mut previous, mut lines) = (String::new(), 0_u64);
    let mut head_seen = head.as_ref().is_some_and(|head| head.hash.is_empty());
    for path in paths {
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", path.display());
        for (index, line) in BufReader::new(File::open(path).map_err(unreadable)?).split(b'\n').enumerate() {
            let line = line.map_err(unreadable)?;
            previous = match split(&line) {
                Some((body, hash)) if link(&previous, body) == hash => hash.to_owned(),
                _ => {
                    return Err(format!(
                        "{}, line {}: it was edited, or a line before it was removed",
                        path.display(),
                        index + 1
                    ));
                }
            };
            head_seen |= head.as_ref().is_some_and(|head| head.hash == previous);
            lines += 1;
        }
    }
    match head {
        Some(_) if !head_seen => Err(format!("{}: lines were removed from its end", newest.display())),
        Some(_) => Ok(format!("{lines} lines are intact; the last hash is {previous}")),
        None => Ok(format!(
            "{lines} lines are intact; the last hash is {previous}. With no head file, lines removed from the end would not show"
        )),
    }
}
