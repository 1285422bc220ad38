//! What became of each build: for `JITCACHE_EVENTS`, and for `JITCACHE_LOG`.

use std::{
    fmt,
    fs::OpenOptions,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    process,
};

use jitcache_proto::v1;
use serde::{Deserialize, Serialize};

use crate::{
    environ::{is_on, variable},
    observe::Outer,
};

/// The variables that name a file of [`Event`]s, and one of [`Progress`].
pub const EVENTS: &str = "JITCACHE_EVENTS";
pub const PROGRESS: &str = "JITCACHE_PROGRESS";
/// Tells the builds of one `jitcache run` from the others.
pub const RUN: &str = "JITCACHE_RUN";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Hit,
    Miss,
    Bypass,
}

/// How a hit compared with a real build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Audit {
    Same,
    Mismatch,
    Unjudged,
}

/// One JSON line in the file that `JITCACHE_EVENTS` names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    pub outcome: Outcome,
    pub backend: String,
    /// Whether a hit waited for another's build.
    #[serde(default)]
    pub waited: bool,
    /// A bypass's reason, or why a miss stored nothing.
    #[serde(default)]
    pub reason: Option<String>,
    /// For a hit, how long the real build took.
    #[serde(default)]
    pub saved_micros: u64,
    /// How long the driver built in this process.
    #[serde(default)]
    pub build_micros: u64,
    /// The size of what was loaded or stored.
    #[serde(default)]
    pub bytes: u64,
    /// Set for a hit that was built anyway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
    /// What a bypass concerns.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// In hexadecimal, if the build has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// For a hit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
    #[serde(flatten)]
    pub place: Place,
}

/// Who waited for a build, and when. Times of day are since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// Of the kernel or the source, if the backend knows one.
    pub name: String,
    pub program: String,
    pub process: u32,
    pub thread: u32,
    pub start_micros: u64,
    pub end_micros: u64,
    /// Until the daemon's answer, with any wait for another's build and any download.
    pub lookup_micros: u64,
    pub download_micros: u64,
    /// Whether it was built beside others, before the program asked for it.
    pub ahead: bool,
}

/// The real build of a hit, as `Timing` in entry.proto has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    /// 0 if it is not known.
    pub end_micros: u64,
    pub span_micros: u64,
    pub ahead_micros: u64,
}

/// A line for the start of each wait, and one for its end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub backend: String,
    pub place: Place,
    pub is_over: bool,
}

/// Adds a line to the file that the variable `name` names, if there is one.
pub(crate) fn append<T: Serialize>(name: &str, line: impl FnOnce() -> T) {
    if let Some(path) = variable(name)
        && let Ok(line) = serde_json::to_string(&line())
        && let Ok(mut file) =
            OpenOptions::new().append(true).custom_flags(libc::O_NONBLOCK).open(path)
    {
        // One write, so that the lines of several processes do not mix.
        _ = file.write_all((line + "\n").as_bytes());
    }
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
        }
    }
}

impl Event {
    pub fn new(outcome: Outcome, backend: &str, place: Place) -> Self {
        Self {
            outcome,
            backend: backend.to_owned(),
            waited: false,
            reason: None,
            saved_micros: 0,
            build_micros: 0,
            bytes: 0,
            audit: None,
            detail: String::new(),
            key: String::new(),
            original: None,
            place,
        }
    }

    /// Appends the event to the file, and logs it with `detail`.
    pub(crate) fn publish(&self, detail: impl fmt::Display) {
        let level = if self.reason.is_some() { Level::Warning } else { Level::Info };
        log(level, format_args!("{} {} {detail}", self.backend, self.outcome.name()));
        append(EVENTS, || self);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Warning,
    Info,
}

/// Writes a line to standard error if `JITCACHE_LOG` asks for it.
pub fn log(level: Level, message: fmt::Arguments<'_>) {
    const LOG: &str = "JITCACHE_LOG";
    let only_warnings = || variable(LOG).is_some_and(|set| set == "warn" || set == "error");
    if is_on(LOG) && (level == Level::Warning || !only_warnings()) {
        let message = message.to_string().replace(char::is_control, " ");
        let line = format!("jitcache[{}]: {message}\n", process::id());
        // Within a command, that stream is part of the command's entry.
        match Outer::of_this_process() {
            Some(outer) => outer.record_log_line(&line),
            None => _ = io::stderr().write_all(line.as_bytes()),
        }
    }
}

/// Works out the key only if it is logged.
pub(crate) struct ShortKey<'a>(pub &'a v1::Description);

impl fmt::Display for ShortKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.key().0.short())
    }
}
