//! Nodes that share a MinIO, with compilers that count.

use std::fs;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jitcache_proto::v1::FlushRequest;
use jitcache_tests::{DEADLINE, Daemon, Process, Run, Sandbox, minio, source, toolchain};
use serde_json::Value;

const AN_HOUR: Duration = Duration::from_secs(3600);

/// An environment with one release of each framework.
pub struct Release(pub PathBuf);

impl Release {
    pub fn find(name: &str) -> Option<Self> {
        let part = if name == "frameworks" { name } else { "frameworks-releases" };
        let found = toolchain::installed(name).map(Self);
        found.or_else(|| toolchain::missing(&format!("`deploy/setup.sh {part}` installs {name}")))
    }

    pub fn python(&self) -> PathBuf {
        self.0.join("bin/python3")
    }

    fn ptxas(&self) -> PathBuf {
        let folders = fs::read_dir(self.0.join("lib")).unwrap().flatten();
        let mut paths =
            folders.map(|it| it.path().join("site-packages/triton/backends/nvidia/bin"));
        paths.find(|path| path.is_dir()).unwrap_or_default().join("ptxas")
    }
}

/// Makes tests of functions that take a [`Release`]. The first list is also in the short suite.
macro_rules! on_each_release {
    ([$($short:ident),*], [$($long:ident),*]) => {
        mod pinned {
            $(on_each_release!(@test $short "frameworks");)*
            $(on_each_release!(@test $long "frameworks" #[ignore = "long suite"]);)*
        }
        on_each_release!(@long oldest "frameworks-oldest" $($short)* $($long)*);
        on_each_release!(@long newest "frameworks-newest" $($short)* $($long)*);
    };
    (@long $module:ident $release:literal $($name:ident)*) => {
        mod $module {
            $(on_each_release!(@test $name $release #[ignore = "long suite"]);)*
        }
    };
    (@test $name:ident $release:literal $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            super::$name(&jitcache_tests::need!($crate::node::Release::find($release)));
        }
    };
}

pub struct Cluster {
    address: SocketAddr,
    _server: (Process, Sandbox),
}

impl Cluster {
    pub fn new() -> Option<Self> {
        let sandbox = Sandbox::new();
        let (server, address) = minio::start(&sandbox)?;
        Some(Self { address, _server: (server, sandbox) })
    }

    pub fn node(&self, release: &Release) -> Node {
        let mut sandbox = Sandbox::new();
        minio::admit(&mut sandbox, self.address);
        Node::with(release, sandbox, &["--remote", &format!("s3://{}/site", minio::BUCKET)])
    }
}

pub struct Node {
    pub daemon: Daemon,
    sandbox: Sandbox,
    pub python: PathBuf,
}

impl Deref for Node {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

/// What a program printed, what it really compiled, and jitcache's summary of that.
#[derive(Debug)]
pub struct Ran {
    pub stdout: String,
    pub stderr: String,
    pub compiles: Vec<String>,
    pub summary: Value,
}

impl Ran {
    pub fn count(&self, kind: &str) -> usize {
        self.compiles.iter().filter(|it| *it == kind).count()
    }

    #[track_caller]
    pub fn compiled_nothing(&self) -> &str {
        assert!(self.compiles.is_empty(), "{self:#?}");
        &self.stdout
    }
}

impl Node {
    pub fn new(release: &Release) -> Self {
        Self::with(release, Sandbox::new(), &[])
    }

    fn with(release: &Release, mut sandbox: Sandbox, flags: &[&str]) -> Self {
        fs::create_dir(sandbox.path("bin")).unwrap();
        symlink(source("frameworks/ptxas.sh"), sandbox.path("bin/ptxas")).unwrap();
        let (ptxas, calls) = (sandbox.path("bin/ptxas"), sandbox.write("calls", ""));
        sandbox.set("PATH", "/usr/bin:/bin").set("TRITON_PTXAS_PATH", &ptxas);
        sandbox.set("TRITON_PTXAS_BLACKWELL_PATH", ptxas).set("COUNTER_PTXAS", release.ptxas());
        // Or Triton 3.9 warns.
        sandbox.set("TRITON_DEFAULT_FP_FUSION", "1");
        // So that `doctor` tries no OpenCL driver.
        sandbox.set("OCL_ICD_VENDORS", "/nonexistent");
        sandbox.set("COUNTER_LOG", calls).set("JAX_PLATFORMS", "cpu").set("OMP_NUM_THREADS", "1");
        // Only for the short suite's release: Triton 3.9 reports what is left at exit as a leak.
        if release.0.ends_with("frameworks") {
            sandbox.set("COUNTER_RARE_GC", "1");
        }
        Self { daemon: sandbox.daemon_with(flags), python: release.python(), sandbox }
    }

    /// Empties the frameworks' own caches, as a new container has them.
    pub fn move_home(&mut self) {
        let home = tempfile::tempdir_in(self.root()).unwrap().keep();
        self.set("HOME", &home).set("TMPDIR", &home).set("XDG_CACHE_HOME", home.join(".cache"));
    }

    /// `jitcache run FLAGS… -- PROGRAM`, with a summary for [`Node::observe`].
    pub fn run_with(&self, flags: &[&str], program: &[&str]) -> Command {
        let mut command = self.jitcache(&["run", "--summary-file"]);
        command.arg(self.path("summary")).args(flags).arg("--").args(program);
        command
    }

    /// `work` is a workload's name and its arguments.
    pub fn script_with(&self, flags: &[&str], work: &str) -> Command {
        let mut command = self.run_with(flags, &[self.python.to_str().unwrap()]);
        command.args(arguments(work));
        command
    }

    pub fn script(&self, work: &str) -> Command {
        self.script_with(&[], work)
    }

    #[track_caller]
    pub fn run(&self, work: &str) -> Ran {
        self.observe(&mut self.script(work))
    }

    /// What `work` prints without jitcache, in a new home.
    #[track_caller]
    pub fn uncached(&self, work: &str, variables: &[(&str, &str)]) -> String {
        let home = tempfile::tempdir_in(self.root()).unwrap();
        let mut command = self.command(&self.python);
        command.args(arguments(work)).envs(variables.iter().copied());
        command.env("HOME", home.path()).env("TMPDIR", home.path()).succeed().stdout
    }

    #[track_caller]
    pub fn observe(&self, command: &mut Command) -> Ran {
        self.write("calls", "");
        let output = command.start().wait_within(3 * DEADLINE).success();
        let summary: Value =
            serde_json::from_slice(&fs::read(self.path("summary")).unwrap()).unwrap();
        assert!(
            summary["bypass_reasons"]["python-error"].is_null(),
            "{}",
            self.daemon.explanations()
        );
        self.flush();
        Ran { stdout: output.stdout, stderr: output.stderr, compiles: self.compiles(), summary }
    }

    /// Runs a program that drives others, and returns the JSON in its last line.
    #[track_caller]
    pub fn drive(&self, script: &str, jitcache: &Path, arguments: &str) -> Value {
        let mut command = self.command(&self.python);
        command.arg(source(format!("frameworks/{script}.py"))).arg(jitcache);
        let output = command.args(arguments.split(' ')).start().wait_within(AN_HOUR).success();
        println!("{}", output.stdout);
        serde_json::from_str(output.stdout.lines().last().unwrap()).unwrap()
    }

    pub fn compiles(&self) -> Vec<String> {
        fs::read_to_string(self.path("calls")).unwrap().lines().map(Into::into).collect()
    }

    fn flush(&self) {
        if self.socket().exists() && std::os::unix::net::UnixStream::connect(self.socket()).is_ok()
        {
            let mut daemon = self.daemon.connect();
            let request = FlushRequest { deadline_millis: 60_000, try_out: false };
            let left = daemon.call(daemon.admin().flush(request)).unwrap().into_inner();
            assert_eq!(left.pending_uploads, 0);
        }
    }

    #[track_caller]
    pub fn why(&self, text: &str) {
        let why = self.jitcache(&["why", "-n0"]).succeed().stdout;
        assert!(why.contains(text), "no {text:?} in\n{why}");
    }

    /// `work` on a CPU that lacks an instruction set, as far as the kernel tells.
    pub fn on_another_cpu(&self, work: &str) -> Option<Command> {
        if !rustix::process::geteuid().is_root() {
            return toolchain::missing("mounting needs root");
        }
        let real = fs::read_to_string("/proc/cpuinfo").unwrap();
        assert!(real.contains(" avx2"));
        let other = self.write("cpuinfo", real.replace(" avx2", ""));
        let script = r#"mount --bind "$0" /proc/cpuinfo && exec "$@""#;
        let mut command = self.run_with(&[], &["unshare", "--mount", "sh", "-c", script]);
        command.arg(other).arg(&self.python).args(arguments(work));
        Some(command)
    }

    /// Eight ranks start cold, each in a home of its own. The first is killed in the middle of its
    /// first compile. Returns what the others printed, and all that was compiled.
    pub fn eight_ranks(&mut self, work: &str) -> (Vec<String>, Vec<String>) {
        self.write("calls", "");
        let mut first = self.cached(&self.python);
        let mut first = first.args(arguments(work)).env("COUNTER_STALL", self.root()).start();
        first.wait_for("it compiles", |_| !self.compiles().is_empty());
        let start = |_| {
            self.move_home();
            self.cached(&self.python).args(arguments(work)).start()
        };
        let mut others = Vec::from_iter((1..8).map(start));
        others[0].wait_for("the others wait", |_| self.daemon.stats().waiters >= 7);
        assert_eq!(self.compiles().len(), 1);
        self.write("calls", "");
        drop(first);
        let outputs = others.iter_mut().map(|rank| rank.wait().success().stdout);
        (outputs.collect(), self.compiles())
    }
}

pub fn arguments(work: &str) -> Vec<String> {
    let mut words = Vec::from_iter(work.split(' ').map(String::from));
    words[0] = source(format!("frameworks/{}.py", words[0])).display().to_string();
    words
}
