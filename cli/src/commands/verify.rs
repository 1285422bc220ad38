//! `jitcache verify`

use std::process::ExitCode;

use jitcache_proto::v1::{VerifyRequest, VerifyResponse};
use serde_json::json;

use crate::{
    daemon,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let VerifyResponse { checked_entries, checked_bytes, removed_entries, .. } = verify()?;
    let report = json!({
        "checked_entries": checked_entries,
        "checked_bytes": checked_bytes,
        "removed_entries": removed_entries,
    });
    args.format.print(&report, |_| {
        let checked = output::count(checked_entries, "entry", "entries");
        let outcome = match removed_entries {
            0 => "Nothing is damaged".into(),
            _ => format!(
                "Removed {}",
                output::count(removed_entries, "damaged entry", "damaged entries")
            ),
        };
        output::line(format_args!("Checked {checked}, {}. {outcome}.", output::size(checked_bytes)))
    })
}

fn verify() -> anyhow::Result<VerifyResponse> {
    let mut daemon = daemon::connect()?;
    let mut stream = daemon.call(daemon.admin().verify(VerifyRequest {}))?.into_inner();
    let bar = output::bytes_bar("Hashing", 0);
    let mut totals = VerifyResponse::default();
    while let Some(so_far) = daemon.call(stream.message())? {
        totals = so_far;
        bar.set_length(totals.total_bytes);
        bar.set_position(totals.checked_bytes);
    }
    Ok(totals)
}
