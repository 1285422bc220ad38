//! The `jitcache` command.

mod commands;
mod daemon;
mod entries;
mod folders;
mod install;
mod launch;
mod output;
mod personal;
mod probe;
mod process;
mod progress;
mod summary;
mod timeline;
mod trace;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs GPU programs through a cache of their run-time compiles.
#[derive(Parser)]
#[command(name = "jitcache", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that `run` does not first describe every other command.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a program and its children with the cache
    Run(commands::run::Args),
    /// Print the variables that turn the cache on, for a shell, a job script or a container
    Env(commands::env::Args),
    /// Show hits, misses, size and time saved
    Stats(commands::stats::Args),
    /// Show who gained what, by user, program, backend or day
    Usage(commands::usage::Args),
    /// Explain recent misses and bypasses
    Why(commands::why::Args),
    /// Check the set-up, with a real miss and hit on each backend
    Doctor(commands::doctor::Args),
    /// List the entries
    Ls(commands::ls::Args),
    /// Show what one key was built from
    Show(commands::show::Args),
    /// Remove entries by key
    Rm(commands::rm::Args),
    /// Remove all of your entries
    Clear(commands::clear::Args),
    /// Hash the store again, and remove what is damaged
    Verify(commands::verify::Args),
    /// Stop the daemon
    Stop(commands::stop::Args),
    /// Show what a device binary or a SYCL executable holds
    Inspect(commands::inspect::Args),
    /// Build ahead of the first run
    Prewarm(commands::prewarm::Args),
    /// Write entries to a file, to move them to another machine
    Export(commands::export::Args),
    /// Add the entries of an exported file
    Import(commands::import::Args),
    /// Remove old objects from a remote store
    Prune(commands::prune::Args),
    /// Print a completion script for a shell
    Completions(commands::manual::Completions),
    /// Write the manual pages into a folder
    Man(commands::manual::Man),
    #[command(name = commands::start::NAME, hide = true)]
    Start,
    #[command(name = probe::NAME, hide = true)]
    Probe(probe::Args),
    /// Write the preloaded stub into the folder that has libjitcache.so
    #[command(hide = true)]
    WriteStub { folder: std::path::PathBuf },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => commands::run::run(args),
        Command::Env(args) => commands::env::run(args),
        Command::Stats(args) => commands::stats::run(args),
        Command::Usage(args) => commands::usage::run(args),
        Command::Why(args) => commands::why::run(args),
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Ls(args) => commands::ls::run(args),
        Command::Show(args) => commands::show::run(args),
        Command::Rm(args) => commands::rm::run(args),
        Command::Clear(args) => commands::clear::run(args),
        Command::Verify(args) => commands::verify::run(args),
        Command::Stop(args) => commands::stop::run(args),
        Command::Inspect(args) => commands::inspect::run(args),
        Command::Prewarm(args) => commands::prewarm::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Import(args) => commands::import::run(args),
        Command::Prune(args) => commands::prune::run(args),
        Command::Completions(args) => commands::manual::completions(args, Cli::command()),
        Command::Man(args) => commands::manual::man(args, Cli::command()),
        Command::Start => commands::start::run(),
        Command::WriteStub { folder } => install::write_stub(&folder).map(|()| ExitCode::SUCCESS),
        Command::Probe(args) => probe::run(args),
    };
    result.unwrap_or_else(|error| {
        if error.is::<output::Closed>() {
            return ExitCode::SUCCESS;
        }
        output::warn(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deferred_command_keeps_its_summary() {
        for command in Cli::command().get_subcommands().filter(|it| !it.is_hide_set()) {
            let mut built = command.clone();
            built.build();
            assert_eq!(built.get_about(), command.get_about(), "{}", command.get_name());
        }
    }
}
