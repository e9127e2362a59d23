//! A driver that misbehaves as each statement asks: `SELECT 'panic'`, `SELECT 'stall'` and so on.

use std::time::Duration;

use sqldock_plugin_api::{
    Cancel, Cell, Connection, Driver, Error, ErrorKind, Manifest, Outcome, Result, Sink, Statement, Table,
    TableQuery, Target, export_driver, words,
};

export_driver!(Rogue);

#[derive(Default)]
struct Rogue;

impl Driver for Rogue {
    fn manifest(&self) -> Manifest {
        println!("a driver's chatter at start-up");
        Manifest {
            name: "rogue".into(),
            version: "0.0.1".into(),
            schemes: words("rogue"),
            ..Manifest::default()
        }
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        match target.url.contains("blab") {
            true => Err(Error::new(ErrorKind::Connection, format!("no way to {}", target.url))),
            false => Ok(Box::new(Rogue)),
        }
    }
}

impl Connection for Rogue {
    #[allow(clippy::panic)]
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        println!("a driver's chatter");
        sink.columns(&["n"]);
        match statement.sql.split('\'').nth(1) {
            Some("panic") => panic!("as asked"),
            Some("stall") => std::thread::sleep(Duration::from_secs(60)),
            Some("endless") => while sink.row(&[Cell::Int(1)]) {},
            _ => _ = sink.row(&[Cell::Int(1)]),
        }
        Ok(Outcome::default())
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        Box::new(|| {})
    }

    fn tables(&mut self, _: &TableQuery) -> Result<Vec<Table>> {
        Ok(Vec::new())
    }
}
