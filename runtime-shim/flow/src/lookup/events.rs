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
}

impl Event {
    pub(crate) fn new(outcome: Outcome, backend: &str) -> Self {
        Self {
            outcome,
            backend: backend.to_owned(),
            waited: false,
            reason: None,
            saved_micros: 0,
            build_micros: 0,
            bytes: 0,
            audit: None,
        }
    }

    /// Appends the event to the file, and logs it with `detail`.
    pub(crate) fn publish(&self, detail: impl fmt::Display) {
        let outcome = match self.outcome {
            Outcome::Hit => "hit",
            Outcome::Miss => "miss",
            Outcome::Bypass => "bypass",
        };
        let level = if self.reason.is_some() { Level::Warning } else { Level::Info };
        log(level, format_args!("{} {outcome} {detail}", self.backend));
        if let Some(path) = variable("JITCACHE_EVENTS")
            && let Ok(line) = serde_json::to_string(self)
            && let Ok(mut file) =
                OpenOptions::new().append(true).custom_flags(libc::O_NONBLOCK).open(path)
        {
            // One write, so that the lines of several processes do not mix.
            _ = file.write_all((line + "\n").as_bytes());
        }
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
