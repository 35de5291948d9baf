//! Decides which tables' hooks are trusted, from the probes' verdicts and the plug-in's reports.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;

use super::{Call, Engine};
use crate::cache::{Coverage, Reason, Tick};
use crate::error::Result;
use crate::feed::hooks::open_writers;
use crate::feed::hooks::probe::{self, Evidence, Verdict};
use crate::feed::probe_interval;
use crate::model::{TableDef, TableId};

pub const UNREACHED: &str = "the plug-in does not reach this Redis";
/// The server answers from a cache if it is asked for its transactions more often than every 100 ms.
const WRITERS_INTERVAL: Duration = Duration::from_millis(500);
const MOST_LINKS: NonZero<usize> = NonZero::new(64).unwrap();
const MOST_PLUGIN_CLIENTS: NonZero<usize> = NonZero::new(16_384).unwrap();

/// What outlives a change of settings: the plug-in's connections do too.
pub struct Plugins {
    /// Each link's count of lost notices.
    links: LruCache<u64, u64>,
    /// The Redis clients that have introduced themselves as the plug-in.
    clients: LruCache<u64, ()>,
    pub lost_notices: u64,
}

impl Default for Plugins {
    fn default() -> Self {
        let mut clients = LruCache::unbounded();
        clients.resize(MOST_PLUGIN_CLIENTS);
        Self { links: LruCache::new(MOST_LINKS), clients, lost_notices: 0 }
    }
}

impl Plugins {
    pub fn includes(&mut self, client: u64) -> bool {
        self.clients.get(&client).is_some()
    }
}

/// What the plug-in says about itself, when it connects and when it is probed.
pub struct Report {
    pub client: u64,
    pub link: u64,
    pub lost: u64,
    /// The probe's nonce, and when the functions were created.
    pub probe: Option<(u64, f64)>,
}

#[derive(Default)]
pub(super) struct Hooks {
    running: Option<Probe>,
    last_probe: Tick,
    /// Calls to run again after the next probe.
    waiting: Vec<u64>,
    /// For each trusted table: what the last probe found, and whether to drop it once more at the next probe.
    trusted: HashMap<TableId, (Evidence, bool)>,
    /// When the last probe that finished was sent.
    probed: Tick,
    /// When the open transactions were listed, and those of them that still are.
    writers: Option<(Tick, Vec<u64>)>,
    last_listing: Tick,
    is_listing: bool,
}

struct Probe {
    nonce: u64,
    /// When the functions were created, once the nonce has arrived.
    arrived: Option<f64>,
    waiting: Vec<u64>,
}

impl Hooks {
    pub fn await_probe(&mut self, calls: impl IntoIterator<Item = u64>) {
        self.waiting.extend(calls);
    }
}

impl Engine {
    pub fn hear_report(&mut self, report: &Report) {
        let plugins = &mut self.plugins;
        plugins.clients.put(report.client, ());
        let is_first = plugins.links.is_empty();
        let known = plugins.links.get(&report.link).copied();
        plugins.links.put(report.link, report.lost.max(known.unwrap_or(0)));
        let lost = report.lost.saturating_sub(known.unwrap_or(0));
        plugins.lost_notices += lost;
        // A new link follows a restart of MySQL or a new config file, and the old link's last count went with it.
        if lost > 0 || (known.is_none() && !is_first) {
            log::warn!(
                "notices from the MySQL plug-in may have been lost ({lost} counted); dropping what relies on them"
            );
            self.cache.drop_notified();
        }
        if let Some((probe, (_, installed))) =
            self.hooks.running.as_mut().zip(report.probe).filter(|(own, heard)| own.nonce == heard.0)
        {
            probe.arrived = Some(installed);
        }
    }

    /// The tables that have nothing but hooks to rely on.
    pub(super) fn hook_candidates(&self) -> impl Iterator<Item = (TableId, &Arc<TableDef>)> {
        self.cache.tables().filter(|(_, table)| table.may_use_hooks).map(|(id, table)| (id, &table.def))
    }

    /// Whether a probe could tell this call something new.
    pub fn wants_hook_probe(&self, call: &Call) -> bool {
        self.hooks.probed < call.arrived && self.hook_candidates().next().is_some()
    }

    pub(super) fn start_hook_probe(&mut self) -> bool {
        let is_due = || Tick::now().since(self.hooks.last_probe) >= probe_interval(self.settings.rules.max_stale);
        if self.hooks.running.is_some() || (self.hooks.waiting.is_empty() && !is_due()) {
            return false;
        }
        let (ids, defs): (Vec<TableId>, Vec<_>) = self.hook_candidates().map(|(id, def)| (id, def.clone())).unzip();
        let (sent, nonce, waiting) = (self.cache.event(), fastrand::u64(..), std::mem::take(&mut self.hooks.waiting));
        self.hooks.last_probe = sent;
        if ids.is_empty() {
            self.calls.retry(waiting);
            return false;
        }
        self.hooks.running = Some(Probe { nonce, arrived: None, waiting });
        self.submit(
            move |session| probe::run(session, &defs, nonce),
            move |engine, verdicts| engine.finish_hook_probe(&ids, sent, verdicts),
        );
        true
    }

    fn finish_hook_probe(&mut self, ids: &[TableId], sent: Tick, verdicts: Result<Vec<Verdict>>) {
        let Some(probe) = self.hooks.running.take() else { return };
        let verdicts = match verdicts {
            Ok(verdicts) => verdicts,
            // Trust runs out by itself, at the staleness bound.
            Err(error) if error.is_outage() => {
                return probe.waiting.into_iter().for_each(|call| self.fail_call(call, error.clone()));
            }
            Err(error) => {
                ids.iter().map(|_| Verdict::Unhooked(format!("they cannot be checked: {}", error.message))).collect()
            }
        };
        let mut previous = std::mem::take(&mut self.hooks.trusted);
        for (&id, verdict) in ids.iter().zip(verdicts) {
            let problem = match (verdict, probe.arrived) {
                (Verdict::Outdated, _) => {
                    self.cache.forget(id, Reason::Ddl);
                    continue;
                }
                (Verdict::Unhooked(problem), _) => problem,
                (Verdict::Hooked(_), None) => {
                    format!("{UNREACHED}; check servers in its config file, and MySQL's error log")
                }
                // A trigger's time is cut to hundredths of a second.
                (Verdict::Hooked(evidence), Some(installed)) if evidence.oldest_trigger + 0.011 < installed => {
                    "its triggers are older than the plug-in's functions; run the script from MYCACHE.HOOKS again"
                        .into()
                }
                (Verdict::Hooked(evidence), Some(_)) => {
                    self.trust(id, evidence, previous.remove(&id), sent);
                    continue;
                }
            };
            if self.cache.distrust_hooks(id, &problem) {
                self.report_coverage(id);
            }
        }
        self.hooks.probed = sent;
        self.calls.retry(probe.waiting);
    }

    fn trust(&mut self, id: TableId, evidence: Evidence, previous: Option<(Evidence, bool)>, as_of: Tick) {
        let has_changed = previous.as_ref().is_some_and(|(earlier, _)| evidence.differs_from(earlier));
        if has_changed || previous.is_some_and(|(_, drops_again)| drops_again) {
            self.cache.drop_announced(id, Duration::ZERO, Reason::Ddl);
        }
        if let Some(table) = self.cache.table(id).filter(|table| table.coverage != Coverage::Hooks) {
            log::info!("trusting the hooks of {}", table.def.label);
        }
        self.cache.trust_hooks(id, as_of);
        let drops_again = has_changed && evidence.moves_early;
        self.hooks.trusted.insert(id, (evidence, drops_again));
    }

    /// Finds out which notices' transactions have ended, so that their rows need no lock.
    pub(super) fn list_writers(&mut self) {
        let now = self.cache.now();
        if self.hooks.is_listing || now.since(self.hooks.last_listing) < WRITERS_INTERVAL || !self.has_free_connection()
        {
            return;
        }
        self.hooks.last_listing = now;
        self.cache.prune_unproven();
        if self.cache.awaits_transactions() {
            let asked = self.cache.event();
            self.hooks.is_listing = true;
            self.submit(open_writers, move |engine, open| {
                engine.hooks.is_listing = false;
                open.into_iter().flatten().for_each(|open| engine.settle_writers(asked, open));
            });
        }
    }

    fn settle_writers(&mut self, asked: Tick, open: Vec<u64>) {
        if let Some((since, writers)) = &mut self.hooks.writers {
            writers.retain(|writer| open.contains(writer));
            if !writers.is_empty() {
                return;
            }
            self.cache.transactions_ended(*since);
        }
        if open.is_empty() {
            self.cache.transactions_ended(asked);
        }
        self.hooks.writers = Some((asked, open));
        self.cache.prune_unproven();
    }
}
