//! `sqldock plugins list`.

use std::process::ExitCode;

use super::{Result, Start};
use crate::render::printable;

pub fn list(start: &Start) -> Result<ExitCode> {
    let (drivers, mut lines) = (&start.drivers, Vec::new());
    for found in &drivers.found {
        let manifest = &found.driver.manifest;
        lines.push(format!("{} {}", manifest.name, manifest.version));
        lines.push(format!("  path:         {}", found.place()));
        lines.push(format!("  schemes:      {}", manifest.schemes.join(", ")));
        lines.push(format!("  capabilities: {}", found.capabilities()));
    }
    if drivers.found.is_empty() {
        lines.push("No driver was found. Put a driver's library in one of the folders below, or name its folder with".into());
        lines.push(
            "--plugin-dir. `cargo build --release` makes ours, and the `bundled` feature links them in."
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
