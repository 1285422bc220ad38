//! The `jitcache` command.

mod commands;
#[allow(dead_code)]
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs GPU programs through a cache of their run-time compiles.
#[derive(Parser)]
#[command(name = "jitcache", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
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
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Inspect(args) => commands::inspect::run(args),
        Command::Prewarm(args) => commands::prewarm::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Import(args) => commands::import::run(args),
        Command::Prune(args) => commands::prune::run(args),
    };
    result.unwrap_or_else(|error| {
        if error.is::<output::Closed>() {
            return ExitCode::SUCCESS;
        }
        output::warn(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
