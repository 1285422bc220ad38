//! What became of each build.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::output;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", tag = "outcome", content = "reason")]
pub enum Outcome {
    /// It is still to be done.
    Planned,
    Built,
    /// It was in the cache already.
    Cached,
    /// There is nothing to build, or no device to build it for.
    Skipped(String),
    /// It is not in the cache, and should be.
    Failed(String),
}

#[derive(Serialize)]
pub struct Build {
    /// The file, or the recording's key.
    pub source: String,
    /// The device, or the recording's backend and program.
    pub target: String,
    pub kernels: Vec<String>,
    pub options: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Build {
    /// Such as "_ZTS5Scale and 2 more".
    fn subject(&self) -> String {
        match &self.kernels[..] {
            [] => String::new(),
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first} and {} more", rest.len()),
        }
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.subject();
        let comma = if subject.is_empty() { "" } else { ", " };
        write!(f, "{}{comma}{subject}, for {}", self.source, self.target)
    }
}

#[derive(Default, Serialize)]
pub struct Report {
    planned: u64,
    built: u64,
    cached: u64,
    skipped: u64,
    failed: u64,
    pub builds: Vec<Build>,
}

impl Report {
    pub fn new(builds: Vec<Build>) -> Self {
        let mut report = Self::default();
        for build in &builds {
            *match build.outcome {
                Outcome::Planned => &mut report.planned,
                Outcome::Built => &mut report.built,
                Outcome::Cached => &mut report.cached,
                Outcome::Skipped(_) => &mut report.skipped,
                Outcome::Failed(_) => &mut report.failed,
            } += 1;
        }
        Self { builds, ..report }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let Self { planned, built, cached, skipped, failed, builds } = self;
        if *planned > 0 {
            let heading = ["SOURCE", "FOR", "OPTIONS", "KERNELS"].map(String::from);
            let rows =
                builds.iter().filter(|build| build.outcome == Outcome::Planned).map(|build| {
                    let options = build.options.clone().unwrap_or_default();
                    [build.source.clone(), build.target.clone(), options, build.subject()]
                });
            output::table([heading].into_iter().chain(rows))?;
        }
        let mut reasons = BTreeMap::<_, u64>::new();
        for build in builds {
            if let Outcome::Skipped(reason) = &build.outcome {
                *reasons.entry((&build.target, reason)).or_default() += 1;
            }
        }
        for ((target, reason), count) in reasons {
            output::line(format_args!("Skipped {count} for {target}: {reason}."))?;
        }
        output::line(match planned {
            0 => format!(
                "{built} built, {cached} already cached, {skipped} skipped, {failed} failed."
            ),
            _ => format!("{planned} to build or find in the cache, {skipped} skipped."),
        })
    }
}
