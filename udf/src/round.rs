//! One call's exchanges with Redis, under one deadline.

use std::sync::Arc;
use std::time::Instant;

use redis::{Cmd, Pipeline, Value};

use crate::link::{Link, Pending};
use crate::links::Links;
use crate::target::{Layout, Target};

const MOST_REDIRECTS: usize = 4;

/// The replies to a request, or `None` if the server did not answer.
pub type Replies = Option<Vec<Value>>;

pub struct Round<'a> {
    links: &'a Links,
    deadline: Instant,
}

pub fn is_success(replies: &Replies) -> bool {
    replies.is_some() && error_in(replies).is_none()
}

/// The first error's code and details.
pub fn error_in(replies: &Replies) -> Option<(&str, &str)> {
    replies.iter().flatten().find_map(|reply| match reply {
        Value::ServerError(error) => Some((error.code(), error.details().unwrap_or_default())),
        _ => None,
    })
}

impl<'a> Round<'a> {
    pub fn new(links: &'a Links) -> Self {
        Self { links, deadline: Instant::now() + links.config.timeout() }
    }

    /// Sends a command to every primary before waiting for any. Where one has become a replica, its successor gets it.
    pub fn broadcast(&self, command: impl Fn(&Layout, &Link) -> Cmd) -> Vec<(Arc<Link>, Replies)> {
        let start = |target: &'a Arc<Target>| -> Vec<Sent<'a>> {
            let layout = target.layout(self.deadline);
            let links = layout.primaries.iter().map(|(_, link)| link);
            links.map(|link| self.send(target, link, command(&layout, link).get_packed_command(), 1)).collect()
        };
        let sent: Vec<Sent> = self.links.targets.iter().flat_map(start).collect();
        let mut answers = Vec::new();
        for sent in sent {
            let (target, link, replies) = self.receive(sent);
            if error_in(&replies).is_some_and(|(code, _)| code == "READONLY") {
                target.search(self.deadline);
                answers.extend(
                    start(target).into_iter().map(|sent| self.receive(sent)).map(|(_, link, replies)| (link, replies)),
                );
            } else {
                answers.push((link, replies));
            }
        }
        answers
    }

    /// Connects to the primary that has `key`, in each of the first `servers` targets. Each then knows its prefix.
    pub fn route(&self, key: &[u8], servers: usize) -> Vec<(&'a Arc<Target>, Arc<Link>)> {
        let routes = self.links.targets.iter().take(servers).map(|target| {
            let link = target.layout(self.deadline).link_for(key).clone();
            link.take(self.deadline).into_iter().for_each(|unused| link.keep_unused(unused));
            (target, link)
        });
        routes.collect()
    }

    /// Runs commands on one key along each route, following redirects.
    pub fn run(&self, routes: &[(&'a Arc<Target>, Arc<Link>)], key: &[u8], pipeline: &Pipeline) -> Vec<Replies> {
        let send = |target, link: &Arc<Link>| self.send(target, link, pipeline.get_packed_pipeline(), pipeline.len());
        let sent: Vec<Sent> = routes.iter().map(|(target, link)| send(target, link)).collect();
        let follow = |mut sent| {
            for _ in 0..MOST_REDIRECTS {
                let (target, _, replies) = self.receive(sent);
                sent = match error_in(&replies) {
                    Some(("MOVED" | "READONLY", _)) => {
                        target.search(self.deadline);
                        send(target, target.layout(self.deadline).link_for(key))
                    }
                    Some(("ASK", details)) => {
                        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
                        let link = target.link_to(&(host.into(), port.parse().ok()?))?;
                        let asking = redis::cmd("ASKING").get_packed_command();
                        let request = pipeline.cmd_iter().flat_map(|own| [asking.clone(), own.get_packed_command()]);
                        self.send(target, &link, request.flatten().collect(), 2 * pipeline.len())
                    }
                    _ => return replies,
                };
            }
            self.receive(sent).2
        };
        sent.into_iter().map(follow).collect()
    }

    fn send(&self, target: &'a Arc<Target>, link: &Arc<Link>, request: Vec<u8>, count: usize) -> Sent<'a> {
        let mut pending = link.take(self.deadline);
        pending.iter_mut().for_each(|pending| Link::send(pending, &request));
        Sent { target, link: link.clone(), pending, request, count }
    }

    fn receive(&self, sent: Sent<'a>) -> (&'a Arc<Target>, Arc<Link>, Replies) {
        let replies =
            sent.pending.and_then(|pending| sent.link.receive(pending, &sent.request, sent.count, self.deadline));
        (sent.target, sent.link, replies)
    }
}

struct Sent<'a> {
    target: &'a Arc<Target>,
    link: Arc<Link>,
    pending: Option<Pending>,
    request: Vec<u8>,
    count: usize,
}
