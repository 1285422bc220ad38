//! `jitcache import`

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    iter,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, ensure};
use jitcache_client::{Connection, Error};
use jitcache_proto::{
    seal::{self, TrustedKeys},
    v1::{
        Entry, PutHeader, PutRequest, put_header::Audience, put_request::Piece, put_response::Reply,
    },
};
use serde::Serialize;

use super::export::{
    bundle::{self, Reader},
    registry::Registry,
    selection::Selection,
};
use crate::{
    daemon,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to read, oci://HOST/REPOSITORY:TAG, or - for standard input
    file: PathBuf,
    /// Serve the entries to every user of the daemon. For publishers
    #[arg(long)]
    publish: bool,
    /// Accept only what these Ed25519 public keys signed [default: $JITCACHE_TRUSTED_KEYS_FILE]
    #[arg(long, value_name = "FILE")]
    trusted_keys_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Default, Serialize)]
struct Imported {
    entries: u64,
    bytes: u64,
    /// By the filters, or because they were taken back.
    skipped: u64,
    /// Those that the daemon had no room for.
    refused: u64,
}

/// Shared with a Put's stream, which reads from it and cannot return an error.
struct Source {
    bundle: Reader<Box<dyn BufRead + Send>>,
    failure: Option<bundle::Error>,
}

fn lock(source: &Mutex<Source>) -> MutexGuard<'_, Source> {
    source.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trusted = args.trusted_keys_file.clone().or_else(seal::trusted_keys_file);
    let trusted = trusted.as_deref().map(TrustedKeys::read).transpose()?.unwrap_or_default();
    let name = args.file.display();
    let failed = || format!("cannot import {name}");
    let read = |file| {
        let source = open(file, trusted).with_context(failed)?;
        let mut daemon = daemon::connect_and_warn()?;
        let mut imported = Imported::default();
        import(&mut daemon, Arc::new(Mutex::new(source)), &args, &mut imported).with_context(
            || {
                let entries = output::count(imported.entries, "sound entry", "sound entries");
                format!("the import of {name} stopped after {entries}")
            },
        )?;
        daemon::await_uploads(&mut daemon)?;
        Ok(imported)
    };
    let imported = match Registry::of(&args.file) {
        Some(registry) => registry.download(read),
        None if args.file == Path::new("-") => {
            read(io::stdin().as_fd().try_clone_to_owned()?.into())
        }
        None => read(File::open(&args.file).with_context(failed)?),
    }?;
    args.format.print(&imported, |Imported { entries, bytes, .. }| {
        let entries = output::count(*entries, "entry", "entries");
        output::line(format_args!("Imported {entries}, {}.", output::size(*bytes)))
    })?;
    Ok(if imported.refused == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open(file: File, trusted: TrustedKeys) -> anyhow::Result<Source> {
    let bar = output::bytes_bar("importing", file.metadata()?.len());
    let reader: Box<dyn BufRead + Send> = Box::new(BufReader::new(bar.wrap_read(file)));
    Ok(Source { bundle: Reader::new(reader, trusted)?, failure: None })
}

fn import(
    daemon: &mut Connection,
    source: Arc<Mutex<Source>>,
    args: &Args,
    imported: &mut Imported,
) -> anyhow::Result<()> {
    let audience = if args.publish { Audience::Published } else { Audience::Own };
    loop {
        let Some(entry) = lock(&source).bundle.entry()? else { return Ok(()) };
        if !args.selection.admits(&entry) {
            imported.skipped += 1;
            continue;
        }
        let (size, key) = (entry.size(), entry.validate()?.0);
        let outcome = put(daemon, entry, audience, &source);
        lock(&source).failure.take().map_or(Ok(()), Err)?;
        match outcome {
            Err(Error::Status(status)) if status.code() == tonic::Code::ResourceExhausted => {
                output::warn(format_args!("left out {}: {}", key.0.short(), status.message()));
                imported.refused += 1;
            }
            Err(Error::Status(status)) if status.code() == tonic::Code::FailedPrecondition => {
                output::warn(format_args!("left out {}: {}", key.0.short(), status.message()));
                imported.skipped += 1;
            }
            outcome => {
                ensure!(outcome?, "the daemon's answer ended early");
                imported.entries += 1;
                imported.bytes += size;
            }
        }
    }
}

/// Returns whether the daemon confirmed it.
fn put(
    daemon: &mut Connection,
    entry: Entry,
    audience: Audience,
    source: &Arc<Mutex<Source>>,
) -> Result<bool, Error> {
    let last_used = lock(source).bundle.last_used;
    let signer = lock(source).bundle.signer.clone();
    let (source, number) = (source.clone(), lock(source).bundle.number());
    let blocks = iter::from_fn(move || {
        // The stream of a refused Put can outlive this call, and must not read the next entry.
        let mut source = Some(lock(&source)).filter(|source| source.bundle.number() == number)?;
        source.bundle.block().map_err(|error| source.failure = Some(error)).ok()?
    });
    let (entry, audience) = (Some(entry), audience.into());
    let header = PutHeader { entry, audience, signer, ..PutHeader::default() };
    let pieces = iter::once(Piece::Header(header)).chain(blocks.map(Piece::Chunk));
    let requests =
        futures_util::stream::iter(pieces.map(|piece| PutRequest { piece: Some(piece) }));
    let mut requests = tonic::Request::new(requests);
    requests.metadata_mut().insert(jitcache_proto::LAST_USED, last_used.into());
    let mut replies = daemon.call(daemon.cache().put(requests))?.into_inner();
    let mut stored = false;
    while let Some(message) = daemon.call(replies.message())? {
        stored |= matches!(message.reply, Some(Reply::Stored(_)));
    }
    Ok(stored)
}
