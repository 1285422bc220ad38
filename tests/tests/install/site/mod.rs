//! Turning the cache on and off for a site's users, and the messages that they then meet.

mod containers;
mod messages;
mod shells;

use std::path::PathBuf;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Run, Sandbox, personal, product};

/// A machine with an installation on its `PATH`, no daemon yet, and a program `./app` that prints 42.
struct Machine {
    sandbox: Sandbox,
    prefix: PathBuf,
}

impl Machine {
    fn new() -> Option<Self> {
        let (runtime, mut sandbox) = (Runtime::pocl()?, personal::sandbox()?);
        let (prefix, binaries) = (sandbox.path("opt"), product::jitcache().with_file_name(""));
        let mut install = sandbox.command(product::checkout().join("deploy/install.sh"));
        install.args([&binaries, &prefix, &prefix]).succeed();
        let program = runtime.program("compute");
        let script = format!("#!/bin/sh\nexec '{}' '{}'\n", program.display(), kernel("42"));
        sandbox.command("chmod").arg("+x").arg(sandbox.write("work/app", script)).succeed();
        let calls = sandbox.write("calls", "");
        sandbox.set("COUNTER_LOG", calls).set("COUNTER_DRIVER", &runtime.driver);
        sandbox.set("OCL_ICD_VENDORS", runtime.counter());
        sandbox.set("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()));
        Some(Self { sandbox, prefix })
    }

    /// What a script prints, and how often the driver compiled meanwhile.
    #[track_caller]
    fn run(&self, shell: impl Into<PathBuf>, script: &str) -> (String, usize) {
        let calls = self.sandbox.write("calls", "");
        let script = self.sandbox.write("script", format!("{script}\n"));
        let output = self.sandbox.command(shell.into()).arg(script).succeed();
        assert_eq!(output.stderr, "");
        let calls = std::fs::read_to_string(calls).unwrap();
        (output.stdout, calls.lines().filter(|line| line.starts_with("build")).count())
    }
}
