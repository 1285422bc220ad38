//! `jitcache clear`

use std::process::ExitCode;

use jitcache_proto::v1::{Filter, Kind};

use crate::{daemon, entries::Removed, output::Format};

#[derive(clap::Args)]
pub struct Args {
    /// Remove only the binaries, and keep the recordings that `prewarm --recorded` builds from
    #[arg(long)]
    binaries: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = Filter { kind: args.binaries.then_some(Kind::Binary.into()), ..Filter::default() };
    let mut removed = Removed::default();
    removed.remove(&mut daemon::connect()?, filter)?;
    args.format.print(&removed, Removed::print)
}
