//! The product for aarch64, under an emulator. `make build-aarch64` builds it.

use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::cuda::kernel;
use jitcache_tests::{Daemon, Rig, Run, Sandbox, Workload, need, product, toolchain};

struct Arm {
    rig: Rig,
    emulator: PathBuf,
    tools: PathBuf,
    built: PathBuf,
    nvrtc: PathBuf,
}

impl Arm {
    fn new() -> Option<Self> {
        let emulator = toolchain::file("/usr/bin/qemu-aarch64-static", "aarch64")?;
        let (tools, mut sandbox) = (toolchain::part("aarch64")?, Sandbox::new());
        let nvrtc = toolchain::part("aarch64-cuda")?.join("packages/nvidia/cu13");
        let built = product::checkout().join("target/aarch64/aarch64-unknown-linux-gnu/debug");
        sandbox.set("QEMU_LD_PREFIX", tools.join("aarch64-conda-linux-gnu/sysroot"));
        sandbox.set("LD_LIBRARY_PATH", nvrtc.join("lib"));
        sandbox.set("COUNTER_LOG", sandbox.path("calls"));
        let mut daemon = sandbox.command(&emulator);
        daemon.arg(built.join("jitcached")).args(sandbox.daemon_command().get_args());
        let rig = Rig { daemon: Daemon::start(daemon, sandbox.socket()), sandbox };
        Some(Self { rig, emulator, tools, built, nvrtc })
    }

    fn workload(&self, main: &str) -> Workload {
        let compiler = self.tools.join("bin/aarch64-conda-linux-gnu-gcc");
        Workload::new(compiler, main).args(["-O2", "-pthread", "-ldl"])
    }

    fn nvrtc_program(&self) -> Workload {
        self.workload("cuda/nvrtc.c").arg("-isystem").arg(self.nvrtc.join("include"))
    }

    fn plain(&self, program: &Path) -> Command {
        let mut command = self.rig.command(&self.emulator);
        command.arg(program);
        command
    }

    /// The emulated command starts another emulator, which hands `LD_PRELOAD` to its program.
    fn cached(&self, program: &Path) -> Command {
        let mut command = self.plain(&self.built.join("jitcache"));
        command.args(["run", "--"]).arg(&self.emulator).arg(program);
        command
    }

    fn preload(&mut self, libraries: &[&Path]) {
        self.rig.set("LD_PRELOAD", std::env::join_paths(libraries).unwrap());
    }
}

#[test]
#[ignore = "long suite"]
fn nvrtc_is_served_when_linked_or_opened_and_an_edited_header_is_noticed() {
    let mut arm = need!(Arm::new());
    arm.preload(&[&arm.workload("counter/cuda.c").shared("libcounter.so").build()]);
    let library = arm.nvrtc.join("lib/libnvrtc.so.13");
    let linked = arm.nvrtc_program().arg(&library).build();
    let opening = arm.nvrtc_program().arg("-DBY_DLSYM").build();
    let source = "#include \"value.h\"\n".to_owned() + &kernel("VALUE");
    for value in [1234, 5678] {
        arm.rig.write("work/value.h", format!("#define VALUE {value}\n"));
        let expected = arm.rig.miss(arm.plain(&linked).arg(&source));
        assert!(expected.contains(&format!(", {value};")), "{expected}");
        assert_eq!(arm.rig.miss(arm.cached(&linked).arg(&source)), expected);
        assert_eq!(arm.rig.hit(arm.cached(&linked).arg(&source)), expected);
        assert_eq!(
            arm.rig.hit(arm.cached(&opening).arg("-L").arg(&library).arg(&source)),
            expected
        );
    }
}

#[test]
#[ignore = "long suite"]
fn a_trampoline_keeps_the_caller_and_a_probe_finds_nothing() {
    let mut arm = need!(Arm::new());
    let interposer = |name: &str| {
        let library = arm.workload("preload/interposer.c").arg(format!("-DNAME=\"{name}\""));
        library.shared(&format!("lib{name}.so")).build()
    };
    let [first, second] = ["first", "second"].map(interposer);
    let hook = arm.workload("preload/dlsym_hook.c").shared("libhook.so").build();
    let [lookups, weak] = ["preload/lookups.c", "harm/weak.c"].map(|it| arm.workload(it).build());
    let names = ["puts", "absent", "hooked_answer", "clBuildProgram", "nvrtcCompileProgram"];
    for (libraries, program, expected) in [
        (&[&*first, &second][..], &lookups, format!("first passes on to {}", second.display())),
        (&[&hook], &lookups, "hooked_answer in default: found 1".into()),
        (&[], &lookups, "clBuildProgram in default: found 0, error 1".into()),
        (&[], &weak, String::new()),
    ] {
        arm.preload(libraries);
        let plain = arm.plain(program).args(names).succeed();
        let cached = arm.cached(program).args(names).succeed();
        assert!(plain.stdout.contains(&expected), "{plain}");
        assert_eq!((cached.stdout, cached.stderr), (plain.stdout, plain.stderr));
    }
}

#[test]
#[ignore = "long suite"]
fn a_trampoline_passes_every_argument_on() {
    let arm = need!(Arm::new());
    let library =
        arm.workload("preload/arguments.c").arg("-DLIBRARY").shared("libhiprtc.so").build();
    let program = arm.workload("preload/arguments.c").arg(&library).build();
    for disabled in ["0", "1"] {
        let output = arm.cached(&program).env("JITCACHE_DISABLE", disabled).succeed();
        assert_eq!(output.stdout, "1 2 0 4 0 6 7 8\n9\n");
    }
}
