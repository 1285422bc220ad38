//! One hit, and one miss, in a running process.

use std::{convert::Infallible, sync::LazyLock};

use jitcache_client::Client;
use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Environment, Settings};
use jitcache_proto::v1::Entry;
use jitcache_tests::Sandbox;

use crate::{measure::typical, report::Report};

const ROUNDS: usize = 41;

fn random_bytes(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Reads a byte of every page.
fn touch(bytes: &[u8]) -> usize {
    bytes.iter().step_by(4096).map(|&byte| usize::from(byte)).sum()
}

/// A build that is described as a backend's is, and whose result is `size` random bytes.
pub struct Made {
    pub number: u64,
    pub size: usize,
}

impl Build for Made {
    type Output = usize;
    type Error = Infallible;

    fn backend(&self) -> &str {
        "bench/build"
    }

    fn describe(&self) -> Result<Description, Bypass> {
        static DEVICE: LazyLock<(Description, Environment)> = LazyLock::new(|| {
            let mut fixed = Description::default();
            fixed.device.text("name", "a device").text("version", "OpenCL 3.0");
            fixed.compiler.text("driver", "1.0").content("libraries", "a compiler");
            (fixed, Environment::new(|name| name.starts_with("BENCH_")))
        });
        let mut key = DEVICE.0.clone();
        key.environment = DEVICE.1.facts()?;
        key.inputs.content("source", self.number.to_le_bytes());
        key.compile_options.options("-O2");
        Ok(key)
    }

    fn build(&mut self) -> Result<usize, Infallible> {
        Ok(0)
    }

    fn capture(&mut self, _: &usize) -> Result<Artifact, Bypass> {
        Ok(Artifact::new(random_bytes(self.number, self.size)))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<usize> {
        Some(touch(artifact.binary()))
    }
}

impl Made {
    /// Without a miss first, which would take most of the time of filling a store.
    pub fn store(mut self, client: &Client) {
        let description = Some(self.describe().unwrap().into_message(self.backend()));
        client.put(Entry { description, ..Entry::default() }, &self.capture(&0).unwrap()).unwrap();
    }

    pub fn hit(mut self, cache: &Cache) -> usize {
        let built = cache.get_or_build(&mut self);
        assert!(built.hit);
        built.result.unwrap()
    }
}

pub fn cache_of(sandbox: &Sandbox) -> Cache {
    Cache::new(Settings::new(sandbox.endpoint().parse().unwrap()))
}

pub fn latency(report: &mut Report) {
    let sandbox = Sandbox::new();
    let (_daemon, cache) = (sandbox.daemon(), cache_of(&sandbox));
    for (case, size, count) in
        [("A 4 KB hit", 4 << 10, 500), ("A 1 MB hit", 1 << 20, 50), ("A 16 MB hit", 16 << 20, 5)]
    {
        let made = || Made { number: size as u64, size };
        made().store(&Client::new(sandbox.endpoint().parse().unwrap()));
        report.cost(case, (0..ROUNDS).map(|_| typical(count, || made().hit(&cache))));
    }
    let mut numbers = 1 << 32..;
    let mut miss = || {
        let mut new = Made { number: numbers.next().unwrap(), size: 4 << 10 };
        assert!(!cache.get_or_build(&mut new).hit);
    };
    report.cost("A 4 KB miss", (0..ROUNDS).map(|_| typical(50, &mut miss)));
}
