//! Proves hits and misses by what reaches the driver.
//!
//! A counter sits between the shim and a real compiler, and logs each call. Its side is
//! `tests/workloads/counter/events.h`.
//!
//! | Variable | Effect |
//! |---|---|
//! | `COUNTER_DRIVER` | the real driver's library |
//! | `COUNTER_LOG` | gets a line for each `build`, `compile` and `link`, and each `load` of a binary |
//! | `COUNTER_REJECT` | `create` or `build`: the step at which binaries are refused |
//! | `COUNTER_ASK` | a variable that each build seems to read |
//! | `COUNTER_STALL_BEFORE`, `COUNTER_STALL_AFTER` | a file. While it exists, a build waits before or after its real work |

use std::ffi::OsStr;
use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use crate::{Daemon, Output, Process, Run, Sandbox};

/// What the counter saw, as lines of "KIND DETAIL".
#[derive(Debug)]
pub struct Calls(pub Vec<String>);

impl Calls {
    pub fn count(&self, kind: &str) -> usize {
        self.0.iter().filter(|line| line.split(' ').next() == Some(kind)).count()
    }

    /// Builds, compiles and links. Loading a finished binary is not among them.
    pub fn compiles(&self) -> usize {
        ["build", "compile", "link"].map(|kind| self.count(kind)).iter().sum()
    }
}

/// A sandbox with a daemon, whose commands log to a counter.
pub struct Rig {
    pub daemon: Daemon,
    pub sandbox: Sandbox,
}

/// Where in a build a [`Stalled`] process waits.
#[derive(Clone, Copy, Debug)]
pub enum Stall {
    BeforeCompiling,
    AfterCompiling,
}

/// A process that is inside a build call, and stays there until resumed.
pub struct Stalled {
    pub process: Process,
    gate: PathBuf,
}

impl Stalled {
    pub fn release(self) -> Process {
        fs::remove_file(&self.gate).unwrap();
        self.process
    }

    /// Releases it, and waits for it to succeed.
    #[track_caller]
    pub fn resume(self) -> Output {
        self.release().wait().success()
    }
}

impl Rig {
    pub fn new(mut sandbox: Sandbox) -> Self {
        sandbox.set("COUNTER_LOG", sandbox.path("calls"));
        Self { daemon: sandbox.daemon(), sandbox }
    }

    /// Replaces the daemon with one that has these flags.
    pub fn with_flags(mut self, flags: &[&str]) -> Self {
        self.daemon.terminate();
        self.daemon = self.daemon_with(flags);
        self
    }

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> Calls {
        let log = fs::read_to_string(self.path("calls")).unwrap_or_default();
        // A test may be polling for a first line, which would be lost if it came just now.
        if !log.is_empty() {
            self.write("calls", "");
        }
        Calls(log.lines().map(str::to_owned).collect())
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn observe(&self, command: &mut Command) -> (Output, Calls) {
        self.take_calls();
        (command.succeed(), self.take_calls())
    }

    /// Runs a command that must compile, and returns its trimmed output.
    #[track_caller]
    pub fn miss(&self, command: &mut Command) -> String {
        let (output, calls) = self.observe(command);
        assert!(calls.compiles() > 0, "nothing was compiled: {calls:?}\n{output}");
        output.stdout.trim().to_owned()
    }

    /// Runs a command that must compile nothing, and returns its trimmed output.
    #[track_caller]
    pub fn hit(&self, command: &mut Command) -> String {
        let (output, calls) = self.observe(command);
        assert_eq!(calls.compiles(), 0, "{calls:?}\n{output}\n{}", self.daemon.explanations());
        output.stdout.trim().to_owned()
    }

    /// Runs a program uncached, cold and warm. All three must print the same, and the first two
    /// must compile. Returns the trimmed output and the warm run's calls.
    #[track_caller]
    pub fn compare(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> (String, Calls) {
        let (uncached, real) = self.observe(self.command(&program).args(arguments));
        let (cold, cold_calls) = self.observe(self.cached(&program).args(arguments));
        let (warm, warm_calls) = self.observe(self.cached(&program).args(arguments));
        assert!((1..=real.compiles()).contains(&cold_calls.compiles()), "{real:?} {cold_calls:?}");
        for (name, run) in [("cold", &cold), ("warm", &warm)] {
            assert_same_lines(name, &uncached.stdout, &run.stdout);
            assert!(!run.stderr.contains("jitcache"), "the {name} run spoke: {run}");
            assert!(run.stderr.is_empty() || !uncached.stderr.is_empty(), "{run}");
        }
        (uncached.stdout.trim().to_owned(), warm_calls)
    }

    /// As [`Rig::compare`], and the warm run must compile nothing.
    #[track_caller]
    pub fn caches(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
        let (output, warm) = self.compare(program, arguments);
        assert_eq!(warm.compiles(), 0, "{arguments:?}: {warm:?}\n{}", self.daemon.explanations());
        output
    }

    /// Starts a command, and returns when it has stalled in its first real build.
    #[track_caller]
    pub fn stall(&self, stall: Stall, command: &mut Command) -> Stalled {
        let gate = tempfile::NamedTempFile::new_in(self.root()).unwrap().keep().unwrap().1;
        let variable = match stall {
            Stall::BeforeCompiling => "COUNTER_STALL_BEFORE",
            Stall::AfterCompiling => "COUNTER_STALL_AFTER",
        };
        let mut process = command.env(variable, &gate).start();
        process.wait_for_text("the build is stalled");
        Stalled { process, gate }
    }

    /// Starts a command, and returns when it waits for another's build.
    #[track_caller]
    pub fn queue(&self, command: &mut Command) -> Process {
        let before = self.daemon.stats().waiters;
        let mut process = command.start();
        process.wait_for("it waits for a build", |_| self.daemon.stats().waiters > before);
        process
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

/// Panics with the lines that differ, each with its number.
#[track_caller]
pub fn assert_same_lines(name: &str, expected: &str, actual: &str) {
    let pairs = expected.lines().zip(actual.lines()).enumerate();
    let differences: String = pairs
        .filter(|(_, (expected, actual))| expected != actual)
        .take(20)
        .map(|(index, (expected, actual))| {
            format!("{:5} - {expected}\n      + {actual}\n", index + 1)
        })
        .collect();
    let lengths = [expected, actual].map(|text| text.lines().count());
    assert!(expected == actual, "the {name} run differs, with {lengths:?} lines:\n{differences}");
}
