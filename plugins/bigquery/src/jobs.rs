//! Query jobs: a dry run, a run that happens at most once, and the pages of a result.

use serde_json::{Value, json};
use sqldock_plugin_api::{
    Class, Error, ErrorKind, Estimate, Level, Mode, Outcome, Result, RunOptions, Sink, bytes_in_words, log,
};

use crate::{
    api::{Api, Query, count, engine_error, items, stopped, text, too_costly},
    schema, values,
};

/// A job that has failed for one of these has done nothing, and a new one may succeed.
const PASSING_JOB_REASONS: [&str; 3] = ["jobBackendError", "jobInternalError", "jobRateLimitExceeded"];
const ADMIN_TYPES: [&str; 10] = [
    "CREATE_",
    "ALTER_",
    "DROP_",
    "UNDROP_",
    "GRANT_",
    "REVOKE_",
    "TRUNCATE_TABLE",
    "LOAD_DATA",
    "CALL",
    "SCRIPT",
];
/// From this many on, the list of tables may be incomplete.
const LISTED_TABLES: usize = 50;
/// A sink may stop at any row, for its size.
const FIRST_PAGE_ROWS: u64 = 1_000;
const PAGE_ROWS: u64 = 100_000;

/// A statement that has been dry-run.
pub struct Checked {
    /// The job's `configuration.query`.
    pub query: Value,
    pub estimate: Estimate,
    /// Where its tables are.
    pub location: Option<String>,
    /// The fields of its result.
    fields: Value,
}

/// A job that has ended well.
pub struct Finished {
    pub statistics: Value,
    id: String,
    /// What each further request about it must say.
    about: Vec<(&'static str, String)>,
    first_page: Value,
}

impl Api {
    pub fn query(&self, sql: &str) -> Value {
        let mut query = json!({"query": sql, "useLegacySql": false});
        if let Some((project, dataset)) = self.settings.dataset("") {
            query["defaultDataset"] = json!({"projectId": project, "datasetId": dataset});
        }
        query
    }

    pub async fn dry_run(&self, query: &Value, location: Option<&str>) -> Result<Value> {
        let project = &self.settings.project;
        let job = json!({"jobReference": {"projectId": project, "location": location}, "configuration": {"dryRun": true, "query": query}});
        let job = self
            .stop
            .run_until_cancelled(self.send(&[project, "jobs"], &[], Some(&job)))
            .await
            .ok_or_else(stopped)??;
        job["status"].get("errorResult").map(engine_error).map_or(Ok(job), Err)
    }

    pub async fn check(&self, query: Value, location: Option<&str>) -> Result<Checked> {
        let job = self.dry_run(&query, location).await.map_err(|error| placed(error, &query))?;
        let found = &job["statistics"]["query"];
        let names = |key: &str, id: &str| {
            items(&found[key]).iter().map(|reference| schema::name(&self.settings, reference, id)).collect()
        };
        let statement_type = text(&found["statementType"]);
        let estimate = Estimate {
            statement_type: statement_type.to_owned(),
            class: match statement_type {
                "SELECT" => Class::Read,
                "INSERT" | "UPDATE" | "DELETE" | "MERGE" => Class::Write,
                _ if ADMIN_TYPES.iter().any(|start| statement_type.starts_with(start)) => Class::Admin,
                _ => Class::Unknown,
            },
            bytes: count(&found["totalBytesProcessed"]).or(count(&job["statistics"]["totalBytesProcessed"])),
            max_bytes: Some(self.settings.max_bytes_billed),
            tables: names("referencedTables", "tableId"),
            more_tables: items(&found["referencedTables"]).len() >= LISTED_TABLES,
            routines: names("referencedRoutines", "routineId"),
            columns: schema::columns(&found["schema"]["fields"]),
        };
        let location = job["jobReference"]["location"].as_str().or(location).map(str::to_owned);
        Ok(Checked { query, estimate, location, fields: found["schema"]["fields"].clone() })
    }

    /// Runs a statement that `permit` has passed, and gives its rows to the sink.
    pub async fn run(
        &self,
        checked: &Checked,
        session: Option<&str>,
        options: RunOptions,
        sink: &mut dyn Sink,
    ) -> Result<Outcome> {
        let mut query = checked.query.clone();
        query["maximumBytesBilled"] = self.settings.max_bytes_billed.to_string().into();
        let reads = checked.estimate.class == Class::Read;
        let format = values::format_option(&checked.fields);
        let first_page = [page_size(options.row_limit.filter(|_| reads), FIRST_PAGE_ROWS), format.clone()];
        let mut attempt = 0;
        let job = loop {
            match self
                .finish(
                    in_session(query.clone(), session),
                    checked.location.as_deref(),
                    options.timeout_ms,
                    &first_page,
                )
                .await
            {
                // A failed job may have ended its transaction, and a script may have done a part of its work.
                Err(error)
                    if PASSING_JOB_REASONS.contains(&error.code.as_deref().unwrap_or_default())
                        && session.is_none()
                        && checked.estimate.class != Class::Admin
                        && self.pause(attempt).await =>
                {
                    attempt += 1
                }
                done => break done?,
            }
        };
        let (found, fields) = (&job.statistics["query"], job.first_page["schema"]["fields"].clone());
        let facts = [
            ("job_id", Some(job.id.clone())),
            (
                "total_rows",
                count(&job.first_page["totalRows"]).filter(|_| reads).map(|rows| rows.to_string()),
            ),
            ("cache_hit", found["cacheHit"].as_bool().map(|hit| hit.to_string())),
        ];
        let outcome = Outcome {
            column_types: items(&fields).iter().filter(|_| reads).map(schema::type_name).collect(),
            affected_rows: count(&found["numDmlAffectedRows"])
                .or(count(&job.first_page["numDmlAffectedRows"]))
                .filter(|_| !reads),
            bytes_processed: count(&found["totalBytesProcessed"]).or(checked.estimate.bytes),
            bytes_billed: count(&found["totalBytesBilled"]),
            facts: facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
            ..Outcome::default()
        };
        // The answer to a write has its table's schema, and no rows.
        if reads {
            let (path, about) =
                ([self.settings.project.as_str(), "queries", &job.id], [job.about, vec![format]].concat());
            // The statement has been paid for, so the host must not run it again for a lost page.
            self.deliver(&path, &about, job.first_page, items(&fields), options.row_limit, sink)
                .await
                .map_err(|mut error| {
                    error.bytes_billed = outcome.bytes_billed;
                    lasting(error)
                })?;
        }
        Ok(outcome)
    }

    /// Starts a job under an id of its own, so that a repeated request cannot start a second, and waits for it.
    pub async fn finish(
        &self,
        query: Value,
        location: Option<&str>,
        timeout_ms: Option<u64>,
        first_page: &Query<'_>,
    ) -> Result<Finished> {
        if self.stop.is_cancelled() {
            return Err(stopped());
        }
        let (project, id) = (self.settings.project.as_str(), new_id());
        let mut about: Vec<_> =
            location.map(|location| ("location", location.to_owned())).into_iter().collect();
        let waited = async {
            let mut job = self.insert(&id, query, location, timeout_ms).await?;
            if let Some(location) = job["jobReference"]["location"].as_str() {
                about = vec![("location", location.to_owned())];
            }
            let waiting = [&about[..], first_page, &[("timeoutMs", "10000".into())]].concat();
            let mut page = Value::Null;
            while page["jobComplete"] != true && job["status"].get("errorResult").is_none() {
                page = match self.get(&[project, "queries", &id], &waiting).await {
                    Ok(page) => page,
                    Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                    // Only the job itself can say whether it has failed, or just this request.
                    Err(error) => {
                        job = self.get(&[project, "jobs", &id], &about).await.map_err(unsettled)?;
                        if job["status"].get("errorResult").is_some() {
                            break;
                        } else {
                            return Err(unsettled(error));
                        }
                    }
                };
                if page["jobComplete"] != true {
                    self.stop
                        .run_until_cancelled(tokio::time::sleep(std::time::Duration::from_millis(20)))
                        .await;
                }
            }
            if job["status"]["state"] != "DONE" {
                job = self.get(&[project, "jobs", &id], &about).await.map_err(unsettled)?;
            }
            Ok((job, page))
        };
        let (mut job, first_page) = match waited.await {
            Ok(ended) => ended,
            Err(error) => {
                if matches!(error.kind, ErrorKind::Interrupted | ErrorKind::Connection) {
                    self.cancel(&id, &about).await;
                }
                return Err(error);
            }
        };
        match job["status"].get("errorResult") {
            Some(failure) => Err(lasting(engine_error(failure))),
            None => Ok(Finished { statistics: job["statistics"].take(), id, about, first_page }),
        }
    }

    /// The host cannot stop this, since a cancel that overtook it would miss the job.
    pub async fn insert(
        &self,
        id: &str,
        query: Value,
        location: Option<&str>,
        timeout_ms: Option<u64>,
    ) -> Result<Value> {
        let project = self.settings.project.as_str();
        let job = json!({
        "jobReference": {"projectId": project, "jobId": id, "location": location},
        "configuration": {"query": query, "jobTimeoutMs": timeout_ms.map(|limit| limit.to_string()), "labels": {"client": "sqldock"}},
        });
        match self.send(&[project, "jobs"], &[], Some(&job)).await {
            // An earlier try has arrived after all.
            Err(error) if error.code.as_deref() == Some("duplicate") => Ok(Value::Null),
            started => started,
        }
    }

    async fn cancel(&self, id: &str, about: &Query<'_>) {
        let cancelled =
            self.send(&[&self.settings.project, "jobs", id, "cancel"], about, Some(&json!({}))).await;
        if let Some(error) = cancelled.err().filter(|error| error.kind != ErrorKind::UnknownName) {
            log(
                Level::Warn,
                &format!("could not cancel the job {id}: {}", error.code.as_deref().unwrap_or("no answer")),
            );
        }
    }

    /// Gives the sink the rows of a page, and asks for the next only while it wants more.
    pub async fn deliver(
        &self,
        path: &[&str],
        about: &Query<'_>,
        mut page: Value,
        fields: &[Value],
        mut left: Option<u64>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        sink.columns(&fields.iter().map(|field| text(&field["name"])).collect::<Vec<_>>());
        let decoder = values::Decoder::new(fields);
        loop {
            for row in items(&page["rows"]) {
                left = left.map(|left| left.saturating_sub(1));
                if !decoder.deliver(row, sink)? || left == Some(0) {
                    return Ok(());
                }
            }
            let Some(token) = page["pageToken"].as_str().filter(|token| !token.is_empty()) else {
                return Ok(());
            };
            page = self
                .get(path, &[about, &[page_size(left, PAGE_ROWS), ("pageToken", token.to_owned())]].concat())
                .await?;
        }
    }
}

impl Checked {
    /// The driver's own layer: the statement's type must fit the mode, and its estimate the limit.
    pub fn permit(&self, mode: Mode) -> Result<()> {
        let Estimate { class, statement_type, bytes, max_bytes, .. } = &self.estimate;
        if *class == Class::Unknown || (mode == Mode::Read && *class != Class::Read) {
            return Err(Error::new(
                ErrorKind::ReadOnly,
                format!("the statement is of type `{statement_type}`"),
            ));
        }
        match bytes.zip(*max_bytes).filter(|(bytes, limit)| bytes > limit) {
            Some((bytes, limit)) => Err(too_costly(&format!(
                "the statement would read {}, and the limit is {}",
                bytes_in_words(bytes),
                bytes_in_words(limit)
            ))),
            None => Ok(()),
        }
    }
}

pub fn new_id() -> String {
    format!("sqldock_{:x}_{:016x}", jiff::Timestamp::now().as_nanosecond(), fastrand::u64(..))
}

pub fn in_session(mut query: Value, session: Option<&str>) -> Value {
    if let Some(id) = session {
        query["connectionProperties"] = json!([{"key": "session_id", "value": id}]);
    }
    query
}

pub fn page_size(left: Option<u64>, most: u64) -> (&'static str, String) {
    ("maxResults", left.unwrap_or(most).min(most).to_string())
}

/// A failure after which the job's fate is known.
fn lasting(mut error: Error) -> Error {
    if error.kind == ErrorKind::Connection {
        error.kind = ErrorKind::Statement;
    }
    error
}

/// A failure after which the job may still be running, or may have succeeded.
fn unsettled(mut error: Error) -> Error {
    if error.kind != ErrorKind::Interrupted {
        (error.kind, error.code) = (ErrorKind::Connection, None);
    }
    error
}

/// Moves the `at [line:column]` that ends a message into the error's position, which the host maps to the
/// caller's own text.
fn placed(mut error: Error, query: &Value) -> Error {
    let found = error.message.strip_suffix(']').and_then(|rest| rest.rsplit_once(" at [")).and_then(
        |(message, place)| {
            let (line, column) = place.split_once(':')?;
            let (line, column) =
                (line.parse::<usize>().ok()?.checked_sub(1)?, column.parse::<usize>().ok()?.checked_sub(1)?);
            let sql = text(&query["query"]);
            let start: usize = sql.split_inclusive('\n').take(line).map(str::len).sum();
            Some((
                message.len(),
                sql[start..].char_indices().nth(column).map_or(sql.len(), |(at, _)| start + at),
            ))
        },
    );
    if let Some((length, position)) = found {
        error.message.truncate(length);
        error.position = Some(position);
    }
    error
}
