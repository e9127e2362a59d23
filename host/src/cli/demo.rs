//! `sqldock demo`: a sample shop, and a real MCP exchange with a second copy of this program.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdin, ChildStdout, Command, ExitCode, Stdio},
};

use serde_json::{Value, json};
use sqldock_plugin_api::{Mode, Rows};
use sqldock_policy::Access;

use super::{Result, Start};
use crate::{
    audit::Record,
    call::Call,
    config::{Config, Environment, Setting, Sources, data_dir},
    database::Database,
    failure::Failure,
    ops::query,
};

const SHOP: &str = include_str!("../../../examples/shop.sql");
const JOIN: &str = "SELECT c.name, count(DISTINCT o.id) AS orders, sum(i.quantity * p.price_cents) / 100.0 AS spent \
    FROM customers c JOIN orders o ON o.customer_id = c.id JOIN order_items i ON i.order_id = o.id \
    JOIN products p ON p.id = i.product_id GROUP BY c.id ORDER BY spent DESC LIMIT 3";

pub fn run(start: &Start) -> Result<ExitCode> {
    let folder = data_dir().ok_or("there is no home folder to keep the sample in")?.join("demo");
    let shop = folder.join("shop.db");
    make_shop(start, &folder, &shop)
        .map_err(|why| format!("cannot make the sample {}: {why}", shop.display()))?;
    start.print(&format!(
        "Made a sample shop in {}.\nThis is what an assistant would send and get:",
        shop.display()
    ))?;

    let program = std::env::current_exe().map_err(|error| error.to_string())?;
    let mut arguments = vec![shop.display().to_string()];
    if let Some(driver) = start.drivers.for_file(&shop) {
        arguments.extend(start.arguments_to_find(driver));
    }
    // The user's own settings must not come into it.
    let mut command = Command::new(&program);
    command
        .args(&arguments)
        .env_clear()
        .env("DB_AUDIT_LOG", "off")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut server =
        command.spawn().map_err(|error| format!("cannot start {}: {error}", program.display()))?;
    let client = server
        .stdin
        .take()
        .zip(server.stdout.take())
        .map(|(input, output)| Client { input, output: BufReader::new(output) });
    let exchanged = exchange(start, client.ok_or("the server has no pipes")?);
    server.wait().map_err(|error| error.to_string())?;
    exchanged?;

    let settings = super::clients::desktop("shop", &program, &arguments);
    start
        .print(&format!("\nTo give your assistant this sample, add to its MCP settings:\n\n{settings:#}"))?;
    Ok(ExitCode::SUCCESS)
}

/// Builds the sample beside its place and then moves it there, so a server that has it open is not harmed.
fn make_shop(start: &Start, folder: &Path, shop: &Path) -> Result<()> {
    let file = std::fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().suffix(".db").tempfile_in(folder));
    let file = file.map_err(|error| error.to_string())?.into_temp_path();
    let sources = Sources {
        databases: vec![file.display().to_string()],
        flags: vec![Setting::new("access", "admin", "")],
        file: None,
    };
    let mut config = Config::load(&sources, &Environment::default(), &start.drivers)?;
    let (database, call) = (
        Database::new(config.connections.remove(0), config.pool),
        Call::new(config.budget, Record::default()),
    );
    let fill = || {
        let mut link = database.link(&call)?;
        for sql in SHOP.split_terminator(";\n") {
            let approved = link.guard().approve(&database.policy.judge(sql, Access::Admin)?)?;
            query::run(&mut link, &approved, &[], query::options(&call, Mode::Write), &mut Rows::default())?;
        }
        Ok(())
    };
    fill().map_err(|failure: Failure| failure.message)?;
    drop(database);
    file.persist(shop).map_err(|error| error.to_string())
}

fn exchange(start: &Start, mut client: Client) -> Result<()> {
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "sqldock demo", "version": "1"}});
    client.request("initialize", &hello)?;
    client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
    let calls = [
        ("tables_list", json!({}), false),
        ("table_describe", json!({"table": "orders"}), false),
        ("sql_query", json!({"sql": JOIN}), false),
        ("sql_query", json!({"sql": "DELETE FROM orders"}), true),
    ];
    for (tool, arguments, refused) in calls {
        let result = client.request("tools/call", &json!({"name": tool, "arguments": arguments}))?;
        start.print(&format!(
            "\n> {tool} {arguments}\n{}",
            result["content"][0]["text"].as_str().unwrap_or_default()
        ))?;
        if (result["isError"] == true) != refused {
            return Err(format!("the demo's call of {tool} did not end as it should"));
        }
    }
    Ok(())
}

struct Client {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Client {
    fn send(&mut self, message: &Value) -> Result<()> {
        writeln!(self.input, "{message}").map_err(|error| format!("cannot reach the demo's server: {error}"))
    }

    fn request(&mut self, method: &str, params: &Value) -> Result<Value> {
        self.send(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))?;
        let mut line = String::new();
        self.output.read_line(&mut line).map_err(|error| error.to_string())?;
        let reply = serde_json::from_str::<Value>(&line).ok().and_then(|reply| reply.get("result").cloned());
        reply.ok_or_else(|| format!("the demo's server did not answer {method}"))
    }
}
