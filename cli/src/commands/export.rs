//! `jitcache export`

pub(super) mod bundle;
pub(super) mod registry;
pub(super) mod scope;
pub(super) mod selection;

use std::{
    collections::HashSet,
    fs::{File, Permissions},
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{self, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use jitcache_client::{Connection, Error};
use jitcache_proto::{
    seal::{self, SigningKey},
    v1::{Entry, FetchRequest, Filter, Kind, Listing, fetch_response::Reply},
};
use rustix::fs::getxattr;
use serde::Serialize;

use self::{bundle::Writer, registry::Registry, scope::Scope};
use crate::{
    daemon, entries,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to write, oci://HOST/REPOSITORY:TAG, or - for standard output
    file: PathBuf,
    /// Sign with this Ed25519 private key [default: $JITCACHE_SIGNING_KEY_FILE]
    #[arg(long, value_name = "FILE")]
    signing_key_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Default, Serialize)]
struct Exported {
    entries: u64,
    bytes: u64,
    signed: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let key = args.signing_key_file.clone().or_else(seal::signing_key_file);
    let key = key.as_deref().map(SigningKey::read).transpose()?;
    let mut daemon = daemon::connect()?;
    let listings = select(&mut daemon, &args)?;
    let export = |sink: &mut dyn Write| write(&mut daemon, listings, key, sink);
    if args.file == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "a bundle is not text: redirect it, or name a file");
        return { export }(&mut io::stdout().lock()).map(|_| ExitCode::SUCCESS);
    }
    let exported = match Registry::of(&args.file) {
        Some(registry) => registry.upload(export),
        None => replace(&args.file, export),
    };
    let exported = exported.with_context(|| format!("cannot export to {}", args.file.display()))?;
    args.format.print(&exported, |Exported { entries, bytes, signed }| {
        let entries = output::count(*entries, "entry", "entries");
        let signed = if *signed { ", signed" } else { "" };
        output::line(format_args!("Exported {entries}, {}{signed}.", output::size(*bytes)))
    })
}

/// Leaves a file as it was unless all of the new one is written, and never makes it more open.
fn replace<T>(
    file: &Path,
    write: impl FnOnce(&mut dyn Write) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if file.exists() && !file.is_file() {
        return write(&mut File::create(file)?);
    }
    let file = file.canonicalize().or_else(|_| path::absolute(file))?;
    let old = file.metadata().ok();
    let mut unfinished = tempfile::Builder::new()
        .permissions(Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 }))
        .tempfile_in(file.parent().unwrap_or(&file))?;
    if let Some(old) = old {
        // With an ACL, the group's bits are its mask. Another group must not inherit them either.
        let has_acl = |path: &Path| getxattr(path, "system.posix_acl_access", &mut [0; 0]).is_ok();
        let is_alike = fchown(unfinished.as_file(), None, Some(old.gid())).is_ok()
            && !(has_acl(&file) || has_acl(unfinished.path()));
        let mode = old.mode() & if is_alike { 0o777 } else { 0o707 };
        unfinished.as_file().set_permissions(Permissions::from_mode(mode))?;
    }
    let written = write(unfinished.as_file_mut())?;
    unfinished.as_file().sync_all()?;
    unfinished.persist(file)?;
    Ok(written)
}

fn select(daemon: &mut Connection, args: &Args) -> anyhow::Result<Vec<Listing>> {
    // An administrator is shown other users' entries too, and an importer would run their code.
    let namespaces = match &args.scope.namespace {
        Some(name) => vec![name.clone()],
        None => vec![daemon::stats(daemon)?.namespace, "published".into()],
    };
    let rank = |listing: &Listing| namespaces.iter().position(|name| *name == listing.namespace);
    let binaries = Filter { kind: Some(Kind::Binary.into()), ..Filter::default() };
    let mut listings = entries::list(daemon, binaries, false)?;
    listings.sort_by_key(rank);
    let mut seen = HashSet::new();
    listings.retain(|listing| {
        rank(listing).is_some()
            && args.scope.admits(listing)
            && seen.insert((listing.key.clone(), listing.variant.clone()))
    });
    // A store that is too small for all of them then keeps those that were used last.
    listings.sort_by_key(|listing| listing.last_used);
    Ok(listings)
}

fn write(
    daemon: &mut Connection,
    listings: Vec<Listing>,
    key: Option<SigningKey>,
    sink: &mut dyn Write,
) -> anyhow::Result<Exported> {
    let sizes = listings.iter().flat_map(|listing| &listing.entry).map(Entry::size);
    let bar = output::bytes_bar("exporting", sizes.sum());
    let mut exported = Exported { signed: key.is_some(), ..Exported::default() };
    let mut bundle = Writer::new(BufWriter::new(sink), key)?;
    let mut untrusted = 0;
    for Listing { key, variant, namespace, last_used, .. } in listings {
        let request = FetchRequest { key, variant, namespace };
        let mut replies = daemon.call(daemon.admin().fetch(request))?.into_inner();
        loop {
            let message = match daemon.call(replies.message()) {
                Ok(Some(message)) => message,
                // It was evicted since it was listed.
                Err(Error::Status(status)) if status.code() == tonic::Code::NotFound => break,
                Err(Error::Status(status)) if status.code() == tonic::Code::FailedPrecondition => {
                    untrusted += 1;
                    break;
                }
                Ok(None) => break,
                Err(error) => return Err(error.into()),
            };
            match message.reply {
                Some(Reply::Entry(entry)) => {
                    exported.entries += 1;
                    exported.bytes += entry.size();
                    bundle.entry(entry, last_used)?;
                }
                Some(Reply::Chunk(chunk)) => {
                    bundle.payload(&chunk)?;
                    bar.inc(chunk.len() as u64);
                }
                _ => {}
            }
        }
    }
    bundle.finish()?;
    if untrusted > 0 {
        let entries = output::count(untrusted, "entry", "entries");
        output::warn(format_args!("left out {entries} that no key of this job has signed"));
    }
    Ok(exported)
}
