//! Runs builds in order, several at once.

use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use jitcache_flow::recipe::Recipe;

use super::report::{Build, Outcome};
use super::worker::{Launcher, Setting, Worker};
use crate::output;

/// How often a log gets a line of progress, in place of a terminal's bar.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

type MakeRecipe<'a> = Box<dyn Fn() -> anyhow::Result<Recipe> + Send + 'a>;

pub struct Task<'a> {
    pub build: Build,
    /// What reports call the program that the build is for.
    pub program: String,
    /// Part of the name of the devices to build for. Empty for all.
    pub device: String,
    /// Called when its turn comes, so that few inputs are in memory at once.
    pub recipe: MakeRecipe<'a>,
}

/// Settles the outcome of every planned task.
pub fn run(tasks: &mut [Task<'_>], launcher: &Launcher, jobs: usize) {
    let planned = tasks.iter_mut().filter(|task| task.build.outcome == Outcome::Planned);
    let planned: Vec<_> = planned.collect();
    let total = planned.len();
    let bar = output::count_bar("Building", total as u64);
    let (queue, last_line) = (Mutex::new(planned.into_iter()), Mutex::new(Instant::now()));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        let mut worker = None;
        while let Some(task) = next() {
            let outcome = build(task, launcher, &mut worker);
            task.build.outcome =
                outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")));
            if let Outcome::Failed(reason) = &task.build.outcome {
                bar.suspend(|| output::warn(format_args!("{}: {reason}", task.build)));
            }
            bar.inc(1);
            let mut last_line = last_line.lock().unwrap_or_else(PoisonError::into_inner);
            if bar.is_hidden() && last_line.elapsed() >= PROGRESS_INTERVAL {
                output::warn(format_args!("{} of {total} builds are done", bar.position()));
                *last_line = Instant::now();
            }
        }
    };
    thread::scope(|threads| (0..jobs.min(total)).for_each(|_| _ = threads.spawn(work)));
}

/// A driver can take a second to start, so a worker is kept for as long as its builds succeed and
/// want the same setting.
fn build(
    task: &Task<'_>,
    launcher: &Launcher,
    kept: &mut Option<(Setting, Worker)>,
) -> anyhow::Result<Outcome> {
    let recipe = (task.recipe)()?;
    let setting = Setting::of(&recipe, &task.program);
    let mut worker = match kept.take().filter(|(had, _)| *had == setting) {
        Some((_, worker)) => worker,
        None => launcher.start(&setting)?,
    };
    let outcome = worker.build(&recipe, &task.device)?;
    if !matches!(outcome, Outcome::Failed(_)) {
        *kept = Some((setting, worker));
    }
    Ok(outcome)
}
