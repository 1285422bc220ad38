//! `jitcache completions` and `jitcache man`

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;

use crate::output;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(args: Completions, all: clap::Command) -> anyhow::Result<ExitCode> {
    // The generator offers hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("jitcache").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "jitcache", &mut script);
    output::raw(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct Man {
    /// Where the pages go, such as ~/.local/share/man/man1
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn man(Man { folder }: Man, all: clap::Command) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(all, &folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
