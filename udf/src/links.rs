//! The current config and its links, replaced whenever the file changes.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::RwLock;
use redis::{Cmd, Value};

use crate::config::{Config, DEFAULT_PATH};
use crate::link::{Link, Pending};
use crate::log;

static PATH: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("MYCACHE_UDF_CONFIG").map_or(DEFAULT_PATH.into(), PathBuf::from));
static CURRENT: RwLock<Option<(Version, Arc<Links>)>> = RwLock::new(None);

/// The file's inode, size and time of change. `None` if there is no file.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Links {
    pub config: Config,
    pub all: Vec<Arc<Link>>,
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
    CURRENT.read().iter().flat_map(|(_, links)| &links.all).for_each(|link| link.count_loss());
}

impl Links {
    fn load() -> Result<Self, String> {
        let config = Config::read(&PATH)?;
        let all = (0..config.servers.len()).map(|index| Ok(Link::new(config.client(index)?, config.timeout())));
        Ok(Self { all: all.collect::<Result<_, String>>()?, config, problem: None })
    }

    /// Has each link report to its server, with what `extend` adds, and learn the module's prefix there.
    /// Returns whether some module answered.
    pub fn report(&self, extend: impl Fn(&mut Cmd)) -> bool {
        let answers = self.connect(usize::MAX).exchange(1, |link| {
            let mut report = link.report();
            extend(&mut report);
            report.get_packed_command()
        });
        for (link, replies) in &answers {
            replies.iter().flatten().for_each(|answer| link.note_answer(answer));
        }
        answers.iter().any(|(_, replies)| is_success(replies.as_deref()))
    }

    /// Takes a connection to each of the first `servers` servers that is up.
    pub fn connect(&self, servers: usize) -> Round<'_> {
        let deadline = Instant::now() + self.config.timeout();
        Round { connections: self.all.iter().take(servers).map(|link| (link, link.take(deadline))).collect(), deadline }
    }
}

/// One request to several servers, under one deadline.
pub struct Round<'a> {
    connections: Vec<(&'a Arc<Link>, Option<Pending>)>,
    deadline: Instant,
}

impl<'a> Round<'a> {
    /// Sends each server its request before waiting for any. Gives each one's `count` replies, or `None` if it did
    /// not answer.
    pub fn exchange(mut self, count: usize, request: impl Fn(&Link) -> Vec<u8>) -> Vec<(&'a Link, Option<Vec<Value>>)> {
        let requests: Vec<Vec<u8>> = self.connections.iter().map(|(link, _)| request(link)).collect();
        for ((_, pending), request) in self.connections.iter_mut().zip(&requests) {
            pending.iter_mut().for_each(|pending| Link::send(pending, request));
        }
        let answers =
            std::mem::take(&mut self.connections).into_iter().zip(&requests).map(|((link, pending), request)| {
                let replies = pending.and_then(|pending| link.receive(pending, request, count, self.deadline));
                (&**link, replies)
            });
        answers.collect()
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        self.connections
            .drain(..)
            .for_each(|(link, pending)| pending.into_iter().for_each(|pending| link.keep_unused(pending)));
    }
}

pub fn is_success(replies: Option<&[Value]>) -> bool {
    replies.is_some_and(|replies| !replies.iter().any(|reply| matches!(reply, Value::ServerError(_))))
}
