//! The BigQuery driver against a scripted server on loopback, for what the emulator lacks.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use base64::{
    Engine as _,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};

use crate::{harness::*, writing::execute};

#[derive(Clone, Debug)]
struct Request {
    /// `dry`, `insert`, `results`, `job`, `cancel`, `table` or `data`.
    kind: &'static str,
    /// The first line and the headers.
    head: String,
    body: Value,
}

struct Google {
    origin: String,
    requests: Arc<Mutex<Vec<Request>>>,
    home: TempDir,
}

fn failure(status: u16, reason: &str) -> Option<(u16, Value)> {
    Some((
        status,
        json!({"error": {"code": status, "message": reason, "errors": [{"reason": reason, "message": reason}]}}),
    ))
}

fn dry(found: Value) -> Option<(u16, Value)> {
    Some((200, json!({"jobReference": {"location": "asia-east1"}, "statistics": {"query": found}})))
}

fn page(numbers: std::ops::Range<u32>, token: Option<&str>) -> Value {
    let rows: Vec<_> = numbers.map(|number| json!({"f": [{"v": number.to_string()}]})).collect();
    let mut page = json!({"jobComplete": true, "schema": {"fields": [{"name": "n", "type": "INTEGER"}]}, "pageToken": token});
    if !rows.is_empty() {
        page["rows"] = rows.into();
    }
    page
}

/// What Google answers when all goes well. Each statement reads 3 GB.
fn usual(request: &Request) -> Value {
    let verb = request.body["configuration"]["query"]["query"].as_str().and_then(|sql| sql.split(' ').next());
    match request.kind {
        "dry" => dry(json!({"statementType": verb, "totalBytesProcessed": "3000000000"})).unwrap().1,
        "insert" => json!({"jobReference": request.body["jobReference"], "status": {"state": "RUNNING"}}),
        "results" | "data" => page(1..2, None),
        "table" => {
            json!({"type": "TABLE", "tableReference": {"projectId": "p", "datasetId": "d", "tableId": "t"}, "schema": {"fields": [{"name": "pin", "type": "STRING"}, {"name": "n", "type": "INTEGER"}]}})
        }
        _ => {
            json!({"status": {"state": "DONE"}, "statistics": {"sessionInfo": {"sessionId": "s1"}, "query": {"totalBytesProcessed": "2000000000", "totalBytesBilled": "2000000000", "numDmlAffectedRows": "1"}}})
        }
    }
}

impl Google {
    /// `script` gets each request, and how many of its kind came before. It gives any answer that is not the usual.
    fn start(script: impl Fn(&Request, usize) -> Option<(u16, Value)> + Send + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::<Request>::new()));
        let seen = requests.clone();
        let origin = mock_with_status(move |_, text| {
            let (head, body) = text.split_at(text.find("{\"").unwrap_or(text.len()));
            let (line, body) =
                (head.lines().next().unwrap(), serde_json::from_str::<Value>(body).unwrap_or_default());
            let kinds = [
                ("/cancel", "cancel"),
                ("/jobs?", "insert"),
                ("/queries/", "results"),
                ("/data?", "data"),
                ("/tables/", "table"),
            ];
            let kind = kinds.iter().find(|(part, _)| line.contains(part)).map_or("job", |(_, kind)| kind);
            let request = Request {
                kind: if body["configuration"]["dryRun"] == true { "dry" } else { kind },
                head: head.into(),
                body,
            };
            let mut seen = seen.lock().unwrap();
            let answer = script(&request, seen.iter().filter(|earlier| earlier.kind == request.kind).count());
            seen.push(request.clone());
            answer.unwrap_or_else(|| (200, usual(&request)))
        });
        Self { origin, requests, home: tempdir().unwrap() }
    }

    fn command(&self, settings: Value) -> Command {
        let mut connection = json!({"engine": "bq", "projectId": "p", "default_dataset": "d", "access_token": "MARK", "endpoint": self.origin});
        connection.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let mut command = sqldock();
        command
            .env("HOME", self.home.path())
            .env("DB_CONNECTIONS_JSON", json!({"db": connection}).to_string());
        command
    }

    fn serve(&self, settings: Value) -> Client {
        Client::start(&mut self.command(settings))
    }

    fn seen(&self, kind: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.kind == kind).cloned().collect()
    }

    /// The ids under which jobs for this statement were sent.
    fn jobs(&self, start: &str) -> Vec<Value> {
        let sent = self.seen("insert").into_iter().map(|request| request.body);
        sent.filter(|job| job["configuration"]["query"]["query"].as_str().unwrap().starts_with(start))
            .map(|job| job["jobReference"]["jobId"].clone())
            .collect()
    }
}

#[test]
fn the_byte_cap_is_checked_and_sent() {
    let google = Google::start(|_, _| None);
    let mut client = google.serve(json!({"max_bytes_billed": 1_000_000}));
    assert_has!(client.query("SELECT 1").error(), "Refused by max_bytes_billed", "3.0 GB", "1.0 MB");
    assert_has!(
        client.call("sql_explain", json!({"sql": "SELECT 1"})).ok(),
        "3000000000",
        "over the limit of 1.0 MB"
    );
    assert!(google.seen("insert").is_empty());

    let mut client = google.serve(json!({}));
    assert_eq!(client.query("SELECT 1").ok(), "n\n1\n(1 row; 2.0 GB processed)");
    assert_has!(client.stderr(), r#""bytes_processed":2000000000"#);
    let job = &google.seen("insert")[0].body["configuration"];
    assert_eq!(
        (&job["query"]["maximumBytesBilled"], &job["query"]["useLegacySql"]),
        (&json!("10000000000"), &json!(false))
    );
    assert_eq!((&job["jobTimeoutMs"], google.seen("dry").len()), (&json!("31000"), 3));

    let google = Google::start(|request, _| {
        failure(500, "bytesBilledLimitExceeded").filter(|_| request.kind == "insert")
    });
    assert_has!(google.serve(json!({})).query("SELECT 1").error(), "Refused by max_bytes_billed");
    assert_eq!(google.seen("insert").len(), 1);
}

#[test]
fn each_caller_has_a_daily_budget_that_outlives_the_process() {
    let google = Google::start(|_, _| None);
    let command = || {
        let mut command = google.command(json!({}));
        command.env("DB_MAX_BYTES_PER_DAY", "6000000000");
        command
    };
    // Each needs 3 GB to start, and is charged 2.
    for _ in 0..2 {
        Client::start(&mut command()).query("SELECT 1").ok();
    }
    assert_has!(
        Client::start(&mut command()).query("SELECT 1").error(),
        "Refused by max_bytes_per_day",
        "2.0 GB of your 6.0 GB"
    );
    assert_eq!(run(command().args(["query", "SELECT 1"])).status, 0);
    assert_eq!(google.seen("insert").len(), 3);
}

#[test]
fn the_dry_run_is_a_second_layer() {
    let table = |name: &str| json!({"projectId": "p", "datasetId": "d", "tableId": name});
    let answers = [
        (json!({"statementType": "SCRIPT"}), "Refused by access"),
        (json!({"statementType": "SOMETHING_NEW"}), "Refused by access"),
        (json!({}), "Refused by access"),
        (
            json!({"statementType": "SELECT", "referencedTables": [table("t"), table("payments")]}),
            "Refused by data_rules",
        ),
        (json!({"statementType": "SELECT", "referencedTables": vec![table("t"); 50]}), "more tables"),
        (
            json!({"statementType": "SELECT", "referencedRoutines": [{"routineId": "f"}]}),
            "Refused by data_rules",
        ),
    ];
    let script = answers.clone();
    let google =
        Google::start(move |request, index| (request.kind == "dry").then(|| dry(script[index].0.clone()))?);
    let mut client = google.serve(json!({"deny_tables": ["payments"]}));
    for (_, expected) in answers {
        let text = client.query("SELECT n FROM t").error();
        assert_has!(text, expected);
        assert_lacks!(text, "payments");
    }
    assert!(google.seen("insert").is_empty());
}

#[test]
fn a_result_is_awaited_and_paged_no_further_than_the_budget() {
    let google = Google::start(|request, index| match (request.kind, index) {
        ("results", 0 | 1) => Some((200, json!({"jobComplete": false}))),
        ("results", 2) => Some((200, page(0..0, Some("a")))),
        ("results", 3) => Some((200, page(0..3, Some("b")))),
        ("results", _) => Some((200, page(3..6, Some("c")))),
        _ => None,
    });
    let rows = google.serve(json!({})).call("sql_query", json!({"sql": "SELECT 1", "max_rows": 4})).rows();
    assert_eq!(rows, ["0", "1", "2", "3"]);
    let asked = google.seen("results");
    assert_eq!(asked.len(), 5);
    assert_has!(asked[4].head, "pageToken=b", "maxResults=2");
    for request in asked {
        assert_has!(request.head, "location=asia-east1", "useInt64Timestamp=true");
    }
    let google = Google::start(|request, _| (request.kind == "results").then(|| (200, page(0..0, None))));
    assert_eq!(google.serve(json!({})).query("SELECT 1").rows().len(), 0);
}

#[test]
fn a_sample_runs_no_job_and_asks_for_no_hidden_column() {
    let google = Google::start(|_, _| None);
    assert_eq!(
        google.serve(json!({"hidden_columns": ["pin"]})).call("table_sample", json!({"table": "t"})).rows(),
        ["1"]
    );
    assert_has!(google.seen("data")[0].head, "selectedFields=n&", "maxResults=10");
    assert_eq!(google.seen("insert").len() + google.seen("dry").len(), 0);
}

#[test]
fn passing_faults_are_retried_and_a_write_runs_once() {
    let google = Google::start(|request, index| match (request.kind, index) {
        ("dry", 0) => failure(403, "rateLimitExceeded"),
        // The first insert is the transaction's start.
        ("insert", 1) => Some((0, json!({}))),
        ("insert", 2) => Some((502, json!("a proxy's page"))),
        ("insert", 3) => failure(409, "duplicate"),
        ("results", 1) => failure(503, "backendError"),
        _ => None,
    });
    let mut client = google.serve(json!({"access": "read_write"}));
    assert_has!(execute(&mut client, "INSERT t (n) VALUES (1)").ok(), "affected 1 row; committed");
    let ids = google.jobs("INSERT");
    assert_eq!(ids, vec![ids[0].clone(); 3]);
    assert_eq!((google.jobs("COMMIT").len(), google.jobs("CALL BQ.ABORT_SESSION").len()), (1, 1));
    assert!(
        google.seen("insert").iter().all(|request| request.body["jobReference"]["location"] == "asia-east1")
    );

    let ended = |reason: &str| {
        Some((200, json!({"status": {"state": "DONE", "errorResult": {"reason": reason, "message": "no"}}})))
    };
    let google = Google::start(move |request, index| match (request.kind, index) {
        ("insert", 0) => ended("jobBackendError"),
        ("insert", 2) => failure(403, "quotaExceeded"),
        ("insert", 3) => ended("accessDenied"),
        ("insert", 4) => failure(401, "authError"),
        _ => None,
    });
    let mut client = google.serve(json!({}));
    client.query("SELECT 1").ok();
    for expected in ["quotaExceeded", "accessDenied", "expired"] {
        assert_has!(client.query("SELECT 1").error(), expected);
    }
    let ids = google.jobs("SELECT");
    assert!(ids.len() == 5 && ids[0] != ids[1], "{ids:?}");
    assert_lacks!(client.stderr(), "MARK");
}

#[test]
fn a_commit_whose_end_cannot_be_seen_is_not_called_rolled_back() {
    let google = Google::start(|request, index| {
        failure(401, "authError").filter(|_| request.kind == "job" && index == 2)
    });
    assert_has!(
        execute(&mut google.serve(json!({"access": "read_write"})), "INSERT t (n) VALUES (1)").error(),
        "Outcome unknown"
    );
}

#[test]
fn a_query_counts_even_if_a_page_is_lost_or_its_size_is_concealed() {
    let google = Google::start(|request, index| match (request.kind, index) {
        ("results", 0) => Some((200, page(0..1, Some("a")))),
        ("results", 1) => failure(403, "accessDenied"),
        ("dry", 1) => dry(json!({"statementType": "SELECT"})),
        _ => None,
    });
    let mut client = Client::start(google.command(json!({})).env("DB_MAX_BYTES_PER_DAY", "11000000000"));
    assert_has!(client.query("SELECT 1").error(), "accessDenied");
    assert_has!(client.query("SELECT 1").error(), "would read 10.0 GB, and 9.0 GB");
}

/// The emulator cannot merge inside a transaction.
#[test]
fn a_merge_over_the_cap_is_never_committed() {
    let many = json!({"status": {"state": "DONE"}, "statistics": {"query": {"numDmlAffectedRows": "1001"}}});
    let google = Google::start(move |request, index| {
        (request.kind == "job" && index == 1).then(|| (200, many.clone()))
    });
    let merge = "MERGE t USING t s ON t.n = s.n WHEN MATCHED THEN DELETE";
    assert_has!(
        execute(&mut google.serve(json!({"access": "read_write"})), merge).error(),
        "Refused by max_affected_rows"
    );
    assert_eq!(
        google.seen("insert")[1].body["configuration"]["query"]["connectionProperties"][0]["value"],
        "s1"
    );
    assert_eq!((google.jobs("COMMIT").len(), google.jobs("CALL BQ.ABORT_SESSION").len()), (0, 1));
}

#[test]
fn a_time_out_or_a_cancel_cancels_the_job() {
    let google =
        Google::start(|request, _| (request.kind == "results").then(|| (200, json!({"jobComplete": false}))));
    let mut client = Client::start(google.command(json!({})).env("DB_STATEMENT_TIMEOUT_MS", "2500"));
    assert_has!(client.query("SELECT 1").error(), "Timed out");
    let id = client.send_call("sql_query", json!({"sql": "SELECT 2"}));
    eventually("it runs", || google.jobs("SELECT").len() == 2);
    client.notify("notifications/cancelled", &json!({"requestId": id}));
    eventually("both are cancelled", || google.seen("cancel").len() == 2);
    for (request, id) in google.seen("cancel").iter().zip(google.jobs("SELECT")) {
        assert_has!(request.head, id.as_str().unwrap(), "location=asia-east1");
    }
}

#[test]
#[ignore = "needs openssl; tests/run installs it"]
fn a_key_signs_its_own_token_in_any_form() {
    let (google, folder) = (Google::start(|_, _| None), tempdir().unwrap());
    let [private, file] = ["key.pem", "key.json"].map(|name| folder.path().join(name));
    run(clean("openssl").args(["genrsa", "-out"]).arg(&private).arg("2048"));
    let public =
        run(clean("openssl").args(["rsa", "-pubout", "-RSAPublicKey_out", "-in"]).arg(&private)).stdout;
    let public = BASE64_STANDARD
        .decode(public.lines().filter(|line| !line.starts_with('-')).collect::<String>())
        .unwrap();
    let key = json!({
    "type": "service_account", "project_id": "p", "private_key_id": "k1", "client_email": "reader@p.test",
    "private_key": std::fs::read_to_string(private).unwrap(),
    })
    .to_string();
    std::fs::write(&file, format!("\u{feff}{key}")).unwrap();
    let forms = [
        ("credentials_json", key.clone()),
        ("credentialsJson", BASE64_STANDARD.encode(&key)),
        ("credentials_file", file.display().to_string()),
    ];
    for (name, value) in forms {
        let mut client = google.serve(json!({name: value, "access_token": null, "projectId": null}));
        assert_has!(client.call("connection_info", json!({})).ok(), "reader@p.test");
        let head = google.seen("dry").pop().unwrap().head;
        let (signed, signature) =
            head.split("Bearer ").nth(1).unwrap().lines().next().unwrap().rsplit_once('.').unwrap();
        let checker = jsonwebtoken::DecodingKey::from_rsa_der(&public);
        assert!(
            jsonwebtoken::crypto::verify(
                signature,
                signed.as_bytes(),
                &checker,
                jsonwebtoken::Algorithm::RS256
            )
            .unwrap()
        );
        let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap();
        assert_has!(String::from_utf8(claims).unwrap(), "reader@p.test", "auth/bigquery");
    }
}

#[test]
fn the_default_chain_is_used_only_when_named() {
    let (google, asked) = (Google::start(|_, _| None), Arc::new(Mutex::new(0)));
    let counter = asked.clone();
    let metadata = mock(move |_, _| {
        *counter.lock().unwrap() += 1;
        json!({"access_token": "of-the-machine", "expires_in": 3600, "token_type": "Bearer"})
    });
    let query = |settings| {
        Client::start(
            google.command(settings).env("GCE_METADATA_HOST", metadata.trim_start_matches("http://")),
        )
        .query("SELECT 1")
    };
    assert_has!(query(json!({"access_token": null})).error(), "no credentials are set");
    assert_has!(
        query(json!({"access_token": null, "credentials_json": "MARK"})).error(),
        "not a service account's"
    );
    assert_has!(query(json!({"endpoint": "ftp://127.0.0.1"})).error(), "must be an https URL");
    query(json!({})).ok();
    assert_eq!(*asked.lock().unwrap(), 0);
    query(json!({"access_token": null, "credentials": "default"})).ok();
    assert_has!(google.seen("dry").pop().unwrap().head, "Bearer of-the-machine");
}
