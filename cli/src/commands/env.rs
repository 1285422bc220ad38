//! `jitcache env`

mod shell;

use std::{
    collections::BTreeMap, env, ffi::OsString, os::unix::ffi::OsStrExt, path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use jitcache_proto::job;
use shell::Shell;

use crate::{
    daemon,
    launch::{self, Modes, undo, warnings},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    modes: Modes,
    /// The shell to print for
    #[arg(long, value_enum, default_value_t, conflicts_with_all = ["json", "env_file"])]
    shell: Shell,
    /// Print what turns the cache off again
    #[arg(long, conflicts_with_all = ["Modes", "json", "env_file"])]
    undo: bool,
    /// For a site's scripts: print nothing for a user who has opted out, and no warnings
    #[arg(long, conflicts_with_all = ["undo", "json", "env_file"])]
    site: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print unquoted NAME=value lines, for `docker run --env-file`
    #[arg(long, conflicts_with = "json")]
    env_file: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.undo {
        return print(args.shell, undo::changes());
    }
    if args.site && has_opted_out() {
        return Ok(ExitCode::SUCCESS);
    }
    let found = daemon::find_or_start()?;
    if !args.site {
        warnings::warn();
        warnings::introduce_job(&found.endpoint);
    }
    if args.env_file {
        for name in job::VARIABLES.into_iter().filter(|name| env::var_os(name).is_some()) {
            output::warn(format_args!("{name} holds only for a container that is given it too"));
        }
        let mut text = Vec::new();
        // A container cannot find this machine's daemon by itself.
        for (name, value) in launch::environment_of_container(&args.modes, &found.endpoint)? {
            let value = value.as_bytes();
            ensure!(!value.contains(&b'\n'), "{name} holds a line break, which the file cannot");
            text.extend([name.as_bytes(), b"=", value, b"\n"].concat());
        }
        return output::raw(&text).map(|()| ExitCode::SUCCESS);
    }
    let mut variables = launch::environment_for(&args.modes, &found)?;
    if args.json {
        let object = variables.iter().map(|(name, value)| {
            Ok((name, value.to_str().with_context(|| format!("{name} is not UTF-8"))?))
        });
        output::json(&object.collect::<anyhow::Result<BTreeMap<_, _>>>()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    variables.push(undo::record(&variables));
    print(args.shell, variables.into_iter().map(|(name, value)| (name.into(), Some(value))))
}

/// A site's scripts run before the user's own, so a file must serve where a variable is too late.
fn has_opted_out() -> bool {
    let named = env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let mut folders = named.into_iter().chain(env::home_dir().map(|home| home.join(".config")));
    folders.any(|folder| folder.join("jitcache/off").exists())
        || jitcache_flow::Settings::from_env().is_err_and(|why| launch::is_disabled(&why))
}

/// Prints all of them or none.
fn print(
    shell: Shell,
    values: impl IntoIterator<Item = (String, Option<OsString>)>,
) -> anyhow::Result<ExitCode> {
    let mut text = Vec::new();
    for (name, value) in values {
        text.extend(shell.line(&name, value.as_deref().map(OsStrExt::as_bytes))?);
    }
    output::raw(&text).map(|()| ExitCode::SUCCESS)
}
