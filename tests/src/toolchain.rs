//! Finds what `deploy/setup.sh` installed.
//!
//! What is missing fails the test under CI. Elsewhere it is `None`, with a line that says so, and
//! [`need!`](crate::need) ends the test.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Run, product};

/// The value in an `Option`, or a return from the test.
#[macro_export]
macro_rules! need {
    ($found:expr) => {
        match $found {
            Some(found) => found,
            None => return,
        }
    };
}

/// The folder that holds all parts.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let setup = product::checkout().join("deploy/setup.sh");
        Command::new(setup).arg("--where").succeed().stdout.trim_end_matches('\n').into()
    });
    &FOLDER
}

/// The prefix of a conda or Python environment, if it was installed to the end.
pub fn installed(name: &str) -> Option<PathBuf> {
    Some(folder().join(name)).filter(|prefix| prefix.join(".pins").exists())
}

/// The prefix of the environment that the part `name` installs.
pub fn part(name: &str) -> Option<PathBuf> {
    installed(name)
        .or_else(|| missing(&format!("what `deploy/setup.sh {name}` installs is missing")))
}

/// A system package's file, which `part` installs.
pub fn file(path: impl AsRef<Path>, part: &str) -> Option<PathBuf> {
    let path = path.as_ref();
    Some(path.to_owned()).filter(|path| path.exists()).or_else(|| {
        missing(&format!("there is no {}, which `deploy/setup.sh {part}` installs", path.display()))
    })
}

/// Reports why a test cannot run here.
pub fn missing<T>(reason: &str) -> Option<T> {
    assert!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "{reason}");
    let test = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", test.name().unwrap_or("a test"));
    let _ = match env::var_os("JITCACHE_TEST_SKIPS") {
        Some(list) => File::options().append(true).open(list).unwrap().write_all(line.as_bytes()),
        // Unlike `eprintln!`, this is not swallowed when the test passes.
        None => std::io::stderr().write_all(line.as_bytes()),
    };
    None
}
