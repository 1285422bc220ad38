//! Many entries, and many clients.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use jitcache_client::Client;
use jitcache_tests::{Daemon, Sandbox};

use crate::{
    hits::{Made, cache_of, random_bytes},
    measure::{interleave, median, quantile, seconds, typical},
    redis::Redis,
    report::{Load, Report, Target},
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
    report.row(
        "A random hit among 1,000,000 entries",
        "one among 1,000",
        Target::AtMost(1.5),
        samples,
    );
    report.bound("From start to first hit with them, slowest of 5", slowest * 1e3, 1e3, "ms");
    report.bound("The daemon's peak memory with them", (memory >> 20) as f64, 256.0, "MiB");
}

/// Hits per second and the 99th percentile, with each client on a thread and a connection of its own.
fn load<F: FnMut()>(clients: usize, connect: impl Fn() -> F + Sync) -> [f64; 2] {
    const SPAN: Duration = Duration::from_secs(1);
    let ready = Barrier::new(clients);
    let client = || {
        let mut hit = connect();
        hit();
        ready.wait();
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() < SPAN {
            times.push(seconds(&mut hit));
        }
        (start, times, Instant::now())
    };
    let runs: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let span =
        runs.iter().map(|run| run.2).max().unwrap() - runs.iter().map(|run| run.0).min().unwrap();
    let times: Vec<_> = runs.into_iter().flat_map(|run| run.1).collect();
    [times.len() as f64 / span.as_secs_f64(), quantile(&times, 0.99)]
}

pub fn clients(report: &mut Report) {
    let sandbox = Sandbox::new();
    let (_daemon, redis) = (filled(&sandbox, 1), Redis::start(&sandbox));
    redis.connect().set("key", &random_bytes(0, SIZE));
    let ours = || {
        let cache = cache_of(&sandbox);
        move || _ = Made { number: 0, size: SIZE }.hit(&cache)
    };
    let peer = || {
        let mut client = redis.connect();
        move || assert_eq!(client.get("key").len(), SIZE)
    };
    for clients in [1, 16, 256] {
        let rounds: Vec<_> = (0..3).map(|_| [load(clients, ours), load(clients, peer)]).collect();
        for (side, server) in ["jitcached", "Redis"].into_iter().enumerate() {
            let figure =
                |at: usize| median(&rounds.iter().map(|it| it[side][at]).collect::<Vec<_>>());
            report.loads.push(Load {
                server,
                clients,
                hits_per_second: figure(0),
                p99_seconds: figure(1),
            });
        }
    }
}
