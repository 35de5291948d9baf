//! A TCP proxy in front of a test server, for forcing races and network faults.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use socket2::{Domain, Socket, Type};

use crate::wait_until;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// New connections go to these ports in turn.
    targets: Vec<u16>,
    /// Text in requests, and text of the same length to send in its place.
    rewrite: Option<(&'static str, &'static str)>,
    is_refusing: bool,
    is_closed: bool,
    is_another_host: bool,
    /// The next request that contains this has its reply held.
    trap: Option<Vec<u8>>,
    held_replies: usize,
    accepted: usize,
    delay: Duration,
    /// For the replies on each connection.
    bytes_per_second: Option<u32>,
    links: Vec<Arc<Link>>,
}

struct Link {
    sockets: [TcpStream; 2],
    is_held: AtomicBool,
    is_binlog: AtomicBool,
}

impl Proxy {
    pub fn start(target: u16) -> Self {
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", 0)).unwrap(), Arc::new(Shared::default()));
        shared.state.lock().targets = vec![target];
        let (port, acceptor) = (listener.local_addr().unwrap().port(), shared.clone());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .take_while(|_| !acceptor.state.lock().is_closed)
                .for_each(|client| acceptor.link(client))
        });
        Self { port, shared }
    }

    /// Sends new connections to another port.
    pub fn retarget(&self, target: u16) {
        self.balance(&[target]);
    }

    /// Sends new connections to these ports in turn.
    pub fn balance(&self, targets: &[u16]) {
        self.shared.state.lock().targets = targets.into();
    }

    /// Has new connections come from 127.0.0.2. MySQL counts that host's broken handshakes, unlike those of 127.0.0.1.
    pub fn come_from_another_host(&self) {
        self.shared.state.lock().is_another_host = true;
    }

    /// Replaces `from` in requests with `to`, which must be as long.
    pub fn rewrite(&self, from: &'static str, to: &'static str) {
        self.shared.state.lock().rewrite = Some((from, to));
    }

    /// Holds up each request for this long.
    pub fn delay(&self, delay: Duration) {
        self.shared.state.lock().delay = delay;
    }

    /// Slows down the replies on each connection.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.state.lock().bytes_per_second = Some(bytes_per_second);
    }

    /// Holds the reply to the next request that contains `text`, until `release`.
    pub fn hold_reply_to(&self, text: &str) {
        self.shared.state.lock().trap = Some(text.into());
    }

    pub fn wait_for_held_reply(&self) {
        wait_until("the proxy holds a reply", || self.shared.state.lock().held_replies > 0);
    }

    /// Stops forwarding on the open connections, without closing them.
    pub fn stall(&self) {
        self.stall_where(|_| true);
    }

    pub fn stall_binlog(&self) {
        self.stall_where(|link| link.is_binlog.load(Ordering::SeqCst));
    }

    fn stall_where(&self, picks: impl Fn(&Link) -> bool) {
        let state = self.shared.state.lock();
        state.links.iter().filter(|link| picks(link)).for_each(|link| link.is_held.store(true, Ordering::SeqCst));
    }

    pub fn release(&self) {
        let mut state = self.shared.state.lock();
        state.trap = None;
        state.links.iter().for_each(|link| link.is_held.store(false, Ordering::SeqCst));
        self.shared.changed.notify_all();
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        let links = std::mem::take(&mut self.shared.state.lock().links);
        for link in links {
            link.close();
            let _state = self.shared.state.lock();
            link.is_held.store(false, Ordering::SeqCst);
        }
        self.shared.changed.notify_all();
    }

    /// Closes the open connections, and each new one until `up`.
    pub fn down(&self) {
        self.refuse();
        self.cut();
    }

    /// Closes each new connection until `up`, and leaves the open ones alone.
    pub fn refuse(&self) {
        self.shared.state.lock().is_refusing = true;
    }

    pub fn up(&self) {
        self.shared.state.lock().is_refusing = false;
    }

    pub fn accepted(&self) -> usize {
        self.shared.state.lock().accepted
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.cut();
        // Wakes the accepting thread.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Link {
    fn close(&self) {
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

fn connect(port: u16, is_another_host: bool) -> std::io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    if is_another_host {
        socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into())?;
    }
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], port)).into())?;
    Ok(socket.into())
}

impl Shared {
    fn link(self: &Arc<Self>, client: TcpStream) {
        let mut state = self.state.lock();
        state.accepted += 1;
        let target = state.targets[state.accepted % state.targets.len()];
        let Some(Ok(server)) = (!state.is_refusing).then(|| connect(target, state.is_another_host)) else {
            return;
        };
        let link = Arc::new(Link { sockets: [client, server], is_held: false.into(), is_binlog: false.into() });
        state.links.push(link.clone());
        for from in 0..2 {
            let (shared, link) = (self.clone(), link.clone());
            link.sockets[from].set_nodelay(true).unwrap();
            std::thread::spawn(move || shared.forward(&link, from));
        }
    }

    fn forward(&self, link: &Link, from: usize) {
        const COM_BINLOG_DUMP: u8 = 0x12;
        let (is_request, mut buffer) = (from == 0, vec![0; 1 << 16]);
        while let Ok(length @ 1..) = (&link.sockets[from]).read(&mut buffer) {
            let (bytes, mut state) = (&mut buffer[..length], self.state.lock());
            if let Some((from, to)) = state.rewrite.filter(|_| is_request)
                && let Some(start) = bytes.windows(from.len()).position(|window| window == from.as_bytes())
            {
                bytes[start..start + from.len()].copy_from_slice(to.as_bytes());
            }
            let is_held_reply = usize::from(!is_request && link.is_held.load(Ordering::SeqCst));
            state.held_replies += is_held_reply;
            self.changed.wait_while(&mut state, |_| link.is_held.load(Ordering::SeqCst));
            state.held_replies -= is_held_reply;
            if is_request {
                link.is_binlog.fetch_or(bytes.get(3..5) == Some(&[0, COM_BINLOG_DUMP]), Ordering::SeqCst);
                let is_trapped = state.trap.take_if(|trap| bytes.windows(trap.len()).any(|window| window == trap));
                link.is_held.fetch_or(is_trapped.is_some(), Ordering::SeqCst);
            }
            let transfer = state.bytes_per_second.map(|rate| Duration::from_secs(length as u64) / rate);
            let delay = if is_request { state.delay } else { transfer.unwrap_or_default() };
            drop(state);
            std::thread::sleep(delay);
            if (&link.sockets[1 - from]).write_all(bytes).is_err() {
                break;
            }
        }
        link.close();
        self.state.lock().links.retain(|open| !std::ptr::eq(&**open, link));
    }
}
