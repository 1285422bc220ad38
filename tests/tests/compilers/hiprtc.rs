//! hipRTC, which needs no GPU.

use std::path::PathBuf;
use std::process::Command;

use jitcache_tests::builder::hip_counter;
use jitcache_tests::cuda::{self, kernel};
use jitcache_tests::entries;
use jitcache_tests::gpu::in_new_home;
use jitcache_tests::{Rig, Run, Sandbox, Workload, need, toolchain};

const TARGET: [&str; 2] = ["-o", "--offload-arch=gfx90a"];
/// Without the random id in it, the code is the same from one compile to the next.
const STEADY: [&str; 4] = [TARGET[0], TARGET[1], "-o", "-fuse-cuid=none"];

struct Hip {
    rig: Rig,
    linked: PathBuf,
}

fn workload() -> Workload {
    Workload::c("hip/hiprtc.c").depends_on("cuda/host.h")
}

impl Hip {
    fn new() -> Option<Self> {
        let (folder, mut sandbox) = (toolchain::part("hip")?.join("lib"), Sandbox::new());
        sandbox.set("LD_LIBRARY_PATH", &folder);
        sandbox.set("LD_PRELOAD", hip_counter());
        let linked = workload().arg(folder.join("libhiprtc.so.6")).library_folder(&folder).build();
        Some(Self { rig: Rig::new(sandbox), linked })
    }

    /// The compiler is real, and only the device that it asks for is made up.
    fn with_gpu(name: &str) -> Option<Self> {
        let mut hip = Self::new()?;
        let runtime = Workload::c("hip/runtime.c").arg("-Wl,-soname,libamdhip64.so");
        let both = [hip_counter(), runtime.shared("libamdhip64.so").build()];
        hip.rig.set("LD_PRELOAD", std::env::join_paths(both).unwrap()).set("FAKE_GPU", name);
        Some(hip)
    }

    fn cached(&self, arguments: &[&str]) -> Command {
        let mut command = in_new_home(&self.rig, self.rig.cached(&self.linked));
        command.args(STEADY).args(arguments);
        command
    }

    fn plain(&self, arguments: &[&str]) -> String {
        self.rig.miss(self.rig.command(&self.linked).args(STEADY).args(arguments))
    }
}

#[test]
fn a_second_process_compiles_nothing_from_either_library() {
    let Hip { rig, linked } = need!(Hip::new());
    let source = "#include \"given.h\"\ntemplate <class T> __global__ void k(T *p) { *p = N; }";
    let arguments = [&STEADY[..], &["-H", "#define N 5", "-e", "k<int>", source]].concat();
    let output = rig.caches(linked, &arguments);
    assert!(output.starts_with("compiled: 0\n_Z1kIiEvPT_"), "{output}");
    let opening = workload().args(["-DBY_DLSYM", "-ldl"]).build();
    assert_eq!(
        rig.hit(rig.cached(&opening).args(["-L", "libhiprtc.so.6"]).args(&arguments)),
        output
    );
    assert_eq!(
        rig.caches(opening, &[&["-L", "libamdhip64.so.6"], &arguments[..]].concat()),
        output
    );
}

#[test]
fn bitcode_and_a_log_are_those_of_the_first_compile() {
    let (hip, source) = (need!(Hip::new()), format!("#warning hello\n{}", kernel("5")));
    let arguments = ["-o", "-fgpu-rdc", &source];
    let first = hip.rig.miss(&mut hip.cached(&arguments));
    assert!(first.contains("warning: hello") && first.contains("BC\\c0\\de"), "{first}");
    assert_eq!(hip.rig.hit(&mut hip.cached(&arguments)), first);
}

#[test]
fn headers_and_variables_count() {
    let (hip, source) = (need!(Hip::new()), format!("#include <value.h>\n{}", kernel("VALUE")));
    let run = |variables: &[(&str, &str)]| {
        let command = || {
            let mut command = hip.cached(&[&source]);
            command.env("CPATH", "one").envs(variables.iter().copied());
            command
        };
        let output = hip.rig.miss(&mut command());
        assert_eq!(hip.rig.hit(command().env("PATH", "/bin")), output, "{variables:?}");
        output
    };
    let expected = |value| hip.plain(&[&kernel(value)]);
    hip.rig.write("work/two/value.h", "#define VALUE 7\n");
    for value in ["5", "6"] {
        hip.rig
            .write("work/one/value.h", format!("#ifndef VALUE\n#define VALUE {value}\n#endif\n"));
        assert_eq!(run(&[]), expected(value));
    }
    assert_eq!(run(&[("CPATH", "two")]), expected("7"));
    assert_eq!(run(&[("HIPRTC_COMPILE_OPTIONS_APPEND", "-DVALUE=7")]), expected("7"));
    run(&[("GPU_ENABLE_WGP_MODE", "0")]);
}

#[test]
fn what_cannot_be_keyed_is_left_to_the_library() {
    let (hip, source) = (need!(Hip::new()), kernel("5"));
    hip.rig.cached(&hip.linked).arg(&source).finish();
    hip.rig.miss(&mut hip.cached(&[&kernel("__TIME__[*out]")]));
    let bypasses = hip.rig.daemon.stats().counters.unwrap().bypasses;
    assert!(
        ["hidden-input", "time-macro"].iter().all(|it| bypasses.contains_key(*it)),
        "{bypasses:?}"
    );
    hip.rig.miss(&mut hip.cached(&[&source]));
    let late = ["-l", "value", &source];
    assert_eq!(hip.rig.miss(&mut hip.cached(&late)), hip.plain(&late));
}

#[test]
fn a_recording_is_replayed_and_the_doctor_sees_a_hit() {
    let (hip, source) = (need!(Hip::new()), kernel("5"));
    let rig = &hip.rig;
    rig.miss(hip.cached(&[&source]).env("JITCACHE_RECORD", "1"));
    cuda::remove_binaries(rig);
    rig.miss(&mut rig.jitcache(&["prewarm", "--recorded"]));
    rig.hit(&mut hip.cached(&[&source]));

    let report = rig.jitcache(&["doctor"]).env("OCL_ICD_VENDORS", rig.path("work")).finish().stdout;
    assert!(
        report.lines().any(|it| it.contains("hipRTC") && it.ends_with("then a hit")),
        "{report}"
    );
}

#[test]
fn an_audit_finds_a_stale_entry_and_sees_past_the_random_id() {
    let (Hip { rig, linked }, [five, six, seven]) =
        (need!(Hip::new()), ["5", "6", "7"].map(kernel));
    let both = [&five, &six].map(|source| [&STEADY[..], &[source]].concat());
    entries::finds_a_stale_entry(&rig, "hiprtc/compile", &linked, [&both[0], &both[1]]);

    let first = rig.miss(rig.cached(&linked).args(TARGET).arg(&seven));
    let (second, [_, alarms, _]) =
        entries::audit(&rig, entries::audited(&rig, &linked).args(TARGET).arg(&seven));
    assert!(first != second && alarms == 0, "{}", rig.daemon.explanations());
}

#[test]
fn without_a_target_the_current_device_counts() {
    let (mut hip, source) = (need!(Hip::with_gpu("gfx90a")), kernel("5"));
    for gpu in ["gfx90a", "gfx90a:xnack-"] {
        hip.rig.set("FAKE_GPU", gpu);
        let output = hip.rig.caches(&hip.linked, &["-o", "-fuse-cuid=none", &source]);
        assert!(output.contains(&format!("amdhsa--{gpu}")), "{output}");
    }
}

#[test]
fn a_link_depends_on_its_inputs_its_options_and_the_device() {
    let mut hip = need!(Hip::with_gpu("gfx90a"));
    let folder = need!(toolchain::part("hip")).join("lib");
    let link = Workload::c("hip/link.c").depends_on("cuda/host.h");
    let link = link.arg(folder.join("libhiprtc.so.6")).library_folder(&folder).build();
    let caller = "__device__ int f();\n".to_owned() + &kernel("f()");
    for (name, source) in [
        ("k", &caller[..]),
        ("5", "__device__ int f() { return 5; }"),
        ("6", "__device__ int f() { return 6; }"),
    ] {
        let mut compile = hip.rig.command(&hip.linked);
        compile.args(TARGET).args(["-o", "-fgpu-rdc", source]).env("SAVE_PREFIX", name).succeed();
    }
    let mut outputs = std::collections::BTreeSet::new();
    for (gpu, arguments) in [
        ("gfx90a", "k.Bitcode 5.Bitcode"),
        ("gfx90a", "k.Bitcode 6.Bitcode"),
        ("gfx90a", "-O0 k.Bitcode 6.Bitcode"),
        ("gfx90a", "-o -O0 k.Bitcode 5.Bitcode"),
        ("gfx90a:xnack-", "k.Bitcode 5.Bitcode"),
    ] {
        hip.rig.set("FAKE_GPU", gpu).set("JITCACHE_RECORD", "1");
        let output = hip.rig.caches(&link, &Vec::from_iter(arguments.split(' ')));
        assert!(output.starts_with("linked: 0\n\\7fELF") && outputs.insert(output), "{arguments}");
    }
    let (rig, both) = (&hip.rig, ["k.Bitcode", "5.Bitcode"]);
    cuda::remove_binaries(rig);
    rig.miss(&mut rig.jitcache(&["prewarm", "--recorded"]));
    rig.hit(rig.cached(&link).args(["-o", "-O0"]).args(both));

    assert_eq!(rig.compare(&link, &["-l", both[0], both[1]]).1.compiles(), 1);
    assert!(!rig.compare(&link, &both[..1]).0.starts_with("linked: 0"));
}
