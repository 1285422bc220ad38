//! A machine on which `jitcache` starts the user's daemon, and whose jobs each have their own variables.

use std::ops::Deref;
use std::process::Command;

use jitcache_tests::minio::job;
use jitcache_tests::released::Version;
use jitcache_tests::{Run, Sandbox, personal};

use crate::site::Site;

pub struct Machine(pub Sandbox);

/// A job's variables.
pub type Settings = Vec<(String, String)>;

/// Those of a job that uses `site`, and asks it for revocations before every lookup.
pub fn using(site: &Site) -> Settings {
    let command = site.admit(Sandbox::new()).command("true");
    let all = command.get_envs().map(|(name, value)| {
        [name, value.unwrap()].map(|it| it.to_str().unwrap().to_owned()).into()
    });
    let ours = all.filter(|(name, _): &(String, _)| {
        ["JITCACHE_REMOTE", "AWS_", "AZURE_"].iter().any(|it| name.starts_with(it))
    });
    with(&ours.collect(), "JITCACHE_REMOTE_REFRESH", "1ms")
}

pub fn with(settings: &Settings, name: &str, value: &str) -> Settings {
    let others = settings.iter().filter(|it| it.0 != name).cloned();
    others.chain([(name.into(), value.into())]).collect()
}

/// How many keys a store has.
pub fn keys(site: &Site) -> usize {
    site.names(".records").len()
}

impl Machine {
    pub fn new() -> Option<Self> {
        let mut sandbox = personal::sandbox()?;
        sandbox.set("OCL_ICD_VENDORS", sandbox.path("work"));
        Some(Self(sandbox))
    }

    /// `builds` are as [`job::cached`] takes them.
    pub fn job(&self, settings: &Settings, builds: &str) -> Command {
        let mut command = job::cached(&Version::today(), self, builds);
        command.envs(settings.clone());
        command
    }

    /// Runs a job that has nothing to be warned of, and counts its real builds.
    #[track_caller]
    pub fn builds(&self, settings: &Settings, builds: &str) -> usize {
        let output = self.job(settings, builds).succeed();
        assert_eq!(output.stderr, "");
        output.stdout.lines().count()
    }

    /// The letter in the binary that a job gets for `name`, where a build would put `letter`.
    #[track_caller]
    pub fn gets(&self, settings: &Settings, name: &str, letter: char) -> char {
        let mut job = self.job(settings, &format!("{name}:0:1:20"));
        job.env("JOB_FLAVOUR", letter.to_string())
            .succeed()
            .stdout
            .trim_end()
            .chars()
            .last()
            .unwrap()
    }

    pub fn ask(&self, settings: &Settings, words: &[&str]) -> Command {
        let mut command = self.jitcache(words);
        command.envs(settings.clone());
        command
    }
}

impl Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}
