//! Whole processes, launcher included. No counter is loaded: a run that compiled would show.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use jitcache_tests::{
    Run, Sandbox, Workload,
    cuda::Toolkit,
    gpu::in_new_home,
    minio::{self, Fault, Relay},
    opencl::Runtime,
    product, source, toolchain,
};

use crate::{
    measure::{Samples, interleave, wall},
    report::{Report, Target},
};

/// A machine whose only OpenCL driver is `driver`, and where `jitcache run` starts the daemon.
fn machine(driver: &Path) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("OCL_ICD_VENDORS", driver).unset("JITCACHE_ENDPOINT");
    sandbox
}

fn intel() -> Sandbox {
    let mut sandbox = machine(&Runtime::intel().unwrap().driver);
    sandbox.set("ONEAPI_DEVICE_SELECTOR", "opencl:cpu");
    sandbox
}

fn heavy_sycl() -> PathBuf {
    let prefix = toolchain::part("sycl").unwrap();
    Workload::sycl(&prefix, product::checkout().join("examples/pendulum.cpp")).build()
}

fn with_dpcpp_cache(sandbox: &Sandbox, program: impl AsRef<OsStr>) -> Command {
    let mut command = sandbox.command(program);
    command.env("SYCL_CACHE_PERSISTENT", "1").env("SYCL_CACHE_DIR", sandbox.path("dpcpp"));
    command
}

/// Runs each until it is warm, then in turns.
fn warm(rounds: usize, mut ours: Command, mut peer: Command) -> Samples {
    interleave(2, || wall(&mut ours), || wall(&mut peer));
    interleave(rounds, || wall(&mut ours), || wall(&mut peer))
}

fn with_argument(mut command: Command, argument: &Path) -> Command {
    command.arg(argument);
    command
}

pub fn warm_sycl(report: &mut Report) {
    let (sandbox, program) = (intel(), heavy_sycl());
    let samples = warm(201, sandbox.cached(&program), with_dpcpp_cache(&sandbox, &program));
    report.row(
        "Warm SYCL program, 12 heavy kernels",
        "DPC++'s cache, warm",
        Target::AtMost(1.02),
        samples,
    );
}

pub fn warm_dpnp(report: &mut Report) {
    let prefix = toolchain::part("dpnp").unwrap();
    let mut sandbox = machine(Path::new("/nonexistent"));
    sandbox.set("OCL_ICD_FILENAMES", prefix.join("lib/libintelocl.so"));
    sandbox.set("LD_LIBRARY_PATH", prefix.join("lib"));
    let (python, script) = (prefix.join("bin/python"), source("python/dpnp_arrays.py"));
    let commands = [sandbox.cached(&python), with_dpcpp_cache(&sandbox, &python)];
    let [ours, peer] = commands.map(|command| with_argument(command, &script));
    report.row("Warm dpnp", "DPC++'s cache, warm", Target::AtMost(1.02), warm(61, ours, peer));
}

/// A machine with PoCL and its cache, and two programs, each with its arguments.
fn on_pocl() -> (Sandbox, [(&'static str, Vec<PathBuf>); 2]) {
    let runtime = Runtime::pocl().unwrap();
    let mut sandbox = machine(&runtime.driver);
    sandbox.unset("POCL_KERNEL_CACHE").set("LD_LIBRARY_PATH", runtime.prefix.unwrap().join("lib"));
    let python = toolchain::part("pyopencl").unwrap().join("bin/python");
    let pyopencl = vec![python, source("python/pyopencl_arrays.py")];
    (sandbox, [("CLBlast", vec!["/usr/bin/clblast_test_xaxpy".into()]), ("pyopencl", pyopencl)])
}

pub fn warm_pocl(report: &mut Report) {
    let (sandbox, programs) = on_pocl();
    for (name, words) in programs {
        let (mut ours, mut peer) = (sandbox.cached(&words[0]), sandbox.command(&words[0]));
        ours.args(&words[1..]).env("POCL_CACHE_DIR", sandbox.path("pocl"));
        peer.args(&words[1..]);
        let case = format!("Warm {name} on PoCL");
        report.row(&case, "its own caches, warm", Target::AtMost(1.05), warm(11, ours, peer));
    }
}

/// Each run has an empty cache of PoCL's, and one with jitcache has a running daemon.
pub fn cold_pocl(report: &mut Report) {
    let (sandbox, programs) = on_pocl();
    for (name, words) in programs {
        let fresh = |mut command: Command| {
            command.args(&words[1..]);
            in_new_home(&sandbox, command)
        };
        let samples = first_runs(15, &sandbox, fresh, &words[0]);
        report.row(&format!("Cold {name} on PoCL"), "no cache", Target::AtMost(1.1), samples);
    }
}

/// Each round is a new sandbox: no daemon, no store and no remembered hashes.
pub fn new_node(report: &mut Report) {
    let (site, program) = (Sandbox::new(), heavy_sycl());
    let (_server, address) = minio::start(&site).unwrap();
    let relay = Relay::to(address);
    let node = || {
        let mut node = intel();
        minio::admit(&mut node, relay.address);
        node.set("JITCACHE_REMOTE", format!("s3://{}", minio::BUCKET));
        node
    };
    let (ours, own) = (|| wall(&mut node().cached(&program)), node());
    let warm = || wall(&mut own.cached(&program));
    _ = (warm(), ours());
    let (case, against) = ("SYCL program on a new node", "the same, warm on its own node");
    report.row(case, against, Target::AtMost(1.3), interleave(21, ours, warm));
    relay.inject(Fault::Delay(Duration::from_millis(30)));
    let samples = interleave(5, ours, || wall(&mut with_dpcpp_cache(&intel(), &program)));
    report.row(&format!("{case}, store at 30 ms"), "no cache", Target::None, samples);
}

/// The CPU time of all children that have been waited for.
fn children_seconds() -> f64 {
    ticks_in("self", 13)
}

/// The sum of a user time and the system time after it, `index` fields after a process's name.
fn ticks_in(process: &str, index: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(index).take(2);
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// The CPU time of eight at once.
fn eight(mut command: Command) -> f64 {
    let before = children_seconds();
    let children: Vec<_> = (0..8).map(|_| command.stdout(Stdio::null()).spawn().unwrap()).collect();
    children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    children_seconds() - before
}

pub fn eight_cold(report: &mut Report) {
    let program = heavy_sycl();
    let ours = || {
        let sandbox = intel();
        let applications = eight(sandbox.cached(&program));
        let daemon = sandbox.jitcache(&["stats", "--json"]).succeed().json()["pid"].to_string();
        applications + ticks_in(&daemon, 11)
    };
    let samples = interleave(3, ours, || eight(with_dpcpp_cache(&intel(), &program)));
    let case = "8 cold SYCL processes, total CPU time";
    report.row(case, "DPC++'s cache", Target::AtMost(1.0 / 6.0), samples);
}

/// A program that has never run, on a machine that has run others.
fn first_runs(
    rounds: usize,
    sandbox: &Sandbox,
    command: impl Fn(Command) -> Command,
    program: &Path,
) -> Samples {
    wall(&mut command(sandbox.cached(program)));
    let ours = || {
        sandbox.jitcache(&["clear"]).succeed();
        wall(&mut command(sandbox.cached(program)))
    };
    interleave(rounds, ours, || wall(&mut command(sandbox.command(program))))
}

pub fn cold(report: &mut Report) {
    let samples = first_runs(11, &intel(), |command| command, &heavy_sycl());
    report.row(
        "Cold SYCL program on Intel's CPU runtime",
        "no cache",
        Target::AtMost(1.03),
        samples,
    );

    let toolkit = Toolkit::new(13).unwrap();
    let mut sandbox = toolkit.sandbox();
    sandbox.unset("JITCACHE_ENDPOINT");
    let text = fs::read_to_string(source("cuda/series.cu")).unwrap();
    let compile = |mut command: Command| {
        let headers = format!("-I{}", toolkit.runtime("include"));
        command.args(["-o", "-arch=sm_90", "-o", &headers, &text]);
        command
    };
    let samples = first_runs(31, &sandbox, compile, &toolkit.linked("nvrtc"));
    report.row("Cold NVRTC compile", "no cache", Target::AtMost(1.03), samples);
}
