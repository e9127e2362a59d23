//! The built-in authorization server, GitHub, and a company's identity provider.

use std::{fs, process::Command};

use crate::{harness::*, writing::TABLES};

pub const PASSWORD: &str = "the-password-of-the-team";
pub const CONSOLE_PASSWORD: &str = "the-password-of-the-operator";
const REDIRECT: &str = "http://127.0.0.1:9/callback";
/// The example in RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// A writable server with sign-in by password, and its state in `home`.
pub fn with_oauth(db: &Db, home: &TempDir) -> Command {
    let mut command = db.command(json!({"access": "read_write"}));
    command.env("HOME", home.path()).envs([
        ("AUTH_MODE", "oauth"),
        ("OAUTH_PASSWORD", PASSWORD),
        ("MCP_CONSOLE_PASSWORD", CONSOLE_PASSWORD),
    ]);
    command
}

/// An OAuth client of a site.
pub struct App {
    site: String,
    id: String,
}

impl App {
    fn try_register(site: &str, redirect: &str) -> Answer {
        let body = json!({"client_name": "<b>Tests</b>", "redirect_uris": [redirect]}).to_string();
        fetch(&format!("{site}/oauth/register"), &[("content-type", "application/json")], Some(&body))
    }

    pub fn register(site: &str, redirect: &str) -> Self {
        Self {
            site: site.into(),
            id: Self::try_register(site, redirect).json()["client_id"].as_str().unwrap().into(),
        }
    }

    fn page(&self) -> String {
        let query = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT),
            ("state", "kept"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        format!("/oauth/authorize?{}", encoded(&query))
    }

    fn consent(&self, fields: &[(&str, &str)]) -> Answer {
        self.site.submit(&self.page(), &[], fields)
    }

    fn post(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        self.site.submit(path, &[], &[fields, &[("client_id", &self.id)]].concat())
    }

    fn redeem(&self, code: &str, verifier: &str) -> Answer {
        self.post(
            "/oauth/token",
            &[("grant_type", "authorization_code"), ("code", code), ("code_verifier", verifier)],
        )
    }

    fn refresh(&self, token: &str) -> Answer {
        self.post("/oauth/token", &[("grant_type", "refresh_token"), ("refresh_token", token)])
    }

    /// The access token and the refresh token.
    pub fn sign_in(&self, write: bool) -> [String; 2] {
        let fields = [("password", PASSWORD), (if write { "write" } else { "read" }, "on")];
        tokens(&self.redeem(&self.consent(&fields).redirected("code"), VERIFIER))
    }
}

fn tokens(answer: &Answer) -> [String; 2] {
    ["access_token", "refresh_token"]
        .map(|key| answer.json()[key].as_str().unwrap_or_else(|| panic!("{}", answer.body)).into())
}

#[test]
fn codes_and_tokens_are_used_once_and_can_be_revoked() {
    let (db, home) = (Engine::Sqlite.db(TABLES), tempdir().unwrap());
    let state = home.path().join("state.db");
    let start =
        || Web::start(with_oauth(&db, &home).env("DB_STATE_URL", format!("sqlite://{}", state.display())));
    let web = start();
    let (app, other) = (App::register(&web.url, REDIRECT), App::register(&web.url, REDIRECT));
    let allowed = app.consent(&[("password", PASSWORD)]);
    assert_eq!([allowed.redirected("state"), allowed.redirected("iss")], ["kept", &web.url]);
    let code = allowed.redirected("code");
    assert_eq!([app.redeem(&code, "wrong").status, other.redeem(&code, VERIFIER).status], [400, 400]);
    let [first, _] = tokens(&app.redeem(&code, VERIFIER));
    assert_eq!(web.list_tools(&first).status, 200);
    assert_eq!([app.redeem(&code, VERIFIER).status, web.list_tools(&first).status], [400, 401]);

    let [_, refresh] = app.sign_in(false);
    assert_eq!(web.list_tools(&refresh).status, 401);
    let [rotated, next] = tokens(&app.refresh(&refresh));
    assert_eq!(web.list_tools(&rotated).status, 200);
    assert_eq!(
        [app.refresh(&refresh).status, app.refresh(&next).status, web.list_tools(&rotated).status],
        [400, 400, 401]
    );

    let [access, refresh] = app.sign_in(false);
    assert_eq!(start().list_tools(&access).status, 401, "a server at another address is another audience");
    let stored = [state.clone(), state.with_extension("db-wal")]
        .map(|file| fs::read(file).unwrap_or_default())
        .concat();
    assert_lacks!(String::from_utf8_lossy(&stored), access, refresh, PASSWORD);
    assert_eq!(
        [app.post("/oauth/revoke", &[("token", &refresh)]).status, web.list_tools(&access).status],
        [200, 401]
    );
}

#[test]
fn writing_needs_its_scope_and_the_console_its_own_password() {
    let (db, home) = (Engine::Sqlite.db(TABLES), tempdir().unwrap());
    let web = Web::start(&mut with_oauth(&db, &home));
    let app = App::register(&web.url, REDIRECT);
    let ([reader, _], [writer, _]) = (app.sign_in(false), app.sign_in(true));
    let delete = json!({"name": "sql_execute", "arguments": {"sql": "DELETE FROM t WHERE id = 2"}});
    assert_has!(
        web.request(&reader, "tools/call", &delete).header("www-authenticate"),
        "insufficient_scope",
        "db:write"
    );
    assert_has!(web.request(&writer, "tools/call", &delete).body, "affected 1 row");

    let (bearer, cookie) = (format!("Bearer {writer}"), format!("sqldock_console={writer}"));
    assert_eq!(
        web.get("/console", &[("authorization", &bearer), ("cookie", &cookie)]).header("location"),
        "/console/sign-in"
    );
    assert_eq!(web.submit("/console/sign-in", &[], &[("password", PASSWORD)]).status, 401);
}

#[test]
fn consent_is_guarded() {
    let home = tempdir().unwrap();
    let web = Web::start(&mut with_oauth(Engine::Sqlite.shop(), &home));
    assert_eq!(
        ["javascript:alert(1)", "http://app.example/"].map(|uri| App::try_register(&web.url, uri).status),
        [400, 400]
    );
    let elsewhere = App::register(&web.url, "https://app.example/").consent(&[("password", PASSWORD)]);
    assert_eq!((elsewhere.status, elsewhere.header("location")), (400, ""));

    let app = App::register(&web.url, REDIRECT);
    assert_has!(web.get(&app.page(), &[]).body, "&lt;b&gt;Tests");
    assert_eq!(web.get(&app.page().replace("S256", "plain"), &[]).redirected("error"), "invalid_request");
    assert_eq!(
        web.get(&(app.page() + "&resource=https://other.example"), &[]).redirected("error"),
        "invalid_target"
    );
    assert_eq!(app.consent(&[("decision", "deny")]).redirected("error"), "access_denied");
    assert_eq!(
        web.submit(&app.page(), &[("origin", "https://other.example")], &[("password", PASSWORD)]).status,
        403
    );
    assert_eq!([(); 10].map(|()| app.consent(&[("password", "guess")]).status), [401; 10]);
    assert_eq!(app.consent(&[("password", PASSWORD)]).status, 429);
}

#[test]
fn a_client_may_be_a_document_at_an_allowed_address() {
    let publisher = mock(
        |origin, _| json!({"client_id": format!("{origin}/app.json"), "client_name": "App", "redirect_uris": [REDIRECT]}),
    );
    let home = tempdir().unwrap();
    let app = |web: &Web, file| App { site: web.url.clone(), id: format!("{publisher}/{file}") };
    let closed = Web::start(&mut with_oauth(Engine::Sqlite.shop(), &home));
    assert_has!(app(&closed, "app.json").consent(&[]).body, "public https URL");
    let open = Web::start(with_oauth(Engine::Sqlite.shop(), &home).env("OAUTH_PRIVATE_ORIGINS", &publisher));
    assert_eq!(open.list_tools(&app(&open, "app.json").sign_in(false)[0]).status, 200);
    assert_eq!(app(&open, "impostor.json").consent(&[]).status, 400);
}

#[test]
fn github_lets_in_only_listed_accounts() {
    // The code that the test sends back is the account's login, and so is the token for it.
    let github = mock(|_, request| {
        let login = if request.contains("Listed") { "Listed" } else { "stranger" };
        json!({"access_token": login, "login": login})
    });
    let home = tempdir().unwrap();
    let settings = [
        ("GITHUB_URL", &*github),
        ("GITHUB_CLIENT_ID", "id"),
        ("GITHUB_CLIENT_SECRET", "secret"),
        ("OAUTH_ALLOWED_USERS", "listed"),
    ];
    let web = Web::start(with_oauth(Engine::Sqlite.shop(), &home).envs(settings));
    let app = App::register(&web.url, REDIRECT);
    let come_back = |login: &str, same_browser: bool| {
        let away = app.consent(&[("decision", "allow")]);
        let cookie = away.header("set-cookie").split(';').next().filter(|_| same_browser).unwrap_or("a=b");
        web.get(
            &format!("/oauth/github/callback?code={login}&state={}", away.redirected("state")),
            &[("cookie", cookie)],
        )
    };
    assert_eq!([come_back("stranger", true).status, come_back("Listed", false).status], [403, 400]);
    let [token, _] = tokens(&app.redeem(&come_back("Listed", true).redirected("code"), VERIFIER));
    web.query(&token, "SELECT 1").ok();
    eventually("the caller is logged", || web.server.stderr().contains("github:listed"));
}

#[test]
#[ignore = "needs oidc-provider; tests/run installs it"]
fn an_identity_provider_s_tokens_are_checked() {
    let provider = || {
        let port = free_port();
        let mut node = clean("node");
        node.arg(in_repository("tests/clients/identity_provider.cjs")).arg(port.to_string());
        let process = Client::spawn(node.env("NODE_PATH", std::env::var_os("NODE_PATH").unwrap()));
        eventually("the provider listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        (process, format!("http://127.0.0.1:{port}"))
    };
    let token = |issuer: &String, client: &str, resource: &str, scope: &str| {
        let fields = [
            ("grant_type", "client_credentials"),
            ("client_id", client),
            ("client_secret", "secret"),
            ("resource", resource),
            ("scope", scope),
        ];
        issuer.submit("/token", &[], &fields).json()["access_token"].as_str().unwrap().to_owned()
    };
    let ((_own, issuer), (_other, stranger), db) = (provider(), provider(), Engine::Sqlite.db(TABLES));
    let settings = [
        ("OIDC_ISSUER", &*issuer),
        ("OIDC_AUDIENCE", "urn:db"),
        ("DB_ROLES", r#"{"staff": {"members": ["group:staff"]}}"#),
    ];
    let web = Web::start(db.command(json!({"access": "read_write"})).envs(settings));
    assert_has!(web.get("/.well-known/oauth-protected-resource/mcp", &[]).body, issuer);
    let reader = token(&issuer, "staff", "urn:db", "db:read");
    assert_eq!(web.query(&reader, "SELECT count(*) FROM t").rows(), ["10"]);
    assert_lacks!(web.list_tools(&reader).body, "sql_execute");
    assert_has!(web.list_tools(&token(&issuer, "staff", "urn:db", "db:read db:write")).body, "sql_execute");
    assert_has!(web.list_tools(&token(&issuer, "guests", "urn:db", "db:read")).body, "no_role");
    let unsigned = format!("{}.", reader.rsplit_once('.').unwrap().0);
    for bad in [
        token(&issuer, "staff", "urn:other", "db:read"),
        token(&stranger, "staff", "urn:db", "db:read"),
        unsigned,
    ] {
        assert_eq!(web.list_tools(&bad).status, 401);
    }
}

#[test]
#[ignore = "needs the conformance suite; tests/run installs it"]
fn the_authorization_server_conforms() {
    let (home, port) = (tempdir().unwrap(), free_port().to_string());
    let web = Web::start(&mut with_oauth(Engine::Sqlite.shop(), &home));
    let app = App::register(&web.url, &format!("http://127.0.0.1:{port}/callback"));
    let arguments = [
        "authorization",
        "--url",
        &web.url,
        "--client-id",
        &app.id,
        "--resource",
        &format!("{}/mcp", web.url),
        "--port",
        &port,
    ];
    let mut suite = Client::spawn(
        clean("sh").current_dir(&home).args(["-c", r#"exec conformance "$@" >&2"#, "sh"]).args(arguments),
    );
    let page = |suite: &Client| {
        Some(suite.stderr().split_once("/oauth/authorize?")?.1.split_once(char::is_whitespace)?.0.to_owned())
    };
    eventually("the suite waits for a browser", || page(&suite).is_some());
    let allowed =
        web.submit(&format!("/oauth/authorize?{}", page(&suite).unwrap()), &[], &[("password", PASSWORD)]);
    eventually("the suite listens", || std::net::TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
    fetch(allowed.header("location"), &[], None);
    assert!(suite.process.wait().unwrap().success(), "{}", suite.stderr());
    assert_has!(suite.stderr(), " 0 failed");
}

#[test]
#[ignore = "needs Chromium and the Python SDK; tests/run installs them"]
fn an_official_client_signs_in_and_an_operator_approves_in_a_browser() {
    let (db, home) = (Engine::Sqlite.db(TABLES), tempdir().unwrap());
    let web = Web::start(&mut with_oauth(&db, &home));
    let mut browser = clean("python3");
    browser.arg(in_repository("tests/clients/browser.py")).args([
        &web.url,
        PASSWORD,
        CONSOLE_PASSWORD,
        env!("CARGO_TARGET_TMPDIR"),
    ]);
    let ran = run(&mut browser);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(db.count("t WHERE n = 7"), 10);
}
