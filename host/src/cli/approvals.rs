//! `sqldock approvals`: a person sees held commands, and answers.

use std::process::ExitCode;

use clap::Subcommand;

use super::{Result, Start};
use crate::{
    approvals::{Approvals, Held},
    audit::Audit,
    render::printable,
    state::Store,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show the commands that are waiting
    List,
    /// Let a command run, once
    Approve { id: String },
    /// Keep a command from running
    Reject { id: String },
}

fn shown(held: &Held) -> String {
    let heading =
        format!("{}: from {}, {}, {} s left", held.id, held.principal, held.status, held.seconds_left);
    let lines = [heading.as_str()].into_iter().chain(held.prompt.lines());
    lines.map(|line| printable(line, usize::MAX)).collect::<Vec<_>>().join("\n  ")
}

pub fn run(start: &Start, command: Command) -> Result<ExitCode> {
    let config = start.config(Vec::new())?;
    let audit = Audit::open(config.audit_level, config.audit_file.as_deref())?;
    let approvals =
        Approvals { store: Store::new(config.state, config.budget).into(), ttl: config.approval_ttl };
    let decide = |id: &str, approved| {
        let held = approvals.decide(id, None, approved, "terminal")?;
        audit.decided(&held, approved, "terminal");
        let next = if approved { "Approved. The assistant can now run it, once." } else { "Rejected." };
        Ok(format!(
            "{}\n{next}",
            held.prompt.lines().map(|line| printable(line, usize::MAX)).collect::<Vec<_>>().join("\n")
        ))
    };
    let text = match command {
        Command::List => approvals.open(None).map(|open| match open.is_empty() {
            true => "No command is waiting.".to_owned(),
            false => open.iter().map(shown).collect::<Vec<_>>().join("\n\n"),
        }),
        Command::Approve { id } => decide(&id, true),
        Command::Reject { id } => decide(&id, false),
    };
    start.finish(text.map_err(|failure| printable(&failure.message, 2_000)))
}
