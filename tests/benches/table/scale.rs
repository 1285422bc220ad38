//! Many entries, and many clients.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use jitcache_client::Client;
use jitcache_tests::{Daemon, Sandbox};

use crate::{
    hits::{Made, cache_of},
    measure::{interleave, quantile, seconds, typical},
    report::{Report, Target},
};

const SIZE: usize = 4 << 10;

/// A daemon whose store has `count` entries of 4 KB.
fn filled(sandbox: &Sandbox, count: u64) -> Daemon {
    const WRITERS: u64 = 8;
    let daemon = sandbox.daemon();
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                let client = Client::new(sandbox.endpoint().parse().unwrap());
                for number in (writer..count).step_by(WRITERS as usize) {
                    Made { number, size: SIZE }.store(&client);
                }
            });
        }
    });
    assert_eq!(daemon.stats().entries, count);
    daemon
}

pub fn million(report: &mut Report) {
    const MANY: u64 = 1_000_000;
    const FEW: u64 = 1_000;
    let (large, small) = (Sandbox::new(), Sandbox::new());
    let (mut daemon, mut other) = (filled(&large, MANY), filled(&small, FEW));
    let mut memory = daemon.peak_memory();
    let mut restart = || {
        daemon.kill();
        seconds(|| {
            daemon.restart();
            Made { number: 0, size: SIZE }.hit(&cache_of(&large))
        })
    };
    let slowest = (0..5).map(|_| restart()).fold(0.0, f64::max);
    other.restart();

    let hits = |sandbox, count| {
        let (cache, mut random) = (cache_of(sandbox), fastrand::Rng::with_seed(1));
        move || typical(2000, || Made { number: random.u64(..count), size: SIZE }.hit(&cache))
    };
    let samples = interleave(41, hits(&large, MANY), hits(&small, FEW));
    memory = memory.max(daemon.peak_memory());
    report.row("A random hit among 1,000,000 entries", "one among 1,000", Target::None, samples);
    report.bound("From start to first hit with them, slowest of 5", slowest * 1e3, 1e3, "ms");
    report.bound("The daemon's peak memory with them", (memory >> 20) as f64, 256.0, "MiB");
}

/// The 99th percentile of a second's hits. Each client has a thread and a connection of its own.
fn slow_hit(sandbox: &Sandbox, clients: usize) -> f64 {
    let ready = Barrier::new(clients);
    let client = || {
        let cache = cache_of(sandbox);
        let hit = || Made { number: 0, size: SIZE }.hit(&cache);
        hit();
        ready.wait();
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() < Duration::from_secs(1) {
            times.push(seconds(hit));
        }
        times
    };
    let times = thread::scope(|scope| {
        let threads = Vec::from_iter((0..clients).map(|_| scope.spawn(client)));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    quantile(&times, 0.99)
}

pub fn clients(report: &mut Report) {
    let sandbox = Sandbox::new();
    let _daemon = filled(&sandbox, 1);
    for clients in [1, 16, 256] {
        let case = format!("A 4 KB hit's 99th percentile, of {clients} clients");
        report.cost(&case, (0..3).map(|_| slow_hit(&sandbox, clients)));
    }
}
