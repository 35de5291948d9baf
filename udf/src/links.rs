//! The current config and its targets, replaced whenever the file changes.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::RwLock;
use redis::Cmd;

use crate::config::{Config, DEFAULT_PATH};
use crate::log;
use crate::round::{Round, is_success};
use crate::target::Target;

static PATH: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("MYCACHE_UDF_CONFIG").map_or(DEFAULT_PATH.into(), PathBuf::from));
static CURRENT: RwLock<Option<(Version, Arc<Links>)>> = RwLock::new(None);

/// The file's inode, size and time of change. `None` if there is no file.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Links {
    pub config: Arc<Config>,
    pub targets: Vec<Arc<Target>>,
    /// Why there is no config.
    pub problem: Option<String>,
}

pub fn current() -> Arc<Links> {
    let version = PATH.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
    if let Some((_, links)) = CURRENT.read().as_ref().filter(|(known, _)| *known == version) {
        return links.clone();
    }
    let mut current = CURRENT.write();
    let links = match current.take() {
        Some((known, links)) if known == version => links,
        previous => Links::load().map(Arc::new).unwrap_or_else(|problem| {
            let problem = format!("cannot use {}: {problem}", PATH.display());
            log(&problem);
            let last_good = previous.map(|(_, links)| links).filter(|links| links.problem.is_none());
            last_good.unwrap_or_else(|| Arc::new(Links { problem: Some(problem), ..Links::default() }))
        }),
    };
    current.insert((version, links)).1.clone()
}

/// For a panic, after which it is not known what was sent.
pub fn count_loss_everywhere() {
    for target in CURRENT.read().iter().flat_map(|(_, links)| &links.targets) {
        target.layout(Instant::now()).primaries.iter().for_each(|(_, link)| link.count_loss());
    }
}

impl Links {
    fn load() -> Result<Self, String> {
        let config = Arc::new(Config::read(&PATH)?);
        let targets = (0..config.servers.len()).map(|index| Target::new(&config, index));
        Ok(Self { targets: targets.collect::<Result<_, String>>()?, config, problem: None })
    }

    /// Has each link report to its server, with what `extend` adds, and learn the module's prefix there.
    /// Returns whether some module answered.
    pub fn report(&self, extend: impl Fn(&mut Cmd)) -> bool {
        let answers = Round::new(self).broadcast(|_, link| {
            let mut report = link.report();
            extend(&mut report);
            report
        });
        for (link, replies) in &answers {
            replies.iter().flatten().for_each(|answer| link.note_answer(answer));
        }
        answers.iter().any(|(_, replies)| is_success(replies))
    }
}
