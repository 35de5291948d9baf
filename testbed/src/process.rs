//! Child processes that cannot outlive the run, their ports, and the libraries under test.

use std::fs::File;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{LazyLock, Once};

pub struct Process(Child);

/// The kernel signals a child when the thread that started it ends, so one lasting thread starts them all.
static STARTER: LazyLock<Sender<(Command, Sender<Child>)>> = LazyLock::new(|| {
    let (sender, requests) = channel::<(Command, Sender<Child>)>();
    std::thread::spawn(move || {
        for (mut command, reply) in requests {
            reply.send(command.spawn().expect("setpriv runs")).unwrap();
        }
    });
    sender
});

impl Process {
    pub fn start(program: &Path, arguments: &[String], environment: &[(&str, &Path)], log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program).args(arguments).envs(environment.iter().copied());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let (reply, child) = channel();
        STARTER.send((command, reply)).unwrap();
        Self(child.recv().unwrap())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.id().to_string()]).status().unwrap().success());
        // Each thread stops only when it is next scheduled.
        crate::wait_until("the process has stopped", || {
            let mut threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten();
            let has_stopped = |stat: String| stat.contains(") T ");
            name != "STOP"
                || threads.all(|thread| std::fs::read_to_string(thread.path().join("stat")).map_or(true, has_stopped))
        });
    }

    /// Returns whether the exit was clean.
    pub fn end(&mut self, signal: &str) -> bool {
        self.signal(signal);
        self.0.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A port below the ephemeral range, so that no outgoing connection takes it in the meantime.
///
/// It is tried by connecting. A trial listener would live on for a moment in any child that is being started.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..14_000)));
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()).unwrap()
}

/// The program that `variable` names, or else the first of `names` that is installed.
pub fn program(variable: &str, names: &[&str]) -> PathBuf {
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let installed = || {
        names
            .iter()
            .flat_map(|name| path.split(':').map(move |dir| Path::new(dir).join(name)))
            .find(|path| path.exists())
    };
    let found = std::env::var_os(variable).map(PathBuf::from).or_else(installed);
    found.unwrap_or_else(|| panic!("{} is not installed; scripts/test installs it", names[0]))
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| workspace().join("target"), PathBuf::from)
}

/// The path of a library from `cargo build --release`, which is run first so that it is never out of date.
///
/// If `MYCACHE_MODULE` names a module file, that is used, with the plug-in of the last build, and nothing is built.
pub fn built(library: &str) -> PathBuf {
    match std::env::var_os("MYCACHE_MODULE") {
        Some(module) if library == "libmycache.so" => return std::path::absolute(module).unwrap(),
        Some(_) => {}
        None => build(),
    }
    target_dir().join("release").join(library)
}

fn build() {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        // Some build scripts watch the variables that cargo sets for a test, and would run again.
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
        {
            cargo.env_remove(name);
        }
        assert!(cargo.args(["build", "--release", "--quiet"]).current_dir(workspace()).status().unwrap().success());
    });
}
