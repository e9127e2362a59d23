//! The protocol's messages: queued, sent in one write, and answered in order.

use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    IsNull,
    message::{
        backend::{ErrorResponseBody, Message},
        frontend,
    },
};
use sqldock_plugin_api::{Cell, Error, ErrorKind, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{connect::Socket, values};

const READ_BYTES: usize = 64 << 10;

pub struct Wire {
    socket: Socket,
    pub outgoing: BytesMut,
    incoming: BytesMut,
    /// How many ReadyForQuery messages are still to come.
    owed: usize,
    /// The transaction status in the last one.
    pub status: u8,
    /// Whether the session is known to have `standard_conforming_strings` on by itself.
    pub conforming: bool,
    /// The statements that are prepared. Clearing it is always safe.
    pub kept: Vec<String>,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            outgoing: BytesMut::new(),
            incoming: BytesMut::new(),
            owed: 0,
            status: b'I',
            conforming: true,
            kept: Vec::new(),
        }
    }

    /// Queues a statement under the unnamed portal, which a transaction pooler allows.
    pub fn bind(&mut self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        frontend::parse("", sql, [], &mut self.outgoing)
            .map_err(|_| Error::new(ErrorKind::Statement, "the statement holds a NUL"))?;
        self.bind_to("", params)
    }

    /// The same, for a statement whose plan the server is to keep.
    pub fn bind_kept(&mut self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        let known = self.kept.iter().position(|kept| kept == sql);
        let name = format!("sqldock_{}", known.unwrap_or(self.kept.len()));
        if known.is_none() {
            frontend::close(b'S', &name, &mut self.outgoing)?;
            frontend::parse(&name, sql, [], &mut self.outgoing)?;
            self.kept.push(sql.to_owned());
        }
        self.bind_to(&name, params)
    }

    fn bind_to(&mut self, statement: &str, params: &[Cell<'_>]) -> Result<()> {
        let write = |param: &Cell<'_>, buffer: &mut BytesMut| {
            values::write_text(param, buffer);
            Ok(if *param == Cell::Null { IsNull::Yes } else { IsNull::No })
        };
        frontend::bind("", statement, [], params, write, [], &mut self.outgoing)
            .map_err(|_| Error::new(ErrorKind::Statement, "too many parameters"))
    }

    /// Queues a statement of the driver's own that gives no rows.
    pub fn command(&mut self, sql: &str) -> Result<()> {
        self.bind(sql, &[])?;
        Ok(frontend::execute("", 0, &mut self.outgoing)?)
    }

    /// Queues statements in the simple protocol, which ends with its own ReadyForQuery.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        frontend::query(sql, &mut self.outgoing)?;
        self.owed += 1;
        Ok(())
    }

    /// Ends a group of messages. After an error the server skips the rest of a group.
    pub fn sync(&mut self) {
        frontend::sync(&mut self.outgoing);
        self.owed += 1;
    }

    pub async fn send(&mut self) -> Result<()> {
        self.socket.write_all_buf(&mut self.outgoing).await?;
        Ok(self.socket.flush().await?)
    }

    pub async fn next(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.incoming)? {
                if let Message::ReadyForQuery(ready) = &message {
                    self.owed = self.owed.saturating_sub(1);
                    self.status = ready.status();
                }
                if let Message::ParameterStatus(changed) = &message {
                    self.conforming &= changed.name()? != "standard_conforming_strings";
                }
                return Ok(message);
            }
            if self.incoming.capacity() - self.incoming.len() < READ_BYTES / 16 {
                self.incoming.reserve(READ_BYTES);
            }
            if self.socket.read_buf(&mut self.incoming).await? == 0 {
                return Err(Error::new(ErrorKind::Connection, "the server closed the connection"));
            }
        }
    }

    /// Reads to the end of one group, and gives its first error.
    pub async fn finish_group(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            match self.next().await {
                Ok(Message::ReadyForQuery(_)) => return outcome,
                Ok(Message::ErrorResponse(body)) => outcome = outcome.and(Err(engine_error(&body, ""))),
                Ok(_) => {}
                Err(lost) => return outcome.and(Err(lost)),
            }
        }
    }

    /// Reads every answer that is still owed.
    pub async fn settle(&mut self) -> Result<()> {
        while self.owed > 0 {
            self.finish_group().await?;
        }
        Ok(())
    }

    /// Whether the current group ends by itself in a moment. If not, it has to be cancelled.
    pub async fn ends_soon(&mut self) -> bool {
        matches!(tokio::time::timeout(Duration::from_millis(3), self.finish_group()).await, Ok(Ok(())))
    }

    /// Gives up the buffer that a very large row or statement has left.
    pub fn shrink(&mut self) {
        for buffer in [&mut self.incoming, &mut self.outgoing] {
            if buffer.try_reclaim(READ_BYTES * 16) {
                *buffer = BytesMut::from(&buffer[..]);
            }
        }
    }
}

/// The server's error about the statement `sql`.
pub fn engine_error(body: &ErrorResponseBody, sql: &str) -> Error {
    let mut error = Error::default();
    let (mut fields, mut fatal, mut column) = (body.fields(), false, None);
    while let Ok(Some(field)) = fields.next() {
        let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'V' => fatal = value != "ERROR",
            b'C' => error.code = Some(value),
            b'M' => error.message = value,
            b'D' => error.detail = Some(value),
            b'H' => error.hint = Some(value),
            b'n' => error.constraint = Some(value),
            b'c' => column = Some(value),
            // It counts characters, from 1.
            b'P' => {
                let characters = value.parse::<usize>().unwrap_or_default().saturating_sub(1);
                error.position = Some(sql.char_indices().nth(characters).map_or(sql.len(), |(at, _)| at));
            }
            _ => {}
        }
    }
    error.kind = match error.code.as_deref().unwrap_or_default() {
        _ if fatal => ErrorKind::Connection,
        "25006" => ErrorKind::ReadOnly,
        "42P01" | "42703" | "42883" | "3F000" => ErrorKind::UnknownName,
        "42601" => ErrorKind::Syntax,
        // As when COPY meets row-level security.
        "0A000" if sql.is_empty() => ErrorKind::Unsupported,
        "57014" => ErrorKind::Interrupted,
        _ => ErrorKind::Statement,
    };
    if error.code.as_deref() == Some("23502") {
        error.constraint = column.map(|column| format!("NOT NULL: {column}"));
    }
    error
}
