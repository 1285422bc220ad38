//! Interleaved samples, and what is made of them.

use std::{hint::black_box, process::Command, time::Instant};

use serde::Serialize;

/// Seconds, one pair for each round.
#[derive(Clone, Default, Serialize)]
pub struct Samples {
    pub ours: Vec<f64>,
    pub peer: Vec<f64>,
}

/// Takes turns, and swaps the order in each round, so that a drift touches both alike.
pub fn interleave(
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut peer: impl FnMut() -> f64,
) -> Samples {
    let mut samples = Samples::default();
    for round in 0..rounds {
        if round % 2 == 0 {
            samples.ours.push(ours());
        }
        samples.peer.push(peer());
        if round % 2 == 1 {
            samples.ours.push(ours());
        }
    }
    samples
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let at = (sorted.len() - 1) as f64 * share;
    let (low, high) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    low + (high - low) * at.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}

/// The median of `count` calls in a row.
pub fn typical<T>(count: usize, mut call: impl FnMut() -> T) -> f64 {
    median(&(0..count).map(|_| seconds(&mut call)).collect::<Vec<_>>())
}

/// A whole process's time. It must succeed.
pub fn wall(command: &mut Command) -> f64 {
    seconds(|| {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(
            output.status.success(),
            "{command:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    })
}
