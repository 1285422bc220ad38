//! One hit in a running process.

use std::{convert::Infallible, fs, sync::LazyLock};

use jitcache_client::Client;
use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Environment, Settings};
use jitcache_proto::v1::Entry;
use jitcache_tests::Sandbox;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    measure::{interleave, typical},
    redis::Redis,
    report::{Report, Target},
};

const ROUNDS: usize = 41;

pub fn random_bytes(seed: u64, size: usize) -> Vec<u8> {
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
    let (daemon, redis, cache) = (sandbox.daemon(), Redis::start(&sandbox), cache_of(&sandbox));
    let made = |size: usize| Made { number: size as u64, size };
    let mut redis_client = redis.connect();
    for size in [4 << 10, 1 << 20, 16 << 20] {
        made(size).store(&Client::new(sandbox.endpoint().parse().unwrap()));
        redis_client.set(&size.to_string(), &random_bytes(size as u64, size));
        assert_eq!(made(size).hit(&cache), touch(redis_client.get(&size.to_string())));
    }
    let hits = |count, size| typical(count, || made(size).hit(&cache));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let endpoint = tonic::transport::Endpoint::try_from(sandbox.endpoint()).unwrap();
    let mut stock = HealthClient::new(runtime.block_on(endpoint.connect()).unwrap());
    let mut check = || runtime.block_on(stock.check(HealthCheckRequest::default())).unwrap();
    let samples = interleave(ROUNDS, || hits(500, 4 << 10), || typical(500, &mut check));
    report.row("A 4 KB hit", "a gRPC health check by tonic's client", Target::AtMost(1.5), samples);

    let mut connection = daemon.connect();
    let mut ours =
        HealthClient::with_origin(connection.channel(), "http://localhost".parse().unwrap());
    let mut check = || connection.call(ours.check(HealthCheckRequest::default())).unwrap();
    let samples = interleave(ROUNDS, || hits(500, 4 << 10), || typical(500, &mut check));
    report.row("A 4 KB hit", "a gRPC health check by our client", Target::AtMost(1.5), samples);

    for (case, size, count, target) in [
        ("A 4 KB hit", 4 << 10, 500, Target::None),
        ("A 1 MB hit, every page touched", 1 << 20, 50, Target::TimesFaster(2.0)),
        ("A 16 MB hit, every page touched", 16 << 20, 5, Target::TimesFaster(5.0)),
    ] {
        let key = size.to_string();
        let gets = || typical(count, || touch(redis_client.get(&key)));
        report.row(case, "Redis GET", target, interleave(ROUNDS, || hits(count, size), gets));
    }

    let file = sandbox.write("file", random_bytes(0, 16 << 20));
    let reads = || typical(5, || touch(&fs::read(&file).unwrap()));
    let samples = interleave(ROUNDS, || hits(5, 16 << 20), reads);
    let case = "A 16 MB hit, every page touched";
    report.row(case, "reading a page-cached file", Target::AtMost(1.0), samples);
}
