//! The settings that make each MCP client start this program.

use std::path::Path;

use serde_json::{Value, json};

/// A word for a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/_-.:".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn desktop(name: &str, program: &Path, arguments: &[String]) -> Value {
    json!({"mcpServers": {name: {"command": program, "args": arguments}}})
}

pub fn all(name: &str, program: &Path, arguments: &[String]) -> String {
    let words: Vec<_> =
        [program.display().to_string()].into_iter().chain(arguments.iter().cloned()).collect();
    let in_toml = |text: &String| toml::Value::from(text.as_str()).to_string();
    let settings = [
        ("Claude Desktop, in claude_desktop_config.json", desktop(name, program, arguments).to_string()),
        (
            "Claude Code",
            format!(
                "claude mcp add {name} -- {}",
                words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
            ),
        ),
        ("Cursor, in .cursor/mcp.json", desktop(name, program, arguments).to_string()),
        (
            "VS Code, in .vscode/mcp.json",
            json!({"servers": {name: {"type": "stdio", "command": program, "args": arguments}}}).to_string(),
        ),
        (
            "Codex, in ~/.codex/config.toml",
            format!(
                "[mcp_servers.{name}]\ncommand = {}\nargs = [{}]",
                in_toml(&words[0]),
                arguments.iter().map(in_toml).collect::<Vec<_>>().join(", ")
            ),
        ),
        (
            "OpenCode, in opencode.json",
            json!({"mcp": {name: {"type": "local", "command": words, "enabled": true}}}).to_string(),
        ),
    ];
    settings.map(|(client, text)| format!("{client}:\n{text}")).join("\n\n")
}
