//! `jitcached`, the jitcache daemon.

mod advice;
mod cache;
mod clock;
mod lifecycle;
mod logging;
mod metrics;
mod namespace;
mod registry;
mod remote;
mod resource_limits;
mod rpc;
mod settings;
mod store;
mod sync;
mod systemd;
mod tls;

use std::{io::Write, process, sync::Arc};

use anyhow::Context;
use clap::Parser;
use jitcache_proto::{limits::is_file_system_trusted, v1::Problem};
use listenfd::ListenFd;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cache::{Cache, Connector},
    lifecycle::Lifecycle,
    remote::{Bucket, Retries, prune},
    rpc::{Access, Server, Service, listeners, socket_file},
    settings::Settings,
    store::Store,
};

/// Tells a launcher that the daemon it wanted to start is there already.
const EXIT_HELD: i32 = 3;

fn main() {
    // This changes the environment, so it comes before any thread.
    let passed = ListenFd::from_env();
    logging::start();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let outcome =
        resource_limits::fit(runtime.worker_threads(threads).enable_all()).and_then(|()| {
            let runtime = runtime.build()?;
            let outcome = runtime.block_on(run(passed));
            runtime.shutdown_background();
            outcome
        });
    let Err(error) = outcome else { return };
    let _ = writeln!(std::io::stderr(), "jitcached: {}", advice::reworded(&format!("{error:#}")));
    let held = matches!(error.downcast_ref(), Some(store::Error::Held(_)))
        || matches!(
            error.downcast_ref(),
            Some(listeners::Error::Unix(socket_file::Error::Held(_)))
        );
    process::exit(if held { EXIT_HELD } else { 1 });
}

async fn run(passed: ListenFd) -> anyhow::Result<()> {
    if std::env::args_os().nth(1).is_some_and(|word| word == "prune") {
        return Ok(prune::run(prune::Args::parse_from(std::env::args_os().skip(1))).await?);
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "registry") {
        return registry::run(registry::Args::parse_from(std::env::args_os().skip(1))).await;
    }
    let settings = Settings::load()?;
    let dir = settings.dir.as_ref().context("there is no folder for the store; give --dir DIR")?;
    let plan = listeners::Plan::new(&settings, passed)?;
    let access = Access::new(&settings)?;
    let per_user = connections_per_user(&settings);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A write past `ulimit -f` then fails like one to a full disk.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;

    for Problem { cause, remedy } in resource_limits::warnings().iter().chain(advice::warnings()) {
        tracing::warn!("{cause}; {remedy}");
    }
    let limits = settings.limits();
    let remote = settings.remote()?;
    let is_trusted = settings.trust_file_system || is_file_system_trusted();
    let store = Store::open(dir, limits.max_bytes, &plan.first().to_string(), is_trusted)?;
    let connect: Connector = Arc::new(|options| {
        Bucket::open(&options.target.location, &options.target.variables, Retries::Few)
    });
    let cache = Cache::new(store.into(), remote, connect, limits).await;
    let lifecycle = Arc::new(Lifecycle::default());
    let service =
        Service { cache: cache.clone(), lifecycle: lifecycle.clone(), shared: settings.shared };
    let server = Server::new(service, access, per_user).await?;
    if let Some(address) = settings.metrics {
        let listener = listeners::bind_tcp(address.0)?;
        tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
        tokio::spawn(metrics::serve(listener.try_into()?, cache.clone()));
    }
    let listeners::Listeners { sockets, files } = plan.bind(settings.shared)?;
    for (endpoint, listener) in sockets {
        server.listen(listener)?;
        tracing::info!("listening on {}", endpoint.to_string().escape_debug());
    }
    tokio::spawn(cache.clone().keep_up());
    tokio::spawn(cache::scrub(cache.catalog.clone(), settings.scrub_period()));
    systemd::ready(cache.clone());

    let idle_exit = settings.idle_exit.map(|time| time.0);
    let why = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        () = lifecycle.stopping() => "a stop request",
        () = lifecycle.idle(idle_exit.unwrap_or_default()), if idle_exit.is_some() => "idleness",
        () = socket_file::all_deleted(&files), if idle_exit.is_some() => "its deleted socket",
    };
    tracing::info!("stopping because of {why}");
    systemd::stopping();
    lifecycle.drain().await;
    cache.close().await;
    server.close().await;
    Ok(())
}

/// Takes all the descriptors that the system allows, and leaves one of several users a quarter.
fn connections_per_user(settings: &Settings) -> usize {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "the limit on descriptors stays as it was");
    }
    let several = settings.shared || settings.has_network_clients();
    let all = getrlimit(Resource::Nofile).current.filter(|_| several);
    settings.connections_per_user().min(all.map_or(usize::MAX, |all| all as usize / 4))
}
