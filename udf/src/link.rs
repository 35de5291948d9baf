//! The connections to one Redis, and the count of notices that did not reach it.
//!
//! Connecting happens on a thread of its own, because a name lookup has no timeout. After a failure the link is down:
//! callers do not wait, and that thread keeps trying.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Client, Cmd, Connection, RedisResult, Value};

use crate::{hooks, log};

const RETRY_PACE: Duration = Duration::from_millis(200);
const MOST_IDLE: usize = 64;

pub struct Link {
    client: Client,
    timeout: Duration,
    /// New with each link, so that the module can tell when a count of losses has itself been lost.
    id: u64,
    lost: AtomicU64,
    is_down: AtomicBool,
    /// Set on a link that sends no notices, and so has nothing to report.
    is_silent: AtomicBool,
    idle: Mutex<Vec<Connection>>,
    /// The key prefix of the module on that server.
    module_prefix: Mutex<Option<Vec<u8>>>,
}

/// A request that has been sent.
pub struct Pending {
    connection: Connection,
    /// The server may have closed a connection while it was idle, which is no outage.
    was_idle: bool,
}

impl Link {
    pub fn new(client: Client, timeout: Duration) -> Arc<Self> {
        let (lost, is_down, is_silent, idle, module_prefix) = Default::default();
        Arc::new(Self { client, timeout, id: fastrand::u64(..), lost, is_down, is_silent, idle, module_prefix })
    }

    pub fn for_keys_only(self: Arc<Self>) -> Arc<Self> {
        self.is_silent.store(true, SeqCst);
        self
    }

    pub fn count_loss(&self) {
        self.lost.fetch_add(1, SeqCst);
    }

    /// Tells the module which link this is and what it has lost.
    pub fn report(&self) -> Cmd {
        let mut report = redis::cmd(hooks::NOTICE);
        report.arg("LINK").arg(self.id).arg(self.lost.load(SeqCst));
        report
    }

    /// Takes the answer to a report. A server without the module answers with an error.
    pub fn note_answer(&self, answer: &Value) {
        if let Value::BulkString(prefix) = answer {
            *self.module_prefix.lock() = Some(prefix.clone());
        }
    }

    pub fn is_module_key(&self, key: &[u8]) -> bool {
        self.module_prefix
            .lock()
            .as_ref()
            .is_some_and(|prefix| key.strip_prefix(&prefix[..]).is_some_and(|rest| rest.starts_with(b":")))
    }

    /// A connection, whose server's prefix is then known. `None` if the link is down.
    pub fn take(self: &Arc<Self>, deadline: Instant) -> Option<Pending> {
        if self.is_down.load(SeqCst) {
            return None;
        }
        if let Some(connection) = self.idle.lock().pop() {
            return Some(Pending { connection, was_idle: true });
        }
        let (sender, connected) = sync_channel(1);
        self.spawn(move |link| Self::connect_for(link, &sender));
        match connected.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(connection)) => Some(Pending { connection, was_idle: false }),
            Ok(Err(error)) => self.fail(&error.to_string()),
            Err(_) => self.fail("no connection in time"),
        }
    }

    /// A failure to send shows when the replies are read.
    pub fn send(pending: &mut Pending, request: &[u8]) {
        let _ = pending.connection.send_packed_command(request);
    }

    /// The `count` replies to `request`. The request is sent again if its connection had been closed.
    pub fn receive(
        self: &Arc<Self>,
        mut pending: Pending,
        request: &[u8],
        count: usize,
        deadline: Instant,
    ) -> Option<Vec<Value>> {
        match self.read(&mut pending.connection, count, deadline) {
            Ok(replies) => {
                self.keep(pending.connection);
                Some(replies)
            }
            Err(error) if pending.was_idle && !error.is_timeout() && Instant::now() < deadline => {
                self.idle.lock().clear();
                let mut pending = self.take(deadline)?;
                Self::send(&mut pending, request);
                self.receive(Pending { was_idle: false, ..pending }, request, count, deadline)
            }
            Err(error) => self.fail(&error.to_string()),
        }
    }

    fn read(&self, connection: &mut Connection, count: usize, deadline: Instant) -> RedisResult<Vec<Value>> {
        // The socket's usual timeout is close enough, and saves two system calls, unless time has gone on something else.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        let is_late = left < self.timeout - self.timeout / 50;
        if is_late {
            connection.set_read_timeout(Some(left))?;
        }
        let replies = (0..count).map(|_| connection.recv_response()).collect();
        if is_late {
            connection.set_read_timeout(Some(self.timeout))?;
        }
        replies
    }

    pub fn keep_unused(&self, pending: Pending) {
        self.keep(pending.connection);
    }

    fn keep(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push(connection);
        }
    }

    fn connect(&self) -> RedisResult<Connection> {
        let mut connection = self.client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        // A blocked write of a large value waits out this timeout twice: once part-way, and once for the rest.
        connection.set_write_timeout(Some(self.timeout / 2))?;
        self.send_report(&mut connection)?;
        Ok(connection)
    }

    fn send_report(&self, connection: &mut Connection) -> RedisResult<()> {
        if self.is_silent.load(SeqCst) {
            return Ok(());
        }
        connection.send_packed_command(&self.report().get_packed_command())?;
        connection.recv_response().map(|answer| self.note_answer(&answer))
    }

    fn connect_for(link: &Weak<Self>, caller: &SyncSender<RedisResult<Connection>>) {
        // The caller may have given up.
        link.upgrade().into_iter().for_each(|link| drop(caller.send(link.connect())));
    }

    /// Returns whether the thread could be started.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Weak<Self>) + Send + 'static) -> bool {
        let link = Arc::downgrade(self);
        std::thread::Builder::new().name("mycache-link".into()).spawn(move || work(&link)).is_ok()
    }

    fn fail<T>(self: &Arc<Self>, cause: &str) -> Option<T> {
        if !self.is_down.swap(true, SeqCst) {
            log(&format!("Redis at {} does not answer, so writes go on without it: {cause}", self.address()));
            self.idle.lock().clear();
            if !self.spawn(Self::recover) {
                self.is_down.store(false, SeqCst);
            }
        }
        None
    }

    /// Ends when Redis answers, or when the config file no longer names it.
    fn recover(link: &Weak<Self>) {
        while let Some(link) = link.upgrade() {
            if let Ok(mut connection) = link.connect().and_then(Self::try_write) {
                link.is_down.store(false, SeqCst);
                log(&format!(
                    "Redis at {} answers again, after {} lost notices in all",
                    link.address(),
                    link.lost.load(SeqCst)
                ));
                // Once more, for what was lost since the report that `connect` sent.
                return link.send_report(&mut connection).map_or((), |()| link.keep(connection));
            }
            std::thread::sleep(RETRY_PACE);
        }
    }

    /// A Redis whose writes are paused answers everything else. No row's key has this shape, and a refusal will do.
    fn try_write(mut connection: Connection) -> RedisResult<Connection> {
        connection.send_packed_command(&redis::cmd("DEL").arg("mycache::none").get_packed_command())?;
        connection.recv_response().map(|_| connection)
    }

    pub fn address(&self) -> &redis::ConnectionAddr {
        self.client.get_connection_info().addr()
    }
}
