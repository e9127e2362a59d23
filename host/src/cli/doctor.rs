//! `sqldock doctor`: what is wrong or unsafe, and how to mend it.

use std::{process::ExitCode, sync::Arc};

use sqldock_plugin_api::{Address, Info, TlsMode};
use sqldock_policy::Access;

use super::{Result, Start};
use crate::{
    audit::Record, call::Call, config::Approval, database::Database, failure::Failure, ops::catalog,
    render::printable, service::Service,
};

/// Rights that reach beyond one database's rows, and rights to change them, in any engine's words.
const WIDE_RIGHTS: [&str; 9] = [
    "SUPERUSER",
    "SUPER",
    "FILE",
    "CREATEROLE",
    "CREATE USER",
    "BYPASSRLS",
    "pg_read_server_files",
    "pg_write_server_files",
    "pg_execute_server_program",
];
const WRITING_RIGHTS: [&str; 9] = [
    "ALL PRIVILEGES",
    "INSERT",
    "UPDATE",
    "DELETE",
    "TRUNCATE",
    "DROP",
    "ALTER",
    "CREATEDB",
    "pg_write_all_data",
];

/// Its number is the exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Ok,
    Warning,
    Failed,
}

struct Report<'s> {
    start: &'s Start,
    worst: Level,
}

impl Report<'_> {
    fn say(&mut self, level: Level, finding: &str, mend: &str) -> Result<()> {
        self.worst = self.worst.max(level);
        self.start.print(&format!(
            "{:9}{}",
            ["ok", "WARNING", "FAILED"][level as usize],
            printable(finding, 600)
        ))?;
        if mend.is_empty() {
            Ok(())
        } else {
            self.start.print(&format!("{:9}To mend it: {}", "", printable(mend, 600)))
        }
    }

    fn failed(&mut self, what: &str, failure: &Failure, mend: &str) -> Result<()> {
        let note =
            |label: &str| failure.notes.iter().find(|(own, _)| *own == label).map(|(_, text)| text.as_str());
        let detail = note("Detail").map(|detail| format!("; {detail}")).unwrap_or_default();
        self.say(Level::Failed, &format!("{what}: {}{detail}", failure.message), note("Hint").unwrap_or(mend))
    }

    fn connection(&mut self, database: &Database, service: &Service) -> Result<()> {
        let name = format!("connection {}", database.name);
        let (info, unmatched) = match catalog::info(&Call::new(service.budget, Record::default()), database) {
            Ok(found) => found,
            Err(failure) => {
                return self.failed(
                    &name,
                    &failure,
                    match failure.message.contains("certificate") {
true => "set sslrootcert to the file of the server's authority, and use the host name that its certificate has",
false => "check the URL and the password, and that the server takes connections from here",
},
                );
            }
        };
        self.say(
            Level::Ok,
            &format!(
                "{name}: {} answers at {}, {}",
                database.engine,
                database.place,
                database.policy.access.name()
            ),
            "",
        )?;
        for (rule, pattern) in unmatched {
            self.say(
                Level::Warning,
                &format!("{name}: `{pattern}` in {} matches nothing", rule.name()),
                "correct its spelling, or remove it",
            )?;
        }
        if let Some(weakness) = weak_transport(database, &info) {
            self.say(
                Level::Warning,
                &format!("{name}: {weakness}"),
                "set sslmode=verify-full, with sslrootcert for a private authority, or use an ssh tunnel",
            )?;
        }
        let rights = info.privileges.iter().chain(info.table_privileges.iter().map(|(_, rights)| rights));
        let rights: Vec<_> = rights
            .flat_map(|rights| rights.split([',', ':']))
            .map(|right| right.trim().trim_start_matches("member of "))
            .collect();
        let unneeded = match database.policy.access {
            Access::ReadOnly => [WIDE_RIGHTS, WRITING_RIGHTS].concat(),
            _ => [&WIDE_RIGHTS[..], &["ALL PRIVILEGES ON *.*"]].concat(),
        };
        let held: Vec<_> = unneeded
            .into_iter()
            .filter(|name| {
                rights.iter().any(|right| right == name || right.starts_with(&format!("{name} ON ")))
            })
            .collect();
        if !held.is_empty() {
            let finding = format!(
                "{name}: the account has {}, which {} does not need",
                held.join(", "),
                database.policy.access.name()
            );
            self.say(
                Level::Warning,
                &finding,
                "make an account that has only the grants that the assistant needs",
            )?;
        }
        Ok(())
    }

    fn check(&mut self, databases: Vec<String>) -> Result<()> {
        let drivers = &self.start.drivers;
        for found in &drivers.found {
            self.say(Level::Ok, &format!("driver {}: {}", found.driver.manifest.name, found.place()), "")?;
        }
        for file in drivers.passed_over.iter().filter(|file| file.faulty) {
            self.say(
                Level::Warning,
                &format!("driver {}: {}", file.path.display(), file.reason),
                "replace or remove it",
            )?;
        }
        let service = self.start.config(databases).and_then(|config| {
            config.http.serving.then(|| config.http.check_has_callers()).transpose()?;
            Service::new(config)
        });
        let service = match service {
            Ok(service) => service,
            Err(why) => {
                return self.say(
                    Level::Failed,
                    &format!("settings: {why}"),
                    "correct that; `sqldock init URL` writes a new file",
                );
            }
        };
        self.say(Level::Ok, "settings", "")?;
        service
            .databases
            .iter()
            .filter(|_| service.allow_dirs.is_empty())
            .try_for_each(|database| self.connection(database, &service))?;
        let may_hold = |database: &Arc<Database>| {
            database.approval != Approval::Never && database.policy.access > Access::ReadOnly
        };
        match service.databases.iter().any(may_hold).then(|| service.approvals.open(None)) {
            Some(Err(failure)) => self.failed("approvals", &failure, ""),
            _ => Ok(()),
        }
    }
}

/// What others on the network could do, unless the way is local or a tunnel.
fn weak_transport(database: &Database, info: &Info) -> Option<&'static str> {
    let route = &database.pool().ok()?.route;
    let (_, encrypted) =
        info.facts.iter().find(|(name, _)| name == "tls").filter(|_| route.tunnel.is_none())?;
    let mut address = Address::of(&route.target).ok()?;
    let is_local = |host: &str| {
        host == "localhost"
            || host.starts_with('/')
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    };
    let hosts: Vec<_> = address
        .take(&["host"])
        .into_iter()
        .chain(address.hosts.iter().map(|(host, _)| host.clone()))
        .collect();
    match address.take_tls().ok()?.mode {
        _ if hosts.iter().all(|host| is_local(host)) => None,
        // Behind a pooler, the server's own answer is about the pooler's connection.
        TlsMode::Disable | TlsMode::Prefer if encrypted != "true" => Some("the connection is not encrypted"),
        mode => (mode < TlsMode::VerifyCa).then_some("the server's certificate is not checked"),
    }
}

pub fn run(start: &Start, databases: Vec<String>) -> Result<ExitCode> {
    let mut report = Report { start, worst: Level::Ok };
    report.check(databases)?;
    Ok(ExitCode::from(report.worst as u8))
}
