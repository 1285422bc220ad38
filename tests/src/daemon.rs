//! A real `jitcached`, and the things that can happen to one.

use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use jitcache_client::{Connection, Endpoint};
use jitcache_proto::v1::{ExplainRequest, StatsRequest, StatsResponse};

use crate::{DEADLINE, Output, Process, Run, Signal, wait_until};

/// Killed when dropped. A failing test prints its log.
pub struct Daemon {
    pub process: Process,
    recipe: Command,
    socket: PathBuf,
}

impl Daemon {
    /// Starts `command` and waits until `socket` answers. Only the command's arguments, variables
    /// and working folder outlast a [`Daemon::restart`].
    #[track_caller]
    pub fn start(mut command: Command, socket: PathBuf) -> Self {
        let recipe = copy(&command);
        let mut daemon = Self { process: start_ahead(&mut command), recipe, socket };
        daemon.wait_for_socket();
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    pub fn connect(&self) -> Connection {
        let endpoint: Endpoint = format!("unix:{}", self.socket.display()).parse().unwrap();
        Connection::open(&endpoint, DEADLINE).expect("the daemon answers")
    }

    pub fn stats(&self) -> StatsResponse {
        let mut connection = self.connect();
        connection.call(connection.admin().stats(StatsRequest {})).unwrap().into_inner()
    }

    /// The causes of the latest misses and bypasses, one a line, newest first.
    pub fn explanations(&self) -> String {
        let mut connection = self.connect();
        let reply = connection.call(connection.admin().explain(ExplainRequest { limit: 20 }));
        let causes = reply.unwrap().into_inner().explanations.into_iter();
        causes.map(|e| format!("{}: {} {} {}\n", e.backend, e.cause, e.field, e.detail)).collect()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    /// Asks it to stop, and waits until it has.
    pub fn terminate(&mut self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }

    /// Starts it again, after terminating it if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.process.is_running() {
            self.terminate();
        }
        self.process = start_ahead(&mut copy(&self.recipe));
        self.wait_for_socket();
    }

    /// Stops it where it is, with its socket open.
    pub fn freeze(&self) {
        self.process.signal(Signal::STOP);
        wait_until("the daemon has stopped", || self.status("State").starts_with('T'));
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }

    /// The most memory that it has held, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.status("VmHWM").trim_end_matches(" kB").parse::<u64>().expect("a size") << 10
    }

    fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.expect("a running daemon").trim().to_owned()
    }

    #[track_caller]
    fn wait_for_socket(&mut self) {
        self.process.wait_for("the daemon listens", |_| UnixStream::connect(&self.socket).is_ok());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the daemon's log\n{}", self.log());
        }
    }
}

/// Clients give up on a daemon that a busy machine keeps waiting, so where that is allowed it gets
/// the processor first.
#[track_caller]
fn start_ahead(command: &mut Command) -> Process {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| {
            let _ = rustix::process::setpriority_process(None, -15);
            Ok(())
        });
    }
    command.start()
}

fn copy(command: &Command) -> Command {
    let mut copy = Command::new(command.get_program());
    copy.args(command.get_args()).env_clear();
    copy.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(folder) = command.get_current_dir() {
        copy.current_dir(folder);
    }
    copy
}
