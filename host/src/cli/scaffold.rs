//! `sqldock plugins new`: a working driver under a new name, with its own copy of the interface.

use std::{fs, path::Path};

use include_dir::{Dir, DirEntry, include_dir};

use super::Result;

static API: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../plugin-api");
static EXAMPLE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../examples/csv");

/// Writes the crate into the working directory, and says what to do next.
pub fn write(name: &str) -> Result<String> {
    // It becomes a URL's scheme, a symbol and a variable's prefix.
    let is_valid = name.len() > 1
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    if !is_valid {
        return Err(
            "a driver's name has two or more lower-case letters and digits, and starts with a letter".into(),
        );
    }
    let folder = format!("sqldock-{name}");
    let renamed = |text: &str| {
        let places = ["sqldock-@", "sqldock_@", "@://", "name: \"@\"", "words(\"@\")"];
        let text = places.iter().fold(text.to_owned(), |text, place| {
            text.replace(&place.replace('@', "csv"), &place.replace('@', name))
        });
        text.replace("../../plugin-api", "plugin-api").replace(
            "# `sqldock plugins new` copies this crate, so nothing here comes from the workspace.",
            "[workspace]\n",
        )
    };
    let root = Path::new(&folder);
    let written = fs::create_dir(root)
        .and_then(|()| copy(&EXAMPLE, root, &renamed))
        .and_then(|()| copy(&API, &root.join("plugin-api"), &str::to_owned))
        .and_then(|()| fs::write(root.join(".gitignore"), "/target\n"));
    written.map_err(|error| format!("cannot write {folder}: {error}"))?;
    let library = format!("{}sqldock_{name}{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
    Ok(format!(
        "Wrote {folder}, a driver for CSV files. Put your engine in src/lib.rs. To try it as it is:\n\n  cd {folder}\n  \
         cargo build && cargo test\n  sqldock plugins check target/debug/{library} \"{name}://$PWD/sample\""
    ))
}

fn copy(from: &Dir<'_>, root: &Path, edit: &dyn Fn(&str) -> String) -> std::io::Result<()> {
    fs::create_dir_all(root.join(from.path()))?;
    from.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(inner) => copy(inner, root, edit),
        DirEntry::File(file) => {
            fs::write(root.join(file.path()), edit(file.contents_utf8().unwrap_or_default()))
        }
    })
}
