//! What the builds of one run came to. Each process appends a line for each build to one file.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    env,
    ffi::OsString,
    fmt,
    fs::File,
    io::{BufRead, BufReader, Write},
};

use anyhow::Context;
use jitcache_flow::{
    Reason,
    events::{Audit, EVENTS, Event, Outcome},
};
use jitcache_proto::limits::clip;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{
    folders,
    launch::{python, unreached::Watch},
    output, timeline,
};

const LONGEST_WAITS: usize = 5;
const WIDEST_LINE: usize = 200;
/// A shorter wait is not worth a line.
const NOTABLE_MICROS: u64 = 100_000;

const NOTHING_SEEN: &str = "no build was seen. Usually the runtime's own cache answered first, the \
    code was compiled ahead of time, or the program ran without this environment, as in a container \
    or on another node. `jitcache run --audit` turns such caches off, and `jitcache doctor` tries \
    each backend";

/// The file, removed when dropped.
pub struct Events(NamedTempFile, Watch);

pub fn temporary_file() -> anyhow::Result<NamedTempFile> {
    let create = |folder| NamedTempFile::with_prefix_in("jitcache-events-", folder).ok();
    let file = [env::temp_dir()].into_iter().chain(folders::temporary()).find_map(create);
    file.context("there is no writable temporary folder: set TMPDIR to one")
}

impl Events {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(temporary_file()?, Watch::start()))
    }

    /// For `Command::envs`.
    pub fn variable(&self) -> [(&'static str, OsString); 1] {
        [(EVENTS, self.0.path().into())]
    }

    /// Of the builds so far.
    pub fn summary(&self) -> anyhow::Result<Summary> {
        let mut summary = Summary::default();
        for line in self.lines()? {
            // A process can be killed in the middle of a line.
            if let Ok(event) = serde_json::from_slice(&line?) {
                summary.add(&event);
                summary.events.push(event);
            }
        }
        if let unreached @ 1.. = self.1.count() {
            summary.tally.bypass_reasons.insert(python::NOT_REACHED.into(), unreached);
        }
        Ok(summary)
    }

    fn lines(&self) -> std::io::Result<impl Iterator<Item = std::io::Result<Vec<u8>>>> {
        // Through our descriptor, as the program may have emptied its temporary folder.
        let mut file = self.0.as_file();
        std::io::Seek::rewind(&mut file)?;
        Ok(BufReader::new(file).split(b'\n'))
    }
}

impl Drop for Events {
    /// These builds also belong to any `jitcache run` around this one.
    fn drop(&mut self) {
        if let Some(outer) = env::var_os(EVENTS)
            && let Ok(mut outer) = File::options().append(true).open(outer)
        {
            for line in self.lines().into_iter().flatten().map_while(Result::ok) {
                let _ = outer.write_all(&[&line[..], b"\n"].concat());
            }
        }
    }
}

/// The counts that a run's summary and the daemon's statistics have in common.
#[derive(Default)]
pub struct Tally {
    pub hits: u64,
    pub misses: u64,
    /// Hits that first waited for another's build.
    pub waits: u64,
    pub bypass_reasons: BTreeMap<String, u64>,
    pub saved_micros: u64,
}

impl Tally {
    pub fn bypasses(&self) -> u64 {
        self.bypass_reasons.values().sum()
    }

    /// Among all builds, bypasses included. None when there were none.
    pub fn hit_rate(&self) -> Option<f64> {
        let builds = self.hits + self.misses + self.bypasses();
        (builds > 0).then(|| self.hits as f64 / builds as f64)
    }

    /// Adds these counts to `object`.
    pub fn json(&self, mut object: Value) -> Value {
        object["hits"] = self.hits.into();
        object["misses"] = self.misses.into();
        object["waits"] = self.waits.into();
        object["bypasses"] = self.bypasses().into();
        object["bypass_reasons"] = json!(self.bypass_reasons);
        object["hit_rate"] = self.hit_rate().into();
        object["saved_micros"] = self.saved_micros.into();
        object
    }
}

#[derive(Default)]
pub struct Summary {
    pub tally: Tally,
    pub build_micros: u64,
    pub hit_bytes: u64,
    pub miss_bytes: u64,
    /// Hits that were compared with a real build, and those among them that differed.
    pub audits: u64,
    pub mismatches: u64,
    pub unjudged: u64,
    pub events: Vec<Event>,
    /// Why each key missed, as far as the daemon has said.
    pub causes: HashMap<String, String>,
}

impl Summary {
    fn add(&mut self, event: &Event) {
        let tally = &mut self.tally;
        match event.outcome {
            _ if event.audit == Some(Audit::Unjudged) => self.unjudged += 1,
            _ if event.audit.is_some() => {
                self.audits += 1;
                self.mismatches += u64::from(event.audit == Some(Audit::Mismatch));
            }
            Outcome::Hit => {
                tally.hits += 1;
                tally.waits += u64::from(event.waited);
                tally.saved_micros += event.saved_micros;
                self.hit_bytes += event.bytes;
                return;
            }
            Outcome::Miss => {
                tally.misses += 1;
                self.miss_bytes += event.bytes;
            }
            Outcome::Bypass => {
                *tally
                    .bypass_reasons
                    .entry(event.reason.clone().unwrap_or_default())
                    .or_default() += 1
            }
        }
        self.build_micros += event.build_micros;
    }

    pub fn found_the_daemon_silent(&self) -> bool {
        self.tally.bypass_reasons.contains_key("silent-daemon")
    }

    /// For people. It is empty for a plain hit.
    pub fn why(&self, event: &Event) -> String {
        let reason = event.reason.as_deref().unwrap_or_default();
        match event.outcome {
            Outcome::Bypass => format!("{reason}: {}", event.detail),
            Outcome::Miss => self.causes.get(&event.key).map_or(reason, String::as_str).to_owned(),
            Outcome::Hit if event.audit.is_some() => "audited".into(),
            Outcome::Hit if event.waited => "another process was building it".into(),
            Outcome::Hit if event.place.download_micros > 0 => "downloaded".into(),
            Outcome::Hit => String::new(),
        }
    }

    /// Each with its time. Of the processes that waited for one key, the one that built it is named.
    fn longest_waits(&self) -> Vec<(u64, &Event)> {
        let mut waits =
            Vec::from_iter(timeline::own_times(&self.events).into_iter().zip(&self.events));
        waits.sort_by_key(|(time, event)| (event.outcome == Outcome::Hit, Reverse(*time)));
        let mut keys = HashSet::new();
        waits.retain(|(time, event)| {
            *time >= NOTABLE_MICROS && (event.key.is_empty() || keys.insert(&event.key))
        });
        waits.sort_by_key(|(time, _)| Reverse(*time));
        waits.truncate(LONGEST_WAITS);
        waits
    }

    /// The lines that follow the summary's own.
    pub fn lines_of_waits(&self) -> Vec<String> {
        let line = |(time, event): (u64, &Event)| {
            let what = format!("{} {}", event.backend, event.place.name);
            let (time, outcome) = (output::micros(time), event.outcome.name());
            let line = format!("{time:>8}  {}: {outcome}, {}", what.trim_end(), self.why(event));
            match clip(&line, WIDEST_LINE) {
                start if start.len() < line.len() => format!("{start}…"),
                whole => whole.trim_end_matches([',', ' ']).to_owned(),
            }
        };
        self.longest_waits().into_iter().map(line).collect()
    }

    pub fn json(&self) -> Value {
        let wait = |(micros, event): (u64, &Event)| {
            json!({
                "micros": micros,
                "backend": event.backend,
                "name": event.place.name,
                "outcome": event.outcome,
                "why": self.why(event),
            })
        };
        self.tally.json(json!({
            "waited_micros": timeline::waited(&self.events),
            "saved_wall_micros": timeline::spared(&self.events),
            "longest_waits": Vec::from_iter(self.longest_waits().into_iter().map(wait)),
            "build_micros": self.build_micros,
            "hit_bytes": self.hit_bytes,
            "miss_bytes": self.miss_bytes,
            "audits": self.audits,
            "mismatches": self.mismatches,
            "unjudged": self.unjudged,
        }))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { hits, misses, waits, bypass_reasons, .. } = &self.tally;
        write!(f, "{}, ", output::count(*hits, "hit", "hits"))?;
        write!(f, "{}, ", output::count(*misses, "miss", "misses"))?;
        write!(f, "{}, ", output::count(*waits, "wait", "waits"))?;
        write!(f, "{}", output::count(self.tally.bypasses(), "bypass", "bypasses"))?;
        if !bypass_reasons.is_empty() {
            let reasons = bypass_reasons.iter().map(|(reason, count)| format!("{count} {reason}"));
            write!(f, " ({})", Vec::from_iter(reasons).join(", "))?;
        }
        if self.audits + self.unjudged > 0 {
            write!(f, "; {}, ", output::count(self.audits, "audit", "audits"))?;
            write!(f, "{}, ", output::count(self.mismatches, "mismatch", "mismatches"))?;
            write!(f, "{} unjudged", self.unjudged)?;
        }
        write!(f, "; waited {}", output::micros(timeline::waited(&self.events)))?;
        write!(f, ", saving an estimated {}", output::micros(timeline::spared(&self.events)))?;
        write!(f, "; loaded {}", output::size(self.hit_bytes))?;
        write!(f, ", built {}", output::size(self.miss_bytes))?;
        if self.tally.hit_rate().is_none() && self.audits + self.unjudged == 0 {
            return write!(f, ". Note: {NOTHING_SEEN}");
        }
        if bypass_reasons.contains_key(Reason::IncompatibleDaemon.name()) {
            write!(f, ". Note: {}", jitcache_client::Error::Incompatible)?;
        }
        let mut remedies = python::REMEDIES.iter().filter(|it| bypass_reasons.contains_key(it.0));
        remedies.try_for_each(|(_, remedy)| write!(f, ". Note: {remedy}"))
    }
}
