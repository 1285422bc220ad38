//! `jitcache prewarm`
//!
//! Each build becomes a recipe, which a worker process hands to the shim. The shim then makes the
//! driver calls that the application would make, and so arrives at the application's keys.

mod files;
mod level_zero;
mod pool;
mod recorded;
mod report;
mod serve;
mod worker;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, ensure};
use jitcache_flow::{Mode, Settings};

use crate::{daemon, output};
use pool::Task;
use report::{Outcome, Report};
use worker::Launcher;

#[derive(clap::Args)]
pub struct Args {
    /// SYCL executables and shared libraries. They are never run
    #[arg(value_name = "FILE", required_unless_present_any = ["recorded", "worker"])]
    files: Vec<PathBuf>,
    /// Repeat the builds that `run --record` kept, for today's drivers and devices
    #[arg(long, conflicts_with_all = ["files", "kernel"])]
    recorded: bool,
    /// Only the images with a kernel whose mangled name contains TEXT. May be repeated
    #[arg(short, long, value_name = "TEXT")]
    kernel: Vec<String>,
    /// Only the devices whose label contains TEXT, such as "level_zero", "opencl:cpu" or "Arc"
    #[arg(short, long, value_name = "TEXT")]
    device: Option<String>,
    /// How many builds run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// List the builds, and do none
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    format: output::Format,
    /// Be a worker. The value is the command's own LD_LIBRARY_PATH
    #[arg(long, hide = true, exclusive = true, allow_hyphen_values = true)]
    worker: Option<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(search_path) = &args.worker {
        return serve::serve(search_path).map(|()| ExitCode::SUCCESS);
    }
    let settings = Settings::from_env().context("nothing would be cached")?;
    ensure!(settings.mode != Mode::ReadOnly, "nothing would be cached: JITCACHE_MODE is read-only");
    if args.recorded {
        let recordings = recorded::Recordings::list(daemon::connect()?)?;
        return finish(&args, recordings.tasks(args.device.as_deref()));
    }
    let files = args.files.iter().map(|path| files::File::open(path));
    let files = files.collect::<anyhow::Result<Vec<_>>>()?;
    finish(&args, files::tasks(&files, &args.kernel, args.device.as_deref())?)
}

fn finish(args: &Args, mut tasks: Vec<Task<'_>>) -> anyhow::Result<ExitCode> {
    if !args.dry_run {
        let endpoint = daemon::ensure()?;
        // Without a daemon the shim would compile everything, and keep nothing.
        daemon::connect_and_warn()?;
        let jobs = args.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
        pool::run(&mut tasks, &Launcher::with_shim(&endpoint)?, jobs);
        daemon::await_uploads(&mut daemon::open(&endpoint)?)?;
    }
    let report = Report::new(tasks.into_iter().map(|task| task.build).collect());
    args.format.print(&report, Report::print)?;
    let failed = report.builds.iter().any(|build| matches!(build.outcome, Outcome::Failed(_)));
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
