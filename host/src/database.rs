//! A configured connection: its policy, its pool, and what is remembered of its catalog.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqldock_plugin_api::{Capability, Error, ErrorKind, Manifest, Target};
use sqldock_policy::{Access, Guard, Memory, Policy};

use crate::{
    call::Call,
    config::{Approval, ConnectionConfig, Role, file_url},
    failure::Result,
    pool::{Pool, PoolLimits, Session},
    route::Route,
};

/// Someone else's change to a view or a column must count within a second.
const MEMORY_LIFE: Duration = Duration::from_millis(750);
const KEPT_SIBLINGS: usize = 8;

pub struct Database {
    pub name: String,
    pub engine: String,
    pub description: Option<String>,
    pub policy: Policy,
    pub max_affected_rows: Option<u64>,
    pub approval: Approval,
    pub max_cost: Option<f64>,
    pub saved_only: bool,
    /// Where it leads, with no password.
    pub place: String,
    /// Or why it has no driver.
    pool: std::result::Result<Arc<Pool>, String>,
    memory: Mutex<Option<(Instant, Arc<Memory>)>>,
    /// The other files that were lately opened with its settings, the newest last.
    siblings: Mutex<Vec<Arc<Database>>>,
}

/// A session, and the policy that everything asked of it goes through.
pub struct Link<'c> {
    pub session: Session<'c>,
    pub policy: &'c Policy,
    pub max_cost: Option<f64>,
    memory: Arc<Memory>,
}

impl Link<'_> {
    /// An engine's message about a write can quote any column of the row, so under data rules only its code
    /// and the constraint's name are given.
    pub fn screened(&self, error: Error) -> Error {
        if self.policy.rules.is_empty() || error.kind == ErrorKind::Cost {
            return error;
        }
        let message = match (&error.constraint, error.kind) {
            // A partition's own constraint is named after it.
            (Some(_), _) if self.session.met_guarded_partitions => "a constraint failed".into(),
            (Some(constraint), _) => format!("the constraint `{constraint}` failed"),
            (None, ErrorKind::UnknownName) => "a table, column or function is unknown".into(),
            (None, ErrorKind::Syntax) => "the statement does not parse".into(),
            (None, ErrorKind::Connection) => "the connection was lost".into(),
            (None, _) => "the statement failed".into(),
        };
        let mut screened = Error::new(error.kind, message)
            .with_hint("the engine's own text is withheld under the data rules");
        (screened.code, screened.position, screened.not_run) =
            (error.code.clone(), error.position, error.not_run);
        screened
    }

    pub fn guard(&mut self) -> Guard<'_> {
        Guard::new(self.policy, &mut self.session, &self.memory)
    }
}

impl Database {
    pub fn new(config: ConnectionConfig, limits: PoolLimits) -> Self {
        let manifest = config.driver.as_ref().map(|driver| &driver.manifest);
        let policy = Policy {
            dialect: manifest.map(|manifest| manifest.dialect.clone()).unwrap_or_default(),
            scripts: manifest.is_ok_and(|manifest| manifest.has(Capability::Scripts)),
            access: config.access,
            rules: config.rules,
        };
        let pool = config.driver.map(|driver| Pool::new(driver, config.route, limits));
        Self {
            name: config.name,
            engine: config.engine,
            description: config.description,
            max_affected_rows: config.max_affected_rows,
            approval: config.approval,
            max_cost: config.max_cost,
            saved_only: config.saved_only,
            place: config.place,
            policy,
            pool,
            memory: Mutex::default(),
            siblings: Mutex::default(),
        }
    }

    /// The same database, on the same pool, as a role may use it.
    pub fn narrowed(&self, role: &Role, ceiling: Access) -> Self {
        let mut policy = self.policy.clone();
        policy.access = policy.access.min(role.access).min(ceiling);
        policy.rules.add(&role.rules);
        Self {
            name: self.name.clone(),
            engine: self.engine.clone(),
            description: self.description.clone(),
            place: self.place.clone(),
            max_affected_rows: [self.max_affected_rows, role.max_affected_rows].into_iter().flatten().min(),
            approval: self.approval.max(role.approval),
            max_cost: self.max_cost,
            saved_only: self.saved_only,
            pool: self.pool.clone(),
            memory: Mutex::default(),
            siblings: Mutex::default(),
            policy,
        }
    }

    /// Another file of the same engine, read-only and under the same rules.
    pub fn sibling(&self, file: &Path) -> Result<Arc<Self>> {
        let (place, pool, mut siblings) = (file.display().to_string(), self.pool()?, self.siblings.lock());
        let known = siblings.extract_if(.., |sibling| sibling.place == place).next();
        let sibling = known.unwrap_or_else(|| {
            let route = Route {
                target: Target { url: file_url(&self.engine, file), ..Target::default() },
                password: None,
                tunnel: None,
            };
            let pool = Ok(Pool::new(pool.driver.clone(), route, pool.limits));
            Arc::new(Self { place, pool, ..self.narrowed(&Role::unlimited(), Access::ReadOnly) })
        });
        if siblings.len() >= KEPT_SIBLINGS {
            siblings.remove(0);
        }
        siblings.push(sibling.clone());
        Ok(sibling)
    }

    pub fn close_idle(&self, all: bool) {
        self.siblings.lock().clear();
        self.pool.iter().for_each(|pool| pool.close_idle(all));
    }

    pub fn pool(&self) -> Result<&Arc<Pool>> {
        Ok(self.pool.as_ref().map_err(|why| Error::new(ErrorKind::Settings, why))?)
    }

    pub fn status(&self) -> &'static str {
        self.pool.as_ref().map_or("no driver", |pool| pool.status())
    }

    pub fn manifest(&self) -> Result<&Manifest> {
        Ok(&self.pool()?.driver.manifest)
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.manifest().is_ok_and(|manifest| manifest.has(capability))
    }

    pub fn link<'c>(&'c self, call: &'c Call) -> Result<Link<'c>> {
        let session = self.pool()?.session(call)?;
        let mut memory = self.memory.lock();
        memory.take_if(|(since, _)| since.elapsed() > MEMORY_LIFE);
        let memory = memory.get_or_insert_with(|| (Instant::now(), Arc::default())).1.clone();
        Ok(Link { session, policy: &self.policy, max_cost: self.max_cost, memory })
    }

    pub fn forget_catalog(&self) {
        *self.memory.lock() = None;
    }

    /// Runs `work`, which must change nothing, since it may run twice: after a pooled connection turns out
    /// to be dead, or after a name is missing from a catalog that may be out of date.
    pub fn read<T>(&self, call: &Call, mut work: impl FnMut(&mut Link<'_>) -> Result<T>) -> Result<T> {
        let mut link = self.link(call)?;
        let result = work(&mut link);
        // Some statements end quietly, with a wrong answer, when they are cancelled.
        call.check()?;
        match &result {
            Err(failure) if failure.is_kind(ErrorKind::Connection) && link.session.reused => {
                self.pool()?.close_idle(true)
            }
            Err(failure) if failure.is_unknown_name() && !self.policy.rules.is_empty() => {
                self.forget_catalog()
            }
            _ => return result,
        }
        drop(link);
        let result = work(&mut self.link(call)?);
        call.check().and(result)
    }
}
