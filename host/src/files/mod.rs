//! Files for imports and exports: the one folder that they live in, and their formats.

mod cells;
mod dates;
mod folder;
mod header;
mod numbers;
mod reader;
mod writer;

pub use folder::{Destination, Folder, Pending};
pub use reader::{Chunk, Conventions, CsvFile, Source};
pub use writer::{Layout, RowWriter};
