//! `jitcache env`

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, process::ExitCode};

use anyhow::{Context, ensure};

use crate::{
    daemon,
    launch::{self, Modes},
    output,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    modes: Modes,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print unquoted NAME=value lines, for `docker run --env-file`
    #[arg(long, conflicts_with = "json")]
    env_file: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let found = daemon::find_or_start()?;
    let variables = if args.env_file {
        // A container cannot find this machine's daemon by itself.
        launch::environment_of_container(&args.modes, &found.endpoint)?
    } else {
        launch::environment_for(&args.modes, &found)?
    };
    if args.json {
        let object = variables.iter().map(|(name, value)| {
            Ok((name, value.to_str().with_context(|| format!("{name} is not UTF-8"))?))
        });
        output::json(&object.collect::<anyhow::Result<BTreeMap<_, _>>>()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut text = Vec::new();
    for (name, value) in &variables {
        let value = value.as_bytes();
        if args.env_file {
            ensure!(!value.contains(&b'\n'), "{name} holds a line break, which the file cannot");
            text.extend([name.as_bytes(), b"=", value, b"\n"].concat());
        } else {
            let quoted = shlex::bytes::try_quote(value)?;
            text.extend([b"export ", name.as_bytes(), b"=", &quoted, b"\n"].concat());
        }
    }
    output::raw(&text)?;
    Ok(ExitCode::SUCCESS)
}
