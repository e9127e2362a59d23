//! `sqldock plugins`.

use std::{path::PathBuf, process::ExitCode};

use clap::Subcommand;

use super::{Result, Start, scaffold};
use crate::{
    conformance::{self, Verdict},
    drivers::Drivers,
    render::printable,
};

#[derive(Subcommand)]
pub enum Command {
    /// List each driver, and each file that was passed over
    List,
    /// Test a driver against its contract. If it can write, this makes and drops tables named sqldock_check_*
    Check {
        library: PathBuf,
        /// A throw-away database. For a driver that only reads, it needs a table with a row and two columns
        url: String,
    },
    /// Write a new driver's crate, in the folder sqldock-NAME
    New { name: String },
}

pub fn run(start: &Start, command: Command) -> Result<ExitCode> {
    match command {
        Command::List => list(start),
        Command::New { name } => start.print(&scaffold::write(&name)?).map(|()| ExitCode::SUCCESS),
        Command::Check { library, url } => {
            let mut counts = [0; 3];
            conformance::check(Drivers::only(&library)?, url, |name, verdict| {
                let (index, line) = match verdict {
                    Verdict::Passed => (0, format!("passed          {name}")),
                    Verdict::Failed(why) => (1, format!("FAILED          {name}: {why}")),
                    Verdict::DoesNotApply(why) => (2, format!("does not apply  {name}: {why}")),
                };
                counts[index] += 1;
                start.print(&printable(&line, 600))
            })?;
            let [passed, failed, others] = counts;
            start.print(&format!("{passed} passed, {failed} failed, {others} do not apply"))?;
            Ok(ExitCode::from(u8::from(failed > 0)))
        }
    }
}

fn list(start: &Start) -> Result<ExitCode> {
    let (drivers, mut lines) = (&start.drivers, Vec::new());
    for found in &drivers.found {
        let manifest = &found.driver.manifest;
        lines.push(format!("{} {}", manifest.name, manifest.version));
        lines.push(format!("  path:         {}", found.place()));
        lines.push(format!("  schemes:      {}", manifest.schemes.join(", ")));
        lines.push(format!("  capabilities: {}", found.capabilities()));
    }
    if drivers.found.is_empty() {
        lines.push("No driver was found. Install a package such as sqldock-sqlite, put a driver's library in one of the".into());
        lines.push(
            "folders below, or name its folder with --plugin-dir. The `bundled` feature links ours in."
                .into(),
        );
    }
    if !drivers.passed_over.is_empty() {
        lines.extend([String::new(), "Passed over:".into()]);
        lines.extend(
            drivers.passed_over.iter().map(|file| format!("  {}: {}", file.path.display(), file.reason)),
        );
    }
    lines.extend([String::new(), "Searched, in this order:".into()]);
    lines.extend(drivers.searched.iter().map(|folder| format!("  {}", folder.display())));
    lines.iter().try_for_each(|line| start.print(&printable(line, usize::MAX)))?;
    Ok(ExitCode::SUCCESS)
}
