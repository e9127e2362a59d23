//! The few calls of DuckDB's C interface that the driver needs, made safe.

use std::{
    ffi::{CStr, CString, c_char},
    ptr::null_mut,
    sync::Arc,
};

use libduckdb_sys::*;
use sqldock_plugin_api::{Cell, Error, ErrorKind, Result};

/// A database, and its one connection.
pub struct Engine {
    database: duckdb_database,
    connection: duckdb_connection,
}

// SAFETY: DuckDB locks a connection for each call, and `duckdb_interrupt` is meant for other threads.
unsafe impl Send for Engine {}
// SAFETY: likewise.
unsafe impl Sync for Engine {}

pub struct Prepared {
    statement: duckdb_prepared_statement,
    _engine: Arc<Engine>,
}

/// Runs a clean-up when it is dropped.
struct Owned<T>(T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each value is paired with its own destructor, which takes a null one too.
        unsafe { self.1(&raw mut self.0) }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(ErrorKind::Syntax, "the text holds a NUL"))
}

/// Only a message's first line and its suggestions are kept, since the rest can quote a whole line of a file.
///
/// # Safety
///
/// `message` must be null or a C string.
unsafe fn engine_error(message: *const c_char) -> Error {
    let text = match message.is_null() {
        true => "".into(),
        // SAFETY: by the caller.
        false => unsafe { CStr::from_ptr(message) }.to_string_lossy(),
    };
    let first = text.lines().next().unwrap_or("the statement failed");
    let (class, rest) = first.split_once(" Error: ").unwrap_or(("", first));
    let kind = match class {
        "Parser" => ErrorKind::Syntax,
        "INTERRUPT" => ErrorKind::Interrupted,
        "FATAL" | "INTERNAL" => ErrorKind::Connection,
        "Catalog" => ErrorKind::UnknownName,
        "Binder" if rest.starts_with("Referenced") => ErrorKind::UnknownName,
        _ => ErrorKind::Statement,
    };
    let mut error = Error::new(kind, rest);
    error.code = Some(class.to_owned()).filter(|class| !class.is_empty());
    error.hint = text
        .lines()
        .nth(1)
        .filter(|line| kind == ErrorKind::UnknownName && !line.is_empty())
        .map(str::to_owned);
    error
}

impl Engine {
    pub fn open(path: &str, settings: &[(&str, &str)]) -> Result<Arc<Self>> {
        let (path, mut engine) = (c_string(path)?, Self { database: null_mut(), connection: null_mut() });
        let (mut config, mut message) = (Owned(null_mut(), duckdb_destroy_config), null_mut());
        // SAFETY: each pointer is to a live local or a C string, and each handle is used only after it was made.
        unsafe {
            let mut ready = duckdb_create_config(&raw mut config.0) == DuckDBSuccess;
            for (name, value) in settings {
                ready = ready
                    && duckdb_set_config(config.0, c_string(name)?.as_ptr(), c_string(value)?.as_ptr())
                        == DuckDBSuccess;
            }
            if !ready {
                return Err(Error::new(ErrorKind::Settings, "DuckDB refused a setting"));
            }
            if duckdb_open_ext(path.as_ptr(), &raw mut engine.database, config.0, &raw mut message)
                != DuckDBSuccess
                || duckdb_connect(engine.database, &raw mut engine.connection) != DuckDBSuccess
            {
                let error = Error::new(ErrorKind::Connection, engine_error(message));
                duckdb_free(message.cast());
                return Err(error);
            }
        }
        Ok(Arc::new(engine))
    }

    /// DuckDB refuses several statements here.
    pub fn prepare(self: &Arc<Self>, sql: &str) -> Result<Prepared> {
        let (sql, mut prepared) = (c_string(sql)?, Prepared { statement: null_mut(), _engine: self.clone() });
        // SAFETY: the connection is open, and the statement is destroyed on drop whether or not this fails.
        unsafe {
            match duckdb_prepare(self.connection, sql.as_ptr(), &raw mut prepared.statement) == DuckDBSuccess
            {
                true => Ok(prepared),
                false => Err(engine_error(duckdb_prepare_error(prepared.statement))),
            }
        }
    }

    pub fn interrupt(&self) {
        // SAFETY: the connection is open.
        unsafe { duckdb_interrupt(self.connection) }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: no statement outlives this, and both take a null handle.
        unsafe {
            duckdb_disconnect(&raw mut self.connection);
            duckdb_close(&raw mut self.database);
        }
    }
}

impl Prepared {
    pub fn is_query(&self) -> bool {
        // SAFETY: the statement was prepared.
        unsafe {
            duckdb_prepared_statement_type(self.statement)
                == duckdb_statement_type_DUCKDB_STATEMENT_TYPE_SELECT
        }
    }

    /// Runs a statement whose columns are all VARCHAR or BLOB, and streams its rows until `take` says stop.
    pub fn run(&self, params: &[Cell<'_>], mut take: impl FnMut(&[Option<&[u8]>]) -> bool) -> Result<()> {
        (1..).zip(params).try_for_each(|(place, param)| self.bind(place, param))?;
        // SAFETY: a zeroed result is an empty one. Each vector is read as strings only after its type is checked,
        // within its chunk's size, and while the chunk lives.
        unsafe {
            let mut result = Owned(std::mem::zeroed(), duckdb_destroy_result);
            let started =
                duckdb_execute_prepared_streaming(self.statement, &raw mut result.0) == DuckDBSuccess;
            let width = duckdb_column_count(&raw mut result.0);
            let strings = [DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR, DUCKDB_TYPE_DUCKDB_TYPE_BLOB];
            let readable = started
                && (0..width).all(|column| strings.contains(&duckdb_column_type(&raw mut result.0, column)));
            while let Some(chunk) = readable
                .then(|| Owned(duckdb_fetch_chunk(result.0), duckdb_destroy_data_chunk))
                .filter(|chunk| !chunk.0.is_null())
            {
                let vectors = (0..width).map(|column| duckdb_data_chunk_get_vector(chunk.0, column));
                let vectors: Vec<_> = vectors
                    .map(|vector| {
                        (
                            duckdb_vector_get_data(vector).cast::<duckdb_string_t>(),
                            duckdb_vector_get_validity(vector),
                        )
                    })
                    .collect();
                for row in 0..duckdb_data_chunk_get_size(chunk.0) {
                    let cells = vectors.iter().map(|&(data, validity)| {
                        let string = data.add(row as usize);
                        duckdb_validity_row_is_valid(validity, row).then(|| {
                            std::slice::from_raw_parts(
                                duckdb_string_t_data(string).cast(),
                                duckdb_string_t_length(*string) as usize,
                            )
                        })
                    });
                    if !take(&cells.collect::<Vec<_>>()) {
                        return Ok(());
                    }
                }
            }
            let message = duckdb_result_error(&raw mut result.0);
            if started && message.is_null() { Ok(()) } else { Err(engine_error(message)) }
        }
    }

    fn bind(&self, place: u64, param: &Cell<'_>) -> Result<()> {
        let statement = self.statement;
        let number = |digits: &[u8]| {
            String::from_utf8_lossy(digits)
                .parse::<f64>()
                .ok()
                .filter(|_| digits.len() <= 16 || digits.contains(&b'e'))
        };
        // SAFETY: DuckDB checks the place, and copies the bytes.
        let state = unsafe {
            match *param {
                Cell::Null => duckdb_bind_null(statement, place),
                Cell::Bool(value) => duckdb_bind_boolean(statement, place, value),
                Cell::Int(value) => duckdb_bind_int64(statement, place, value),
                Cell::Float(value) => duckdb_bind_double(statement, place, value),
                // A longer number is cast from its text, which loses no digit.
                Cell::Number(digits) if let Some(value) = number(&digits) => {
                    duckdb_bind_double(statement, place, value)
                }
                Cell::Number(text) | Cell::Text(text) | Cell::Json(text) => {
                    duckdb_bind_varchar_length(statement, place, text.as_ptr().cast(), text.len() as u64)
                }
                Cell::Bytes(bytes) => {
                    duckdb_bind_blob(statement, place, bytes.as_ptr().cast(), bytes.len() as u64)
                }
            }
        };
        (state == DuckDBSuccess).then_some(()).ok_or_else(|| {
            Error::new(ErrorKind::Statement, format!("parameter {place} has no placeholder, or is not UTF-8"))
        })
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: this owns the statement.
        unsafe { duckdb_destroy_prepare(&raw mut self.statement) }
    }
}
