//! `sqldock plugins check`: holds a driver to the contracts of plugin-api, in SQL that any engine takes.

mod capabilities;
mod catalog;
mod statements;
mod subject;

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use sqldock_plugin_api::Capability;
use subject::Subject;

use crate::drivers::Drivers;

/// A check that takes longer is left behind.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Verdict {
    Passed,
    Failed(String),
    DoesNotApply(String),
}

/// Why a check failed.
struct Fault(String);

impl From<sqldock_plugin_api::Error> for Fault {
    fn from(error: sqldock_plugin_api::Error) -> Self {
        Self(format!("the driver answered `{error}`"))
    }
}

impl From<crate::failure::Failure> for Fault {
    fn from(failure: crate::failure::Failure) -> Self {
        Self(format!("the host answered `{}: {}`", failure.summary(), failure.message))
    }
}

type Result<T = ()> = std::result::Result<T, Fault>;
type Check = fn(&Subject) -> Result;

fn ensure(holds: bool, otherwise: impl Into<String>) -> Result {
    if holds { Ok(()) } else { Err(Fault(otherwise.into())) }
}

/// Each check, and the capability that it is for.
const CHECKS: &[(&str, Option<Capability>, Check)] = &[
    ("read-only enforcement", None, statements::read_only),
    ("cancel", None, statements::cancel),
    ("deadline", None, statements::deadline),
    ("early stop", None, statements::early_stop),
    ("exact values", None, statements::exact_values),
    ("clean reuse", None, statements::clean_reuse),
    ("no secret in errors", None, statements::no_secret),
    ("catalog truth", None, catalog::truth),
    ("data rules", Some(Capability::DataRules), catalog::data_rules),
    ("write", Some(Capability::Write), capabilities::write),
    ("transactional ddl", Some(Capability::TransactionalDdl), capabilities::transactional_ddl),
    ("scripts", Some(Capability::Scripts), capabilities::scripts),
    ("bulk load", Some(Capability::BulkLoad), capabilities::bulk_load),
    ("estimates", Some(Capability::Estimates), capabilities::estimates),
    ("sample", Some(Capability::Sample), capabilities::sample),
    ("named params", Some(Capability::NamedParams), capabilities::named_params),
    ("health", Some(Capability::Health), capabilities::health),
    ("trial indexes", Some(Capability::TrialIndexes), capabilities::trial_indexes),
];

/// Checks the one driver of `drivers`, and reports each verdict as it comes.
pub fn check(
    drivers: Drivers,
    url: String,
    mut report: impl FnMut(&str, Verdict) -> std::result::Result<(), String>,
) -> std::result::Result<(), String> {
    let subject = Arc::new(
        Subject::prepare(drivers, url).map_err(|Fault(why)| format!("the checks cannot start: {why}"))?,
    );
    let reported = CHECKS.iter().try_for_each(|&(name, capability, check)| {
        if capability.is_some_and(|capability| !subject.has(capability)) {
            return report(name, Verdict::DoesNotApply("the driver does not declare it".into()));
        }
        let (subject, (sender, result)) = (subject.clone(), mpsc::channel());
        std::thread::spawn(move || sender.send(check(&subject)));
        report(
            name,
            match result.recv_timeout(PATIENCE) {
                Ok(Ok(())) => Verdict::Passed,
                Ok(Err(Fault(why))) => Verdict::Failed(why),
                Err(_) => Verdict::Failed(format!("it did not end within {} s", PATIENCE.as_secs())),
            },
        )
    });
    subject.clean_up();
    reported
}
