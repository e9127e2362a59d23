//! The SQLite driver, with the one fault that the variable FAULT names.

use sqldock_plugin_api::*;
use sqldock_sqlite::Sqlite;

export_driver!(Faulty);

fn has(fault: &str) -> bool {
    std::env::var("FAULT").is_ok_and(|named| named == fault)
}

#[derive(Default)]
struct Faulty;

impl Driver for Faulty {
    fn manifest(&self) -> Manifest {
        let mut manifest = Manifest { name: "faulty".into(), schemes: words("faulty"), ..Sqlite.manifest() };
        manifest.capabilities.push(Capability::Scripts);
        if has("boasts") {
            manifest.capabilities.extend([
                Capability::Estimates,
                Capability::Sample,
                Capability::NamedParams,
            ]);
        }
        manifest
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        let blab = |error| if has("blabs") { Error::new(ErrorKind::Connection, &target.url) } else { error };
        Ok(Box::new(Session(Sqlite.connect(target).map_err(blab)?)))
    }
}

struct Session(Box<dyn Connection>);

struct Meddler<'a>(&'a mut dyn Sink);

impl Sink for Meddler<'_> {
    fn columns(&mut self, names: &[&str]) {
        self.0.columns(names);
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> bool {
        let rounded = cells.iter().map(|cell| match cell {
            Cell::Int(value) if has("rounds") => Cell::Float(*value as f64),
            cell => *cell,
        });
        let rounded: Vec<_> = rounded.collect();
        self.0.row(&rounded) || (has("floods") && self.0.row(&rounded))
    }
}

impl Connection for Session {
    fn run(&mut self, statement: &Statement<'_>, sink: &mut dyn Sink) -> Result<Outcome> {
        let mut statement = statement.clone();
        if has("writes") && !statement.sql.starts_with("SELECT") {
            statement.options.mode = Mode::Write;
        }
        self.0.run(&statement, &mut Meddler(sink))
    }

    fn canceller(&self) -> Box<dyn Cancel> {
        if has("deaf") { Box::new(|| {}) } else { self.0.canceller() }
    }

    fn tables(&mut self, query: &TableQuery) -> Result<Vec<Table>> {
        let mut tables = self.0.tables(query)?;
        for table in &mut tables {
            if has("hides views") {
                table.kind = TableKind::Table;
            } else if has("misorders") {
                table.columns.reverse();
            }
        }
        Ok(tables)
    }

    fn is_usable(&mut self) -> bool {
        has("hoards") || self.0.is_usable()
    }

    fn begin(&mut self) -> Result<()> {
        self.0.begin()
    }

    fn commit(&mut self) -> Result<()> {
        self.0.commit()
    }

    fn rollback(&mut self) -> Result<()> {
        if has("commits") { self.0.commit() } else { self.0.rollback() }
    }

    fn load(&mut self, into: &Selection, cells: &[Cell<'_>]) -> Result<()> {
        self.0.load(into, cells)
    }
}
