//! The preloaded shim: it serves OpenCL where the loader has no layers, and harms nobody.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel, spirv_with_constant};
use jitcache_tests::{
    Rig, Run, Sandbox, Workload, assert_same_lines, need, on_each_runtime, toolchain,
};

on_each_runtime!(; served_by_either_path_once, queries_without_the_layer);

/// `jitcache run`, less one of the two variables that bring the shim in.
fn without(variable: &str, rig: &Rig, program: impl AsRef<OsStr>) -> Command {
    let mut command = rig.cached("env");
    command.args(["-u", variable]).arg(program);
    command
}

fn served_by_either_path_once(runtime: &Runtime) {
    let by_dlsym = runtime.workload("opencl/compute.c").arg("-DVIA_DLSYM").build();
    for program in [runtime.program("compute"), by_dlsym] {
        let rig = runtime.rig();
        rig.write("work/value.h", "#define VALUE 5\n");
        let source = "#include \"value.h\"\n".to_owned() + &kernel("VALUE");
        assert_eq!(rig.miss(without("OPENCL_LAYERS", &rig, &program).arg(&source)), "5");
        assert_eq!(rig.hit(without("OPENCL_LAYERS", &rig, &program).arg(&source)), "5");
        assert_eq!(rig.hit(rig.cached(&program).arg(&source)), "5");
        assert_eq!(rig.miss(rig.cached(&program).arg(kernel("6"))), "6");
        assert_eq!(rig.hit(without("LD_PRELOAD", &rig, &program).arg(kernel("6"))), "6");
        let stats = rig.daemon.stats();
        let counters = stats.counters.unwrap();
        assert_eq!((counters.misses, stats.entries, counters.hits), (2, 2, 3));
        assert!(counters.bypasses.is_empty(), "{counters:?}");
    }
}

fn queries_without_the_layer(runtime: &Runtime) {
    let (queries, module) = (runtime.program("queries"), need!(spirv_with_constant()));
    for scenario in ["compile_and_link", "lifetime", "specialization"] {
        let queries = queries.to_str().unwrap();
        runtime.rig().caches("env", &["-u", "OPENCL_LAYERS", queries, scenario, &module]);
    }
}

#[test]
fn a_layer_alone_sees_includes() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let source = "#include \"value.h\"\n".to_owned() + &kernel("VALUE");
    for value in ["5", "6"] {
        rig.write("work/value.h", format!("#define VALUE {value}\n"));
        let command = || without("LD_PRELOAD", &rig, runtime.program("compute"));
        assert_eq!(rig.miss(command().arg(&source)), value);
        assert_eq!(rig.hit(command().arg(&source)), value);
    }
}

/// Runs a program with and without the shim. Status and streams must agree. Returns the output.
#[track_caller]
fn unchanged(sandbox: &Sandbox, program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let plain = sandbox.command(&program).args(arguments).finish();
    let shimmed = sandbox.cached(&program).args(arguments).finish();
    assert_eq!((shimmed.status, &shimmed.stderr), (plain.status, &plain.stderr), "{shimmed}");
    assert_same_lines("shimmed", &plain.stdout, &shimmed.stdout);
    plain.stdout
}

fn plain_rig() -> Rig {
    Rig::new(Sandbox::new())
}

#[test]
fn shells() {
    let script = "umask 027; echo text >file; stat -c %a file; cat file absent | (tr a-z A-Z); \
                  rm file; ls /proc/self/fd >&2; test -d . && yes | head -n 1; exit 3";
    for shell in ["sh", "bash"] {
        assert_eq!(unchanged(&plain_rig(), shell, &["-c", script]), "640\nTEXT\ny\n");
    }
}

#[test]
fn python() {
    let python = need!(toolchain::file("/usr/bin/python3", "debugger"));
    let script = "
import ctypes, multiprocessing, os, sqlite3, subprocess
print([hasattr(ctypes.CDLL(None), name) for name in ('getpid', 'cuInit', 'clBuildProgram')])
print(len(os.listdir('/proc/self/task')), subprocess.check_output(['echo', 'child']))
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))";
    let expected = "[True, False, False]\n1 b'child\\n'\n[1, 2]\n";
    assert_eq!(unchanged(&plain_rig(), python, &["-c", script]), expected);
}

fn lookups() -> PathBuf {
    Workload::c("preload/lookups.c").arg("-ldl").build()
}

#[test]
fn a_probe_finds_no_gpu_library() {
    let names = [
        "clGetPlatformIDs",
        "clBuildProgram",
        "clCreateKernel",
        "clGetExtensionFunctionAddressForPlatform",
        "cuInit",
        "cuGetProcAddress",
        "cuGetProcAddress_v2",
        "cuModuleLoadData",
        "cuLibraryLoadData",
        "nvrtcCompileProgram",
        "nvJitLinkCreate",
        "zeModuleCreate",
    ];
    let output = unchanged(&plain_rig(), lookups(), &names);
    assert_eq!(output.matches("found 0, error 1").count(), 4 * names.len(), "{output}");
}

fn interposer(name: &str) -> String {
    let library = Workload::c("preload/interposer.c").arg(format!("-DNAME=\"{name}\"")).arg("-ldl");
    library.shared(&format!("lib{name}.so")).build().display().to_string()
}

#[test]
fn rtld_next_starts_after_its_caller() {
    let mut rig = plain_rig();
    let (first, second) = (interposer("first"), interposer("second"));
    rig.set("LD_PRELOAD", format!("{first} {second}"));
    let output = unchanged(&rig, lookups(), &["puts", "open", "absent"]);
    assert!(output.contains(&format!("first passes on to {second}\nsecond passes on to /")));
}

#[test]
fn a_second_dlsym_interposer() {
    let runtime = need!(Runtime::intel());
    let hook =
        Workload::c("preload/dlsym_hook.c").args(["-O2", "-ldl"]).shared("libhook.so").build();
    let by_dlsym = runtime.workload("opencl/compute.c").arg("-DVIA_DLSYM").build();
    for order in ["$LD_PRELOAD $0", "$0 $LD_PRELOAD"] {
        let rig = runtime.rig();
        let script = format!("LD_PRELOAD=\"{order}\" exec \"$@\"");
        let hooked = ["-c", &script, hook.to_str().unwrap()];
        let lookups = lookups();
        let arguments =
            [&hooked[..], &[lookups.to_str().unwrap(), "hooked_answer", "puts"]].concat();
        assert!(unchanged(&rig, "sh", &arguments).contains("hooked_answer in default: found 1"));
        let source = kernel("5");
        let arguments = [&hooked[..], &[by_dlsym.to_str().unwrap(), &source]].concat();
        assert_eq!(rig.caches("sh", &arguments), "5");
    }
}

#[test]
fn address_sanitizer() {
    let rig = plain_rig();
    let program = Workload::c("preload/overflow.c").arg("-fsanitize=address").build();
    assert_eq!(unchanged(&rig, &program, &[]), "0\n");
    let report = rig.cached(&program).arg("overflow").finish();
    assert!(report.stderr.contains("AddressSanitizer: heap-buffer-overflow"), "{report}");
}

fn sanitized(runtime: &Runtime) -> (Rig, PathBuf) {
    let mut rig = runtime.rig();
    // The driver's leaks are not ours.
    rig.set("ASAN_OPTIONS", "detect_leaks=0");
    let program = runtime.workload("opencl/compute.c").args(["-fsanitize=address", "-lOpenCL"]);
    (rig, program.build())
}

#[test]
fn an_address_sanitizer_build_is_served() {
    let (rig, program) = sanitized(&need!(Runtime::intel()));
    for value in ["5", "6"] {
        rig.write("work/value.h", format!("#define VALUE {value}\n"));
        let source = "#include \"value.h\"\n".to_owned() + &kernel("VALUE");
        assert_eq!(rig.caches(&program, &[&source]), value);
    }
}

/// The sanitizer would abort in PoCL's code for loading a binary.
#[test]
fn an_address_sanitizer_build_gets_no_binary_from_pocl() {
    let runtime = need!(Runtime::pocl());
    let (rig, program) = sanitized(&runtime);
    rig.miss(rig.cached(runtime.program("compute")).arg(kernel("5")));
    assert_eq!(rig.miss(rig.cached(program).arg(kernel("5"))), "5");
    assert_eq!(rig.daemon.stats().counters.unwrap().bypasses["sanitizer"], 1);
}

#[test]
fn gdb() {
    let runtime = need!(Runtime::intel());
    let (rig, gdb) = (runtime.rig(), need!(toolchain::file("/usr/bin/gdb", "debugger")));
    let debug = || {
        let mut command = rig.cached(&gdb);
        command.args(["-nx", "-batch", "-iex", "set auto-solib-add off", "-ex", "break main"]);
        command.args(["-ex", "run", "-ex", "continue", "--args"]);
        command.arg(runtime.program("compute")).arg(kernel("5").trim_end());
        command
    };
    for output in [rig.miss(&mut debug()), rig.hit(&mut debug())] {
        let expected = ["Breakpoint 1, ", "\n5\n", "exited normally"];
        assert!(expected.iter().all(|text| output.contains(text)), "{output}");
    }
}

/// `make hooks` mends a difference.
#[test]
fn the_stub_exports_what_the_shim_hooks() {
    let sandbox = Sandbox::new();
    sandbox.jitcache(&["write-stub", "."]).succeed();
    let hooks = |library: PathBuf| {
        let mut nm = sandbox.command("nm");
        let names = nm.args(["--dynamic", "--defined-only"]).arg(library).succeed().stdout;
        let is_hook =
            |name: &&str| !["jitcache_", "dlsym", "Layer"].iter().any(|part| name.contains(part));
        let names = names.lines().filter_map(|line| Some(line.split_once(" T ")?.1));
        names.filter(is_hook).collect::<Vec<_>>().join("\n")
    };
    let stub = hooks(sandbox.path("work/jitcache-preload/libjitcache-preload.so"));
    assert!(stub.contains("clBuildProgram"));
    assert_same_lines("the stub", &hooks(jitcache_tests::product::shim()), &stub);
}
