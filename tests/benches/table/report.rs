//! The table, and the files that are made from it.

use std::{fs, thread};

use jitcache_tests::product;
use serde::Serialize;

use crate::measure::{Samples, median, quantile};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Our time over the peer's.
    AtMost(f64),
    /// The peer's time over ours.
    TimesFaster(f64),
    /// Our time less the peer's.
    MillisecondsMore(f64),
    /// Shown for comparison, as our time over the peer's.
    None,
}

#[derive(Serialize)]
struct Row {
    case: String,
    against: &'static str,
    target: Target,
    /// From the two medians, in the target's terms.
    value: f64,
    /// The quartiles of the same figure, round by round.
    spread: [f64; 2],
    holds: bool,
    samples: Samples,
}

/// A figure that has a limit and no peer.
#[derive(Serialize)]
struct Bound {
    case: &'static str,
    unit: &'static str,
    value: f64,
    limit: f64,
}

/// A time that has neither a limit nor a peer.
#[derive(Serialize)]
struct Cost {
    case: String,
    /// One for each round.
    seconds: Vec<f64>,
}

#[derive(Serialize)]
pub struct Report {
    machine: String,
    rows: Vec<Row>,
    bounds: Vec<Bound>,
    costs: Vec<Cost>,
}

impl Target {
    fn figure(self, ours: f64, peer: f64) -> f64 {
        match self {
            Self::AtMost(_) | Self::None => ours / peer,
            Self::TimesFaster(_) => peer / ours,
            Self::MillisecondsMore(_) => (ours - peer) * 1e3,
        }
    }

    fn show(self, value: f64) -> String {
        match self {
            Self::AtMost(_) | Self::None => format!("{value:.3}×"),
            Self::TimesFaster(_) => format!("{value:.1}× faster"),
            Self::MillisecondsMore(_) => format!("{value:.2} ms more"),
        }
    }
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn verdict(holds: bool) -> &'static str {
    if holds { "holds" } else { "**missed**" }
}

impl Report {
    pub fn new() -> Self {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let cores = thread::available_parallelism().unwrap();
        let machine = format!("{cores} cores of {}", model.unwrap_or_default().1);
        Self { machine, rows: Vec::new(), bounds: Vec::new(), costs: Vec::new() }
    }

    pub fn row(&mut self, case: &str, against: &'static str, target: Target, samples: Samples) {
        let value = target.figure(median(&samples.ours), median(&samples.peer));
        let rounds = samples.ours.iter().zip(&samples.peer);
        let rounds: Vec<_> = rounds.map(|(ours, peer)| target.figure(*ours, *peer)).collect();
        let holds = match target {
            Target::AtMost(limit) | Target::MillisecondsMore(limit) => value <= limit,
            Target::TimesFaster(least) => value >= least,
            Target::None => true,
        };
        let spread = [0.25, 0.75].map(|share| quantile(&rounds, share));
        let row = Row { case: case.to_owned(), against, target, value, spread, holds, samples };
        eprintln!("{}", row.line());
        self.rows.push(row);
    }

    pub fn bound(&mut self, case: &'static str, value: f64, limit: f64, unit: &'static str) {
        self.bounds.push(Bound { case, unit, value, limit });
    }

    pub fn cost(&mut self, case: &str, seconds: impl IntoIterator<Item = f64>) {
        self.costs.push(Cost { case: case.to_owned(), seconds: Vec::from_iter(seconds) });
    }

    /// Prints the tables and writes `target/bench/`.
    pub fn publish(&self) {
        println!("\nOn {}:\n", self.machine);
        println!("| Case | Against | jitcache | Peer | Result | Quartiles | Rounds | Target |");
        println!("|---|---|---|---|---|---|---|---|");
        self.rows.iter().for_each(|row| println!("{}", row.line()));
        for Bound { case, unit, value, limit } in &self.bounds {
            let verdict = verdict(value <= limit);
            println!("| {case} | | {value:.0} {unit} | | | | | ≤ {limit} {unit}: {verdict} |");
        }
        for Cost { case, seconds } in &self.costs {
            let [low, middle, high] = [0.25, 0.5, 0.75].map(|it| time(quantile(seconds, it)));
            println!("| {case} | | {middle} | | | {low}–{high} | {} | none |", seconds.len());
        }
        let folder = product::checkout().join("target/bench");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("results.json"), serde_json::to_string_pretty(self).unwrap())
            .unwrap();
        println!("\nThe samples are in target/bench/results.json.");
    }
}

impl Row {
    fn line(&self) -> String {
        let Self { case, against, target, value, spread: [low, high], holds, samples } = self;
        let goal = match *target {
            Target::AtMost(limit) => {
                format!("≤ {}×: {}", (limit * 1e3).round() / 1e3, verdict(*holds))
            }
            Target::TimesFaster(least) => format!("≥ {least}×: {}", verdict(*holds)),
            Target::MillisecondsMore(limit) => format!("≤ {limit} ms: {}", verdict(*holds)),
            Target::None => "none".to_owned(),
        };
        let (ours, peer) = (time(median(&samples.ours)), time(median(&samples.peer)));
        let (value, rounds) = (target.show(*value), samples.ours.len());
        format!(
            "| {case} | {against} | {ours} | {peer} | {value} | {low:.2}–{high:.2} | {rounds} | {goal} |"
        )
    }
}
