//! The wiring: which features there are, and how long each lives.

use crate::base::Tick;
use crate::features::client_caches::Withdrawal;
use crate::features::hooks::{self, HookTrust, OpenWriters, Plugins};
use crate::features::losses::Losses;
use crate::features::manifest::{self, ManifestReader, ManifestWriter};
use crate::features::reload::Reload;
use crate::features::spellings::Spellings;
use crate::features::sql::Sql;
use crate::features::sweep::Sweeper;
use crate::features::sync::Syncs;
use crate::features::verify::Verifier;
use crate::features::warm::Warming;
use crate::features::write_behind::WriteBehind;
use crate::features::write_through::WriteThrough;
use crate::services::Feature;

/// Those whose state is about Redis, and so outlives a source.
pub struct NodeFeatures {
    pub plugins: Plugins,
    pub sweeper: Sweeper,
    pub withdrawal: Withdrawal,
    pub reload: Reload,
    pub write_behind: WriteBehind,
}

impl NodeFeatures {
    pub fn new() -> Self {
        Self {
            plugins: Plugins::default(),
            sweeper: Sweeper::new(manifest::is_stray),
            withdrawal: Withdrawal::default(),
            reload: Reload::new(hooks::check),
            write_behind: WriteBehind::default(),
        }
    }
}

pub struct SourceFeatures {
    pub hook_trust: HookTrust,
    pub open_writers: OpenWriters,
    pub spellings: Spellings,
    pub manifest_writer: ManifestWriter,
    pub manifest_reader: ManifestReader,
    pub write_through: WriteThrough,
    pub syncs: Syncs,
    pub warming: Warming,
    pub verifier: Verifier,
    pub losses: Losses,
    pub sql: Sql,
}

impl SourceFeatures {
    pub fn new(now: Tick, may_inherit: bool) -> Self {
        Self {
            hook_trust: HookTrust::default(),
            open_writers: OpenWriters::default(),
            spellings: Spellings::default(),
            manifest_writer: ManifestWriter::new(may_inherit),
            manifest_reader: ManifestReader::default(),
            write_through: WriteThrough::default(),
            syncs: Syncs::default(),
            warming: Warming::default(),
            verifier: Verifier::new(now),
            losses: Losses::default(),
            sql: Sql::default(),
        }
    }
}

/// Among jobs of the same urgency, a feature that is listed earlier gets a free connection first.
pub fn all<'a>(node: &'a mut NodeFeatures, source: &'a mut SourceFeatures) -> [&'a mut dyn Feature; 16] {
    [
        &mut node.plugins,
        &mut source.hook_trust,
        &mut source.open_writers,
        // Before the manifest, which must show what this drops when the source stops.
        &mut source.spellings,
        &mut source.manifest_writer,
        &mut source.manifest_reader,
        &mut source.write_through,
        &mut node.write_behind,
        &mut source.syncs,
        &mut source.warming,
        &mut source.verifier,
        &mut source.losses,
        &mut source.sql,
        &mut node.sweeper,
        &mut node.withdrawal,
        &mut node.reload,
    ]
}
