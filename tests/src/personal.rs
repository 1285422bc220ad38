//! Sandboxes in which `jitcache` starts the user's daemon by itself.

use std::fs;
use std::path::{Path, PathBuf};

use jitcache_client::SYSTEM_SOCKET;
use serde_json::Value;

use crate::{Run, Sandbox, toolchain};

/// A sandbox without `JITCACHE_ENDPOINT`. There is none on a machine with the system's service,
/// which its commands would reach.
pub fn sandbox() -> Option<Sandbox> {
    if Path::new(SYSTEM_SOCKET).exists() {
        return toolchain::missing("this machine runs the jitcache service");
    }
    let mut sandbox = Sandbox::new();
    sandbox.unset("JITCACHE_ENDPOINT").set("JITCACHE_IDLE_EXIT", "10min");
    Some(sandbox)
}

/// `jitcache stats --json`.
#[track_caller]
pub fn stats(sandbox: &Sandbox) -> Value {
    sandbox.jitcache(&["stats", "--json"]).succeed().json()
}

/// The `/proc` folders of the running daemons whose command line names a path in the sandbox.
pub fn daemons(sandbox: &Sandbox) -> Vec<PathBuf> {
    let root = sandbox.root().to_str().expect("a plain name");
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter(|process| {
            fs::read_link(process.join("exe")).is_ok_and(|p| p.ends_with("jitcached"))
        })
        .filter(|process| {
            let words = fs::read(process.join("cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&words).contains(root)
        })
        .collect()
}
