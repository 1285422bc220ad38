//! A scratch folder, and an environment that points only into it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::{Daemon, product};

/// One imagined machine: `home/`, `run/`, `tmp/` and the working folder `work/`.
///
/// Its commands inherit nothing from the test's environment, and `JITCACHE_ENDPOINT` names the
/// sandbox's own socket, whether or not a daemon listens there.
pub struct Sandbox {
    root: TempDir,
    variables: BTreeMap<OsString, OsString>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        // Not under TMPDIR, which can be too long for a socket's address.
        let root = tempfile::Builder::new().prefix("jct").tempdir_in("/tmp").expect("a folder");
        // Tests that act as other users need to pass through.
        fs::set_permissions(root.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut sandbox = Self { root, variables: BTreeMap::new() };
        for (name, folder) in [("HOME", "home"), ("XDG_RUNTIME_DIR", "run"), ("TMPDIR", "tmp")] {
            fs::DirBuilder::new().mode(0o700).create(sandbox.path(folder)).unwrap();
            sandbox.set(name, sandbox.path(folder));
        }
        fs::create_dir(sandbox.path("work")).unwrap();
        sandbox.set("XDG_CACHE_HOME", sandbox.path("home/.cache"));
        sandbox.set("XDG_CONFIG_HOME", sandbox.path("home/.config"));
        sandbox.set("JITCACHE_ENDPOINT", sandbox.endpoint());
        sandbox.set("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        sandbox.set("POCL_KERNEL_CACHE", "0").set("NEO_CACHE_PERSISTENT", "0");
        sandbox.set("SYCL_CACHE_PERSISTENT", "0").set("CUDA_CACHE_DISABLE", "1");
        sandbox.set("MESA_SHADER_CACHE_DISABLE", "true");
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root().join(relative)
    }

    /// Writes a file and the folders above it.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a file's path")).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn socket(&self) -> PathBuf {
        self.path("socket")
    }

    pub fn endpoint(&self) -> String {
        format!("unix:{}", self.socket().display())
    }

    /// The folder that [`Sandbox::daemon`] keeps its entries in.
    pub fn store(&self) -> PathBuf {
        self.path("store")
    }

    /// Sets a variable for all later commands.
    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    pub fn unset(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.variables.remove(name.as_ref());
        self
    }

    /// A program without the cache.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables);
        command.current_dir(self.path("work")).stdin(Stdio::null());
        command
    }

    /// `jitcache ARGUMENTS…`.
    pub fn jitcache(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(product::jitcache());
        command.args(arguments);
        command
    }

    /// `jitcache run -- PROGRAM`. Further arguments go to the program.
    pub fn cached(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.jitcache(&["run", "--"]);
        command.arg(program);
        command
    }

    /// Starts `jitcached` on this sandbox's store and socket.
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&[])
    }

    pub fn daemon_with(&self, flags: &[&str]) -> Daemon {
        let mut command = self.daemon_command();
        command.args(flags);
        Daemon::start(command, self.socket())
    }

    /// `jitcached --dir STORE --listen ENDPOINT`, not yet started.
    pub fn daemon_command(&self) -> Command {
        let mut command = self.command(product::jitcached());
        command.arg("--dir").arg(self.store()).arg("--listen").arg(self.endpoint());
        command
    }
}

impl Drop for Sandbox {
    /// A daemon that `jitcache run` started is no child of ours. Its socket tells its id.
    fn drop(&mut self) {
        for (path, _) in entries_under(self.root()).iter().filter(|(_, kind)| kind.is_socket()) {
            let Ok(stream) = UnixStream::connect(path) else { continue };
            let Ok(peer) = rustix::net::sockopt::socket_peercred(&stream) else { continue };
            let program = fs::read_link(format!("/proc/{}/exe", peer.pid.as_raw_nonzero()));
            if program.is_ok_and(|program| program.ends_with("jitcached")) {
                let _ = kill_process(peer.pid, Signal::KILL);
            }
        }
    }
}

/// The regular files in a folder and below it, sorted.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let files = entries_under(folder).into_iter().filter(|(_, kind)| kind.is_file());
    let mut files: Vec<_> = files.map(|(path, _)| path).collect();
    files.sort();
    files
}

fn entries_under(folder: &Path) -> Vec<(PathBuf, fs::FileType)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => found.extend(entries_under(&entry.path())),
            Ok(kind) => found.push((entry.path(), kind)),
            Err(_) => {}
        }
    }
    found
}
