//! A machine with a release and today's version, and a program for each kind of entry.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel, spirv_with_constant};
use jitcache_tests::released::{self, Version};
use jitcache_tests::{Rig, Run};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Spirv,
    CApi,
    Source,
}

pub const KINDS: [Kind; 3] = [Kind::Spirv, Kind::CApi, Kind::Source];

pub struct Site {
    pub rig: Rig,
    pub runtime: Runtime,
    versions: [Version; 2],
    spirv: String,
    /// The release's C example, compiled against the release's header.
    embed: PathBuf,
}

impl Site {
    pub fn new(release: &str) -> Option<Self> {
        let (runtime, old) = (Runtime::intel()?, Version::of(release)?);
        let embed = runtime
            .workload(released::source("examples/embed/embed.c")?)
            .arg("-I")
            .arg(released::source("runtime-shim/shim/include")?)
            .args(["-lOpenCL", "-L"])
            .args([old.0.as_os_str(), "-ljitcache".as_ref()])
            .build();
        let (rig, spirv) = (runtime.rig(), spirv_with_constant()?);
        rig.write("work/a/part.h", "#define VALUE 1\n");
        Some(Self { rig, runtime, versions: [old, Version::today()], spirv, embed })
    }

    pub fn version(&self, age: Age) -> &Version {
        &self.versions[age as usize]
    }

    /// Stops the daemon, and starts one of this age on the same store.
    pub fn switch_daemon(&mut self, age: Age, flags: &[&str]) {
        self.rig.daemon.terminate().success();
        self.rig.daemon = self.version(age).daemon(&self.rig, flags);
    }

    /// The same on an empty store, as another node has.
    pub fn new_node(&mut self, age: Age, flags: &[&str]) {
        self.rig.daemon.terminate().success();
        fs::remove_dir_all(self.rig.store()).unwrap();
        self.rig.daemon = self.version(age).daemon(&self.rig, flags);
    }

    pub fn jitcache(&self, age: Age, arguments: &[&str]) -> Command {
        self.version(age).jitcache(&self.rig, arguments)
    }

    #[track_caller]
    pub fn json(&self, age: Age, command: &str) -> Value {
        self.jitcache(age, &[command, "--json"]).succeed().json()
    }

    #[track_caller]
    pub fn keys(&self, age: Age) -> Vec<String> {
        let listed = self.json(age, "ls");
        let keys = listed.as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap().into());
        let mut keys = Vec::from_iter(keys);
        keys.sort();
        keys
    }

    /// The source's binary is large enough to be a file of its own.
    pub fn command(&self, age: Age, kind: Kind) -> Command {
        let mut command = self.version(age).cached(&self.rig, self.runtime.program("compute"));
        match kind {
            Kind::Spirv => command.args(["-c", "11", &self.spirv]),
            Kind::Source => {
                let mut random = fastrand::Rng::with_seed(0);
                let table: String = (0..10_000).map(|_| format!("{},", random.u32(..))).collect();
                let prelude = "#include \"a/part.h\"\n";
                let code = kernel("VALUE + t[get_global_id(0)]");
                command
                    .args(["-o", "-I."])
                    .arg(format!("{prelude}constant uint t[] = {{0,{table}}};{code}"))
            }
            Kind::CApi => {
                command = self.rig.command(&self.embed);
                command.env("LD_LIBRARY_PATH", &self.version(age).0)
            }
        };
        command
    }

    /// Runs a kind's program, checks its result, and says whether it compiled nothing.
    #[track_caller]
    pub fn hits(&self, age: Age, kind: Kind) -> bool {
        let (output, calls) = self.rig.observe(&mut self.command(age, kind));
        let expected = match kind {
            Kind::Spirv => "11\n",
            Kind::CApi if calls.compiles() == 0 => "hit: 42\n",
            Kind::CApi => "miss: 42\n",
            Kind::Source => "1\n",
        };
        assert_eq!((&*output.stdout, &*output.stderr), (expected, ""), "{age:?} {kind:?}");
        calls.compiles() == 0
    }
}
