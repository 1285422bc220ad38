//! Prometheus metrics: sums over all users, with nothing that names one.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jitcache_proto::v1::RemoteState;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    cache::Cache,
    namespace::{Caller, Namespace, Rights},
    sync::lock,
};

const MAX_SCRAPES: usize = 16;
const SCRAPE_DEADLINE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, cache: Arc<Cache>) {
    let mut registry = Registry::with_prefix("jitcache");
    registry.register_collector(Box::new(Metrics { cache, peaks: Mutex::default() }));
    let registry = Arc::new(registry);
    let mut scrapes = JoinSet::new();
    loop {
        if scrapes.len() == MAX_SCRAPES {
            scrapes.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let registry = registry.clone();
        let handler = service_fn(move |request| std::future::ready(page(&registry, &request)));
        let scrape =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), handler);
        scrapes.spawn(timeout(SCRAPE_DEADLINE, scrape));
    }
}

fn page<B>(registry: &Registry, request: &Request<B>) -> http::Result<Response<String>> {
    let mut body = String::new();
    if request.uri().path() == "/metrics" && text::encode(&mut body, registry).is_ok() {
        return Response::builder().header(CONTENT_TYPE, OPEN_METRICS).body(body);
    }
    Response::builder().status(StatusCode::NOT_FOUND).body("try /metrics\n".into())
}

struct Metrics {
    cache: Arc<Cache>,
    /// The cache takes back a hit that a driver rejects, and a miss that turns out to be a bypass.
    /// Prometheus would read any fall as a reset, so a counter rests at its peak instead.
    peaks: Mutex<HashMap<&'static str, f64>>,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let rights = Rights { administer: true, ..Rights::default() };
        let caller = Caller { namespace: Namespace::published(), rights };
        let stats = self.cache.stats(&caller, &self.cache.sessions.default);
        let sum = stats.counters.unwrap_or_default();
        for (name, help, value) in [
            ("hits", "Builds that the cache served.", sum.hits as f64),
            ("misses", "Builds that the cache could not serve.", sum.misses as f64),
            ("waits", "Hits that first waited for another's build.", sum.waits as f64),
            ("saved_seconds", "The build time of all hits.", sum.saved_micros as f64 / 1e6),
            ("stores", "Binaries stored.", sum.stores as f64),
            ("evictions", "Entries that made room for others.", sum.evictions as f64),
            ("damaged", "Entries that were found damaged.", sum.damaged as f64),
            ("rejected", "Cached binaries that a driver refused.", sum.rejected as f64),
        ] {
            let peak =
                *lock(&self.peaks).entry(name).and_modify(|p| *p = p.max(value)).or_insert(value);
            let metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            ConstCounter::new(peak).encode(metric)?;
        }
        for (name, help, value) in [
            ("store_bytes", "The store's use of its size limit.", stats.bytes),
            ("store_limit_bytes", "The store's size limit.", stats.max_bytes),
            ("entries", "Entries in the store.", stats.entries),
            ("leases", "Builds under way.", stats.leases),
            ("waiters", "Requests that wait for a build.", stats.waiters),
            ("problems", "What is wrong now, such as a full disk.", stats.problems.len() as u64),
        ] {
            let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(value as f64).encode(metric)?;
        }
        encode_remote(&mut encoder, &stats.remote.unwrap_or_default())?;
        let help = "Builds that did not go through the cache.";
        let mut family = encoder.encode_descriptor("bypasses", help, None, MetricType::Counter)?;
        // A reason holds only a-z, 0-9 and "-", so it needs no escaping.
        for (reason, count) in sum.bypasses {
            ConstCounter::new(count).encode(family.encode_family(&[("reason", reason)])?)?;
        }
        Ok(())
    }
}

fn encode_remote(encoder: &mut DescriptorEncoder<'_>, remote: &RemoteState) -> fmt::Result {
    for (name, help, value) in [
        ("remote_downloads", "Entries read from the remote store.", remote.downloads),
        ("remote_uploads", "Entries written to the remote store.", remote.uploads),
        ("remote_errors", "Requests to the remote store that failed.", remote.errors),
        ("remote_refused", "Misses on a damaged or untrusted remote entry.", remote.refused),
    ] {
        let metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        ConstCounter::new(value).encode(metric)?;
    }
    for (name, help, value) in [
        ("remote_pending_uploads", "Entries that wait for their upload.", remote.pending_uploads),
        ("remote_paused", "1 while the remote store is left alone.", remote.paused.into()),
    ] {
        let metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        ConstGauge::new(value as f64).encode(metric)?;
    }
    Ok(())
}
