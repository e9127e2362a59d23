//! An MCP client on stdio that shows exactly what the server wrote.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{Receiver, channel},
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub struct Client {
    pub process: Child,
    pub input: Option<ChildStdin>,
    lines: Receiver<String>,
    unclaimed: VecDeque<Value>,
    stderr: NamedTempFile,
    last_id: u64,
}

#[derive(Debug)]
pub struct Reply {
    pub is_error: bool,
    pub text: String,
}

impl Client {
    /// Starts a server, and says nothing to it.
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        let (output, (sender, lines)) = (process.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { input: process.stdin.take(), process, lines, unclaimed: VecDeque::new(), stderr, last_id: 0 }
    }

    pub fn start(command: &mut Command) -> Self {
        Self::start_with(command, &json!({}))
    }

    pub fn start_with(command: &mut Command, capabilities: &Value) -> Self {
        let mut client = Self::spawn(command);
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(client.request("initialize", &hello)["result"]["protocolVersion"], "2025-06-18");
        client.notify("notifications/initialized", &json!({}));
        client
    }

    pub fn write(&mut self, line: impl AsRef<[u8]>) {
        self.input.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: &Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn send(&mut self, method: &str, params: &Value) -> u64 {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string(),
        );
        self.last_id
    }

    /// The next message that `wanted` accepts. Every line must be JSON-RPC.
    pub fn receive(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unclaimed.iter().position(&wanted) {
                return self.unclaimed.remove(index).unwrap();
            }
            let line = self
                .lines
                .recv_timeout(Duration::from_secs(60))
                .unwrap_or_else(|error| panic!("{error}: {}", self.stderr()));
            let message: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("not JSON: {line}"));
            assert_eq!(message["jsonrpc"], "2.0");
            self.unclaimed.push_back(message);
        }
    }

    pub fn response(&mut self, id: u64) -> Value {
        self.receive(|message| message["id"] == id && message.get("method").is_none())
    }

    /// The messages that have been read and not asked for.
    pub fn unclaimed(&self) -> &VecDeque<Value> {
        &self.unclaimed
    }

    pub fn request(&mut self, method: &str, params: &Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn send_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", &json!({"name": tool, "arguments": arguments}))
    }

    pub fn reply(&mut self, id: u64) -> Reply {
        Reply::of(&self.response(id))
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.send_call(tool, arguments);
        self.reply(id)
    }

    pub fn query(&mut self, sql: &str) -> Reply {
        self.call("sql_query", json!({"sql": sql}))
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", &json!({}))["result"]["tools"].as_array().unwrap().clone()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Reply {
    pub fn of(response: &Value) -> Self {
        let [block] = &response["result"]["content"].as_array().unwrap_or_else(|| panic!("{response}"))[..]
        else {
            panic!("{response}")
        };
        Self {
            is_error: response["result"]["isError"] == true,
            text: block["text"].as_str().unwrap().to_owned(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(!self.is_error, "{}", self.text);
        self.text
    }

    #[track_caller]
    pub fn error(self) -> String {
        assert!(self.is_error, "not an error: {}", self.text);
        self.text
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The lines between the header and the summary, which must count them.
    #[track_caller]
    pub fn rows(self) -> Vec<String> {
        let text = self.ok();
        let lines: Vec<_> = text.split('\n').map(str::to_owned).collect();
        let [_, rows @ .., summary] = &lines[..] else { panic!("{text}") };
        assert!(summary.starts_with(&format!("({} row", rows.len())), "{text}");
        rows.to_vec()
    }
}
