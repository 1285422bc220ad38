//! `jitcached`, the jitcache daemon.

mod cache;
mod lifecycle;
mod namespace;
mod rpc;
mod store;
mod sync;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use bytesize::ByteSize;
use clap::Parser;
use rpc::socket_file::{self, SocketFile};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// The jitcache daemon: stores compiled GPU programs, so that each is built once.
#[derive(Parser)]
#[command(version)]
struct Flags {
    /// The store's folder, on a local file system
    #[arg(long)]
    dir: PathBuf,
    /// Where to listen: unix:PATH
    #[arg(long)]
    listen: String,
    /// The store's size limit
    #[arg(long, default_value = "10GiB")]
    max_size: ByteSize,
    /// The longest that others wait for one build
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    max_lease: Duration,
    /// Exit after this long without a request
    #[arg(long, value_parser = humantime::parse_duration)]
    idle_exit: Option<Duration>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.with_env_var("JITCACHE_LOG").from_env_lossy())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let Err(error) = run(Flags::parse()).await else { std::process::exit(0) };
    eprintln!("jitcached: {error:#}");
    let held = matches!(error.downcast_ref(), Some(store::Error::Held(_)))
        || matches!(error.downcast_ref(), Some(socket_file::Error::Held(_)));
    ExitCode::from(if held { 3 } else { 1 })
}

async fn run(flags: Flags) -> anyhow::Result<()> {
    let path = flags.listen.strip_prefix("unix:").context("--listen takes unix:PATH")?.as_ref();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let max_bytes = flags.max_size.as_u64();
    let store = store::Store::open(&flags.dir, max_bytes, &flags.listen)?;
    let limits = cache::Limits { max_bytes, max_lease: flags.max_lease, leases_per_user: 1024 };
    let cache = cache::Cache::new(store, limits);
    let lifecycle = Arc::new(lifecycle::Lifecycle::default());
    let service =
        rpc::Service { cache: cache.clone(), lifecycle: lifecycle.clone(), shared: false };
    let server = rpc::Server::new(service).await?;
    let (_name, listener) = SocketFile::bind(path, false)?;
    listener.set_nonblocking(true)?;
    tokio::spawn(server.clone().accept_unix(listener.try_into()?));
    tokio::spawn(cache.clone().upkeep());
    tracing::info!(endpoint = flags.listen, "ready");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = lifecycle.stopping() => {}
        () = lifecycle.idle(flags.idle_exit.unwrap_or(Duration::MAX)) => {}
    }
    lifecycle.drain().await;
    cache.close();
    server.close().await;
    Ok(())
}
