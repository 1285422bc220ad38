//! `jitcache run`

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::Context;
use clap::ValueHint;
use jitcache_client::{Endpoint, Error, without_signals};
use jitcache_flow::events::RUN;
use jitcache_proto::limits::MAX_SILENCE;
use serde_json::Value;

use super::why;
use crate::{
    daemon::{self, Found, Origin, Starter},
    launch::{self, Modes, warnings},
    output, personal, process, progress,
    summary::{Events, Summary},
    trace,
};

/// Programs that start their command on other nodes.
const LAUNCHERS: [&str; 9] =
    ["srun", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "jsrun", "aprun", "ibrun"];

/// Gives the daemon whose uploads are waited for, once it has started.
type Uploader = Box<dyn FnOnce() -> Option<Endpoint>>;

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, print this run's hits, misses and longest waits on standard error
    #[arg(long)]
    summary: bool,
    /// Afterwards, write this run's hits and misses to a file, as JSON
    #[arg(long, value_name = "FILE")]
    summary_file: Option<PathBuf>,
    /// Afterwards, write a timeline of this run's builds to a file, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    modes: Modes,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    // Before the program, so that a mistyped path costs no run.
    let [summary_file, trace_file] =
        match [&args.summary_file, &args.trace].map(|it| it.as_deref().map(create).transpose()) {
            [Ok(summary), Ok(trace)] => [summary, trace],
            [Err(error), _] | [_, Err(error)] => {
                output::warn(format_args!("{error:#}"));
                return Ok(ExitCode::from(125));
            }
        };
    let is_reported = args.summary || summary_file.is_some() || trace_file.is_some();
    let uploader = prepare(&mut command, &args);
    // CuPy's cache has no switch that leaves its compiles as they are.
    let empty = args.modes.audit.then(tempfile::tempdir).and_then(Result::ok);
    command.envs(empty.iter().map(|folder| ("CUPY_CACHE_DIR", folder.path())));
    if !is_reported && uploader.is_none() && !args.modes.audit {
        return Ok(not_started(&args, process::exec(command)));
    }

    let events =
        Events::new().inspect_err(|error| output::warn(format_args!("no summary: {error}"))).ok();
    command.envs(events.iter().flat_map(Events::variable));
    let progress = (args.summary && io::stderr().is_terminal())
        .then(progress::Line::start)
        .and_then(Result::ok);
    command.envs(progress.iter().flat_map(progress::Line::variable));
    // A run within another is part of that.
    let run = env::var(RUN).unwrap_or_else(|_| format!("{:08x}", fastrand::u32(..)));
    let endpoint = given(command.env(RUN, &run), "JITCACHE_ENDPOINT");
    let status = process::supervise(command);
    progress.into_iter().for_each(progress::Line::clear);
    let status = match status {
        Ok(status) => status,
        Err(error) => return Ok(not_started(&args, error)),
    };
    let mut summary =
        events.and_then(|events| events.summary().inspect_err(|error| output::warn(error)).ok());
    if let Some(summary) = &mut summary {
        if is_reported && summary.tally.misses > 0 && !summary.found_the_daemon_silent() {
            summary.causes =
                endpoint.and_then(|it| why::causes(&it.parse().ok()?).ok()).unwrap_or_default();
        }
        report(summary, &args, &run);
        write(summary_file, "summary", || summary.json());
        write(trace_file, "trace", || trace::of(summary));
    }
    if let Some(endpoint) = uploader.and_then(|endpoint| endpoint())
        && !summary.as_ref().is_some_and(Summary::found_the_daemon_silent)
    {
        flush(&endpoint).unwrap_or_else(|error| {
            output::warn(format_args!("uploads may be unfinished: {error}"))
        });
    }
    drop(empty);
    Ok(process::imitate(status))
}

fn given(command: &Command, variable: &str) -> Option<String> {
    Some(command.get_envs().find(|it| it.0 == variable)?.1?.to_str()?.to_owned())
}

fn create(path: &Path) -> anyhow::Result<File> {
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}

/// Gives `command` the cache, or says in one line why not. Returns the daemon if its uploads must
/// be waited for: a scheduler kills a job's daemon with the job.
fn prepare(command: &mut Command, args: &Args) -> Option<Uploader> {
    if let Err(why_not) = jitcache_flow::Settings::from_env() {
        if !launch::is_disabled(&why_not) {
            uncached(why_not.into());
        }
        return None;
    }
    warn_of_launcher(&args.command);
    let (has_remote, mut starting) = (personal::remote().is_ok_and(|it| it.is_some()), None);
    let found = daemon::find().transpose().unwrap_or_else(|| {
        let mut starter = Starter::spawn()?;
        // This process then stays, so the program need not wait for the daemon until it builds.
        if !(has_remote && starter.is_under_way()) {
            return starter.finish();
        }
        let finish = || {
            let found = starter.finish().map_err(uncached).ok();
            found.inspect(|found| warnings::introduce_job(&found.endpoint))
        };
        starting = Some(without_signals(|thread| thread.spawn(finish))?);
        Ok(Found::personal(Endpoint::user()))
    });
    // Without a daemon the shim still counts builds, and uses one that is started later.
    let usual = Found::personal(Endpoint::usual());
    let variables = launch::environment_for(&args.modes, found.as_ref().unwrap_or(&usual));
    let variables = variables.map(|variables| _ = command.envs(variables));
    let found = variables.and(found).map_err(uncached).ok()?;
    warnings::warn();
    if starting.is_none() {
        warnings::introduce_job(&found.endpoint);
    }
    let is_uploader = found.origin == Origin::Personal && has_remote;
    let started = move || Some(starting.map_or(Some(found), |it| it.join().ok()?)?.endpoint);
    is_uploader.then(|| Box::new(started) as Uploader)
}

fn uncached(error: anyhow::Error) {
    output::warn(format_args!("running without the cache: {error:#}"));
}

fn warn_of_launcher(command: &[OsString]) {
    let is = |word: &OsString, name: &str| Path::new(word).ends_with(name);
    if let Some(launcher) = LAUNCHERS.into_iter().find(|launcher| is(&command[0], launcher))
        && !command.iter().any(|word| is(word, "jitcache"))
    {
        output::warn(format_args!(
            "{launcher} starts its program on nodes where this command cannot start a daemon; \
             write `{launcher} ... jitcache run -- PROGRAM`"
        ));
    }
}

/// The statuses are a shell's.
fn not_started(args: &Args, error: io::Error) -> ExitCode {
    output::warn(format_args!("cannot run {}: {error}", args.command[0].display()));
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

fn report(summary: &Summary, args: &Args, run: &str) {
    if args.summary {
        output::warn(summary);
        let waits = summary.lines_of_waits();
        waits.iter().for_each(output::warn);
        if !waits.is_empty() && summary.tally.hit_rate().is_some_and(|rate| rate < 1.0) {
            output::warn(format_args!("`jitcache why --run {run}` explains every miss"));
        }
    } else if summary.mismatches > 0 {
        let count = output::count(summary.mismatches, "entry differs", "entries differ");
        output::warn(format_args!("{count} from a real build; see `jitcache why`"));
    }
}

fn write(file: Option<File>, what: &str, json: impl FnOnce() -> Value) {
    if let Some(mut file) = file
        && let Err(error) = file.write_all(format!("{:#}\n", json()).as_bytes())
    {
        output::warn(format_args!("cannot write the {what}: {error}"));
    }
}

fn flush(endpoint: &Endpoint) -> Result<(), Error> {
    // Flush is silent while it waits, so a frozen daemon must be found out by a quick call first.
    daemon::greet(endpoint, MAX_SILENCE)?;
    daemon::await_uploads(&mut daemon::open(endpoint)?)
}
