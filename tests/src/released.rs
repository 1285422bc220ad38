//! The releases, which `deploy/setup.sh released` builds.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::{Daemon, Sandbox, product, toolchain};

/// A folder with the product's programs and libraries.
#[derive(Clone, Debug)]
pub struct Version(pub PathBuf);

/// The commits that were released.
pub const FIRST: &str = "76ee7c9";
pub const SECOND: &str = "296cf4a";

fn folder(commit: &str) -> Option<PathBuf> {
    toolchain::installed(&format!("released/{commit}"))
        .or_else(|| toolchain::missing(&format!("`deploy/setup.sh released` builds {commit}")))
}

/// A path in the first release's source tree.
pub fn source(relative: &str) -> Option<PathBuf> {
    Some(folder(FIRST)?.join("source").join(relative))
}

impl Version {
    /// The first release.
    pub fn released() -> Option<Self> {
        Self::of(FIRST)
    }

    pub fn of(commit: &str) -> Option<Self> {
        Some(Self(folder(commit)?.join("bin")))
    }

    pub fn today() -> Self {
        Self(product::jitcache().parent().expect("a folder").to_owned())
    }

    /// `libjitcache.so`.
    pub fn shim(&self) -> PathBuf {
        self.0.join("libjitcache.so")
    }

    /// As [`Sandbox::jitcache`].
    pub fn jitcache(&self, sandbox: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = sandbox.command(self.0.join("jitcache"));
        command.args(arguments);
        command
    }

    /// As [`Sandbox::cached`].
    pub fn cached(&self, sandbox: &Sandbox, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.jitcache(sandbox, &["run", "--"]);
        command.arg(program);
        command
    }

    /// As [`Sandbox::daemon_with`].
    pub fn daemon(&self, sandbox: &Sandbox, flags: &[&str]) -> Daemon {
        let mut command = sandbox.command(self.0.join("jitcached"));
        command.args(sandbox.daemon_command().get_args()).args(flags);
        Daemon::start(command, sandbox.socket())
    }

    /// Another installation of this version, in a folder of the sandbox that any user may enter.
    pub fn copy_to(&self, sandbox: &Sandbox, folder: &str) -> Self {
        let script = "mkdir -p \"$1\" && find \"$0\" -mindepth 1 -maxdepth 1 -name '*jitcache*' \
                      ! -name '*.d' ! -name '*.rlib' -exec cp -R -t \"$1\" {} +";
        let copy = Self(sandbox.path(folder));
        crate::Run::succeed(sandbox.command("sh").args(["-c", script]).args([&self.0, &copy.0]));
        copy
    }
}
