//! Child processes that cannot hang a test or outlive it.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

/// Tells a hang from a slow machine. It is never a measure of speed.
pub const DEADLINE: Duration = Duration::from_secs(300);

/// Polls until `condition` holds, and panics at the [`DEADLINE`].
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(DEADLINE, condition), "still waiting after {DEADLINE:?} until {what}");
}

fn poll(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)),
        );
    }
    true
}

/// Runs a [`Command`] with its output captured. Each of these uses the command up.
pub trait Run {
    fn start(&mut self) -> Process;

    /// Runs to the end, whatever the exit status.
    #[track_caller]
    fn finish(&mut self) -> Output {
        self.start().wait()
    }

    /// Runs to the end, and panics unless it succeeds.
    #[track_caller]
    fn succeed(&mut self) -> Output {
        self.finish().success()
    }
}

type Request = (Command, mpsc::Sender<io::Result<Child>>);

/// The parent-death signal follows the thread that forked, so one lasting thread forks them all.
static PARENT: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<Request>();
    thread::spawn(move || {
        for (mut command, reply) in requests {
            let _ = reply.send(command.spawn());
        }
    });
    sender
});

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Process {
        let mut command = std::mem::replace(self, Command::new("a command that has already run"));
        let label = format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()));
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let append = |file: &NamedTempFile| fs::File::options().append(true).open(file).unwrap();
        command.stdout(append(&stdout)).stderr(append(&stderr)).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        let (reply, spawned) = mpsc::channel();
        PARENT.send((command, reply)).unwrap();
        match spawned.recv().unwrap() {
            Ok(child) => Process { child, label, stdout, stderr },
            Err(error) => panic!("cannot start {label}: {error}"),
        }
    }
}

/// A running program. Dropping it kills its process group.
pub struct Process {
    pub child: Child,
    label: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals this process alone, not its children.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child of ours").is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits until `condition` holds, and panics if the process ends first.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let mut held = false;
        poll(DEADLINE, || {
            let ended = !self.is_running();
            held = condition(self);
            held || ended
        });
        assert!(held, "waited in vain until {what}: {}\n{}", self.label, self.stderr());
    }

    /// Waits until either stream holds `text`.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.wait_for(&format!("{text:?} is printed"), |process| {
            process.stdout().contains(text) || process.stderr().contains(text)
        });
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.wait_within(DEADLINE)
    }

    #[track_caller]
    pub fn wait_within(&mut self, limit: Duration) -> Output {
        let ended = poll(limit, || !self.is_running());
        let (label, stdout, stderr) = (self.label.clone(), self.stdout(), self.stderr());
        assert!(ended, "{label} still runs after {limit:?}\n{stdout}\n{stderr}");
        Output { status: self.child.wait().expect("a child of ours"), stdout, stderr, label }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("captured output")).into_owned()
}

/// A finished program. It displays as its command line, status and streams.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    label: String,
}

impl Output {
    /// Panics unless the program succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr, label } = self;
        write!(f, "{label}: {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
