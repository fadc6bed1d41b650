//! One database as agents reach it: its compiled policy and its pools.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use rowgate_policy::catalog::Catalog;
use rowgate_policy::{Guard, Lane, Policy, Problem, SourceOptions};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::catalog::CatalogReader;
use crate::config::{Config, Problems};
use crate::pool::Pool;
use crate::upstream::Target;

pub struct Source {
    compiled: ArcSwap<Compiled>,
    /// Held while compiling, so that an older catalog cannot replace a newer one.
    compiling: Mutex<()>,
    reader: Arc<CatalogReader>,
    read: Upstream,
    write: Option<Upstream>,
    retired: AtomicBool,
}

/// A guard, and whether another has taken its place.
pub(super) struct Compiled {
    pub guard: Arc<Guard>,
    problems: Vec<Problem>,
    pub superseded: AtomicBool,
}

#[derive(Clone)]
struct Upstream {
    target: Arc<Target>,
    pool: Arc<Pool>,
}

impl Source {
    /// Keeps whatever of `previous` still fits: its pools, its catalog, and its guard with the cache in it.
    pub(super) async fn load(
        name: &str,
        config: &Config,
        policy: &Arc<Policy>,
        previous: Option<(&Config, &Self)>,
    ) -> anyhow::Result<Arc<Self>> {
        let settings = config.sources.get(name).context("the source is not configured")?;
        let old_settings =
            previous.and_then(|(old, _)| old.sources.get(name).filter(|_| old.pool == config.pool));
        let previous = previous.map(|(_, source)| source);
        let upstream = async |lane| {
            let Some(target) = config.target(name, lane).await? else { return anyhow::Ok(None) };
            let target =
                match previous.and_then(|source| source.lane(lane)).filter(|old| *old.target == target) {
                    Some(old) if old_settings.is_some_and(|old| old.pool_size == settings.pool_size) => {
                        return Ok(Some(old.clone()));
                    }
                    Some(old) => old.target.clone(),
                    None => {
                        // A wrong password or a superuser is reported now, not at an agent's first statement.
                        target.check().await.with_context(|| format!("source `{name}`"))?;
                        Arc::new(target)
                    }
                };
            let pool = Pool::new(target.clone(), settings.pool_size.get().into(), config.pool);
            Ok(Some(Upstream { target, pool }))
        };
        let read = upstream(Lane::Read).await?.context("the source has no url")?;
        let write = upstream(Lane::Write).await?;

        let same_database = previous.filter(|source| Arc::ptr_eq(&source.read.target, &read.target));
        let reader = same_database
            .map_or_else(|| Arc::new(CatalogReader::new(read.target.clone())), |old| old.reader.clone());
        let old = same_database.map(|source| source.compiled.load_full());
        let compiled = match old {
            Some(old) if Arc::ptr_eq(&old.guard.policy, policy) && old_settings == Some(settings) => {
                Compiled {
                    guard: old.guard.clone(),
                    problems: old.problems.clone(),
                    superseded: false.into(),
                }
            }
            old => compile_anew(policy, settings.options(name), &reader, old.as_deref()).await?,
        };
        let compiled = ArcSwap::from_pointee(compiled);
        let source = Arc::new(Self {
            compiled,
            compiling: Mutex::new(()),
            reader,
            read,
            write,
            retired: false.into(),
        });
        tokio::spawn(follow_migrations(Arc::downgrade(&source), settings.catalog_refresh.0));
        Ok(source)
    }

    pub fn guard(&self) -> Arc<Guard> {
        self.compiled.load().guard.clone()
    }

    pub fn pool(&self, lane: Lane) -> Option<&Arc<Pool>> {
        self.lane(lane).map(|upstream| &upstream.pool)
    }

    pub fn target(&self, lane: Lane) -> Option<&Arc<Target>> {
        self.lane(lane).map(|upstream| &upstream.target)
    }

    fn lane(&self, lane: Lane) -> Option<&Upstream> {
        match lane {
            Lane::Read => Some(&self.read),
            Lane::Write => self.write.as_ref(),
        }
    }

    pub(super) fn compiled(&self) -> Arc<Compiled> {
        self.compiled.load_full()
    }

    /// Tells sessions that a later generation has replaced this source.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Release);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    /// Looks for a migration now. It costs one quick query when there was none. If the database cannot be
    /// reached, the guard stays as it is.
    pub async fn refresh_catalog(&self) {
        let _ = Box::pin(self.try_refresh()).await;
    }

    async fn try_refresh(&self) -> anyhow::Result<()> {
        if Arc::ptr_eq(&self.reader.current().await?, &self.guard().catalog) {
            return Ok(());
        }
        let _compiling = self.compiling.lock().await;
        let (old, catalog) = (self.compiled(), self.reader.current().await?);
        if !Arc::ptr_eq(&catalog, &old.guard.catalog) {
            let new = compile(&old.guard.policy, catalog, old.guard.options.clone()).await?;
            let source = &old.guard.options.name;
            tracing::info!(source, "the catalog changed");
            for Problem { file, line, message, .. } in new.problems_beyond(Some(&old)) {
                tracing::error!(
                    source,
                    "{file}:{line}: {message}; agents are refused this table until the policy is mended"
                );
            }
            self.compiled.store(Arc::new(new));
            old.superseded.store(true, Ordering::Release);
        }
        Ok(())
    }
}

impl Compiled {
    fn problems_beyond(&self, old: Option<&Self>) -> Vec<Problem> {
        let is_old = |problem: &Problem| {
            old.is_some_and(|old| old.problems.iter().any(|known| known.message == problem.message))
        };
        self.problems.iter().filter(|problem| !is_old(problem)).cloned().collect()
    }
}

async fn compile(
    policy: &Arc<Policy>,
    catalog: Arc<Catalog>,
    options: SourceOptions,
) -> anyhow::Result<Compiled> {
    let policy = policy.clone();
    let compile = move || {
        let guard = Guard::new(policy, catalog, options);
        Compiled { problems: guard.problems(), guard: Arc::new(guard), superseded: false.into() }
    };
    Ok(tokio::task::spawn_blocking(compile).await?)
}

/// Fails on any problem that the policy in force does not have too. A table that a migration broke must
/// not keep an operator from removing an agent, and neither must a database that is down.
async fn compile_anew(
    policy: &Arc<Policy>,
    options: SourceOptions,
    reader: &CatalogReader,
    old: Option<&Compiled>,
) -> anyhow::Result<Compiled> {
    if let Some(old) = old {
        let compiled = compile(policy, old.guard.catalog.clone(), options.clone()).await?;
        if compiled.problems_beyond(Some(old)).is_empty() {
            return Ok(compiled);
        }
    }
    let catalog = reader.current().await.with_context(|| format!("source `{}`", options.name))?;
    let compiled = compile(policy, catalog, options).await?;
    let problems = compiled.problems_beyond(old);
    if problems.is_empty() { Ok(compiled) } else { Err(Problems(problems).into()) }
}

/// Runs for as long as the source is in force.
async fn follow_migrations(source: Weak<Source>, interval: Duration) {
    /// A large catalog is looked at less often, so that looking takes at most this share of the time.
    const SHARE: u32 = 20;
    const LONGEST_PAUSE: Duration = Duration::from_secs(5);
    let (mut pause, mut was_failing) = (interval, false);
    loop {
        tokio::time::sleep(pause).await;
        let Some(source) = source.upgrade().filter(|source| !source.is_retired()) else { return };
        let (began, before) = (Instant::now(), source.compiled());
        let outcome = source.try_refresh().await;
        let name = &before.guard.options.name;
        match &outcome {
            Err(error) if !was_failing => tracing::warn!(source = name, "{error:#}"),
            Ok(()) if was_failing => tracing::info!(source = name, "the database is back"),
            _ => {}
        }
        was_failing = outcome.is_err();
        let only_looked = outcome.is_ok() && !before.superseded.load(Ordering::Acquire);
        pause =
            if only_looked { interval.max((began.elapsed() * SHARE).min(LONGEST_PAUSE)) } else { interval };
    }
}
