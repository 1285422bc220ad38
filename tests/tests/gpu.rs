//! `make test-gpu`: a real NVIDIA GPU, with default settings and the vendors' caches empty on every
//! run.

use std::{ffi::OsStr, fs, path::PathBuf};

use jitcache_image::Binary;
use jitcache_tests::entries;
use jitcache_tests::gpu::{self, PTX_ONLY, in_new_home, nvcc, script};
use jitcache_tests::{
    Calls, Rig, Run, Workload, assert_same_lines, cuda, files_under, opencl, source,
};

const VARIABLES: &str = "on the device: 23\n23 123 1001 5\non the device: 14\n14 14 1002 5";
const TOTAL: &str = "total 42, up to 1024 threads";

fn rig() -> Rig {
    let mut sandbox = gpu::sandbox();
    sandbox.set("LD_PRELOAD", cuda::counter());
    Rig::new(sandbox)
}

/// Runs a program uncached, cold and warm, which must all print the same. Returns that, and the
/// calls of each.
#[track_caller]
fn compare(rig: &Rig, program: impl AsRef<OsStr>, arguments: &[&str]) -> (String, [Calls; 3]) {
    let commands = [rig.command(&program), rig.cached(&program), rig.cached(&program)];
    let runs = commands.map(|command| rig.observe(in_new_home(rig, command).args(arguments)));
    for (name, (run, _)) in ["cold", "warm"].iter().zip(&runs[1..]) {
        assert_same_lines(&format!("{name} {arguments:?}"), &runs[0].0.stdout, &run.stdout);
    }
    (runs[0].0.stdout.trim().to_owned(), runs.map(|run| run.1))
}

#[track_caller]
fn caches(rig: &Rig, program: impl AsRef<OsStr>, arguments: &[&str]) -> String {
    let (output, calls) = compare(rig, program, arguments);
    let [real, cold, warm] = calls.map(|calls| calls.compiles());
    let why = rig.daemon.explanations();
    assert!(real > 0 && cold > 0 && warm == 0, "{arguments:?}: {real}, {cold}, {warm}\n{why}");
    output
}

fn bypasses(rig: &Rig, reason: &str) -> u64 {
    rig.daemon.stats().counters.unwrap_or_default().bypasses.get(reason).copied().unwrap_or(0)
}

fn driver() -> PathBuf {
    nvcc("driver.c").args(["-lcuda", "-ldl"]).build()
}

fn image(options: &[&str]) -> String {
    nvcc("scale.cu").args(options).build().display().to_string()
}

fn ptx() -> String {
    image(&["-ptx", "-arch=compute_75"])
}

fn fat_ptx() -> String {
    image(&["-fatbin", PTX_ONLY[0], PTX_ONLY[1]])
}

fn variables(options: &[&str]) -> PathBuf {
    nvcc("variables.cu").source("cuda/unused.cu").args(options).build()
}

#[test]
fn cupy_compiles_nothing_warm() {
    assert_eq!(caches(&rig(), "python3", &[&script("cupy_arrays")]).lines().count(), 3);
}

#[test]
fn eight_cold_cupy_processes_compile_each_kernel_once() {
    let (rig, script) = (rig(), script("cupy_arrays"));
    let (alone, real) = rig.observe(in_new_home(&rig, rig.command("python3")).arg(&script));
    let ranks = [(); 8].map(|()| in_new_home(&rig, rig.cached("python3")).arg(&script).start());
    for mut rank in ranks {
        assert_eq!(rank.wait().success().stdout, alone.stdout);
    }
    assert!(real.count("compile") > 15, "{real:?}");
    assert_eq!(rig.take_calls().count("compile"), real.count("compile"));
}

#[test]
fn pytorchs_run_time_operators_compile_nothing_warm() {
    assert_eq!(caches(&rig(), "python3", &[&script("torch_special")]).lines().count(), 3);
}

#[test]
fn a_kernel_from_libnvvm_hits_in_a_new_home_and_runs() {
    let mut rig = rig();
    rig.set("LD_PRELOAD", Workload::c("counter/nvvm.c").shared("libcounter.so").build());
    let nvcc = rig.command("sh").args(["-c", "realpath \"$(command -v nvcc)\""]).succeed().stdout;
    let folder = PathBuf::from(nvcc.trim()).with_file_name("../nvvm");
    let program = Workload::c("cuda/nvvm.c").arg("-I").arg(folder.join("include"));
    let program = program.arg("-lnvvm").library_folder(&folder.join("lib64")).build();
    let module = fs::read_to_string(source("cuda/scale.ll")).unwrap();
    caches(&rig, &program, &[&module, "compile"]);
    rig.hit(
        in_new_home(&rig, rig.cached(program)).args([&module, "compile"]).env("SAVE_PREFIX", "hit"),
    );
    let run = rig.command(driver()).args(["linked", "module", "hit.CompiledResult"]).succeed();
    assert!(run.stdout.trim().ends_with(TOTAL), "{run}");
}

#[test]
fn a_training_step_runs_unchanged() {
    assert_eq!(compare(&rig(), "python3", &[&script("torch_training")]).0.lines().count(), 3);
}

#[test]
fn jax_runs_unchanged() {
    assert!(compare(&rig(), "python3", &[&script("jax_gradient")]).0.starts_with("gpu ["));
}

/// The one cubin that a program's load has the driver make, from the driver's own cache, must be the
/// one that we store and load. Returns it.
#[track_caller]
fn has_the_plain_loads_code(program: impl AsRef<OsStr>, arguments: &[&str]) -> Vec<u8> {
    let rig = rig();
    let folder = rig.path("drivers-cache");
    let plain = rig.command(&program).args(arguments).env("CUDA_CACHE_PATH", &folder).succeed();
    let cubins = files_under(&folder).into_iter().filter_map(|file| {
        let mut bytes = fs::read(file).unwrap();
        Some(bytes.split_off(bytes.windows(4).position(|it| it == b"\x7fELF")?))
    });
    let cubins: Vec<_> = cubins.collect();
    assert_eq!(cubins.len(), 1, "{arguments:?}: {plain}");

    let cached = || in_new_home(&rig, rig.cached(&program));
    assert_eq!(rig.miss(cached().args(arguments)), plain.stdout.trim(), "{arguments:?}");
    assert_eq!(rig.hit(cached().args(arguments)), plain.stdout.trim(), "{arguments:?}");
    let ours = entries::stored(&rig, "cuda/load");
    assert!(ours.len() == 1 && ours[0].artifact.binary() == &cubins[0], "{arguments:?}");
    cubins.concat()
}

#[test]
fn every_kernel_of_a_ptx_only_thrust_program_is_the_plain_loads() {
    let kernels = Binary::parse(&has_the_plain_loads_code(gpu::sorts(), &[])).unwrap().kernels;
    println!("{} kernels", kernels.len());
    assert!(kernels.len() > 50, "{kernels:?}");
}

fn sensitive(options: &str) -> String {
    let image = nvcc("options.cu").depends_on("cuda/scale.cu").args(options.split(' '));
    image.build().display().to_string()
}

/// Runs `case` for each of `all` on a thread of its own, as starting the driver takes most of its time.
fn in_parallel(all: &[&str], case: impl Fn(&str) + Sync) {
    std::thread::scope(|scope| all.iter().for_each(|each| _ = scope.spawn(|| case(each))));
}

#[test]
fn each_jit_option_gives_the_plain_loads_code() {
    let ptx = sensitive("-ptx -arch=compute_75");
    let all = [
        "8=0 10=1 11=0 12=0 13=0 14=0 33=0",
        "0=32",
        "7=0",
        "7=1",
        "7=2",
        "7=3",
        "7=4",
        "11=1",
        "12=1",
        "13=1",
        "14=1",
        "14=2",
        "30=0",
        "30=1",
        "31=8 32=256",
        "32=64 33=1",
        "34=2",
        "0=40 7=1 13=1",
    ];
    in_parallel(&all, |options| {
        let words = ["linked", "module-options", &ptx].into_iter().chain(options.split(' '));
        has_the_plain_loads_code(driver(), &words.collect::<Vec<_>>());
    });
}

#[test]
fn each_kind_of_fat_binary_gives_the_plain_loads_code() {
    let all = [
        "-G",
        "-lineinfo",
        "--maxrregcount=32",
        "--fmad=false",
        "-Xptxas -O1,-dlcm=cg",
        "-gencode arch=compute_80,code=compute_80 -gencode arch=compute_121,code=compute_121",
    ];
    in_parallel(&all, |options| {
        let image = sensitive(&format!("-fatbin {} {options}", PTX_ONLY.join(" ")));
        has_the_plain_loads_code(driver(), &["linked", "library", &image]);
        has_the_plain_loads_code(driver(), &["linked", "module-options", &image, "0=40"]);
    });
}

#[test]
fn relocatable_code_and_other_options_are_left_to_the_driver() {
    let rig = rig();
    let (output, calls) = compare(&rig, variables(&[PTX_ONLY[0], PTX_ONLY[1], "-rdc=true"]), &[]);
    assert!(output == VARIABLES && calls[2].compiles() == calls[0].compiles(), "{output}");
    assert!(bypasses(&rig, "relocatable-code") > 0);
    compare(&rig, driver(), &["linked", "module-options", &ptx(), "1=128"]);
    assert_eq!((bypasses(&rig, "jit-option"), rig.daemon.stats().entries), (2, 0));
}

#[test]
fn compute_sanitizer_runs_unchanged() {
    let program = variables(&PTX_ONLY).display().to_string();
    let (rig, arguments) = (rig(), ["--error-exitcode=1", &program]);
    let output = compare(&rig, "compute-sanitizer", &arguments).0;
    assert!(output.contains(VARIABLES) && output.contains("0 errors"), "{output}");
    assert_eq!(rig.daemon.stats().counters.unwrap().hits, 1, "{}", rig.daemon.explanations());
}

#[test]
fn device_variables_work_after_a_hit() {
    for more in [&[][..], &["-G"]] {
        assert_eq!(caches(&rig(), variables(&[&PTX_ONLY, more].concat()), &[]), VARIABLES);
    }
}

#[test]
fn a_module_that_lazy_loading_skips_is_not_compiled() {
    for (mode, modules) in [("LAZY", 1), ("EAGER", 2)] {
        let mut rig = rig();
        rig.set("CUDA_MODULE_LOADING", mode);
        assert_eq!(caches(&rig, variables(&PTX_ONLY), &[]), VARIABLES);
        assert_eq!(rig.daemon.stats().entries, modules);
    }
}

#[test]
fn an_image_with_code_for_the_gpu_never_reaches_the_cache() {
    let rig = rig();
    let both = ["-arch=native", PTX_ONLY[0], PTX_ONLY[1]];
    for program in [variables(&both), variables(&["-arch=native", "-rdc=true"])] {
        assert_eq!(compare(&rig, program, &[]).0, VARIABLES);
    }
    let counters = rig.daemon.stats().counters.unwrap_or_default();
    assert_eq!((counters.hits, counters.misses, counters.bypasses.len()), (0, 0, 0));
}

fn each_call_is_cached(route: &str) {
    let (ptx, fat) = (ptx(), fat_ptx());
    for (call, image) in [
        ("module", &ptx),
        ("module-file", &fat),
        ("module-fat", &fat),
        ("module-options", &ptx),
        ("library", &fat),
        ("library-file", &ptx),
        ("link", &fat),
        ("link-file", &ptx),
    ] {
        let output = caches(&rig(), driver(), &[route, call, image]);
        assert!(output.ends_with(TOTAL), "{call}: {output}");
    }
}

#[test]
fn each_call_is_cached_when_linked() {
    each_call_is_cached("linked");
}

#[test]
fn each_call_is_cached_through_dlsym() {
    each_call_is_cached("dlsym");
}

#[test]
fn each_call_is_cached_through_get_proc_address() {
    each_call_is_cached("address");
}

#[test]
fn jit_options_are_in_the_key_and_their_logs_are_filled() {
    let (rig, ptx) = (rig(), ptx());
    for call in ["module-options", "link"] {
        let run =
            |options: &[&str]| caches(&rig, driver(), &[&["linked", call, &ptx], options].concat());
        assert!(run(&[]).contains("info: none"));
        assert!(run(&["12=1"]).contains("kernel named"));
        assert!(run(&["12=1", "7=1", "4=20"]).contains("info: some"));
        assert!(run(&["32=64"]).ends_with("up to 64 threads"));
    }
}

#[test]
fn errors_and_overrides_are_the_drivers_own() {
    let mut rig = rig();
    let bad = rig.write("bad.ptx", ".version 8.0\n.target sm_75\n.entry k() { nonsense; }\n");
    for call in ["module-options", "link"] {
        let output = compare(&rig, driver(), &["linked", call, bad.to_str().unwrap()]).0;
        assert!(output.contains("nonsense") && output.ends_with(": 218"), "{output}");
    }
    let arguments = ["linked", "module", &fat_ptx()];
    caches(&rig, driver(), &arguments);
    rig.set("CUDA_FORCE_PTX_JIT", "1");
    assert!(compare(&rig, driver(), &arguments).1[2].compiles() > 0);
    rig.unset("CUDA_FORCE_PTX_JIT").set("CUDA_DISABLE_PTX_JIT", "1");
    assert!(!compare(&rig, driver(), &arguments).0.contains(TOTAL));
    assert_eq!(bypasses(&rig, "jit-override"), 4);
}

#[test]
fn recorded_loads_and_links_are_replayed() {
    let (rig, ptx) = (rig(), ptx());
    let programs = [(variables(&PTX_ONLY), vec![]), (driver(), vec!["linked", "link", &ptx])];
    for (program, arguments) in &programs {
        rig.miss(
            in_new_home(&rig, rig.cached(program)).args(arguments).env("JITCACHE_RECORD", "1"),
        );
    }
    cuda::remove_binaries(&rig);
    rig.miss(&mut in_new_home(&rig, rig.jitcache(&["prewarm", "--recorded"])));
    for (program, arguments) in &programs {
        rig.hit(in_new_home(&rig, rig.cached(program)).args(arguments));
    }
}

#[test]
fn an_audit_finds_a_stale_load_and_a_stale_link() {
    let (ptx, other) = (ptx(), image(&["-ptx", "-arch=compute_75", "-DFIRST=8"]));
    for (backend, call) in [("cuda/load", "module"), ("cuda/link", "link")] {
        entries::finds_a_stale_entry(
            &rig(),
            backend,
            driver(),
            [&["linked", call, &ptx], &["linked", call, &other]],
        );
    }
}

/// The driver's cache and CuPy's are warm, and the audit must go past both.
#[test]
fn an_audit_of_cupy_finds_no_mismatch() {
    let (rig, script) = (rig(), script("cupy_arrays"));
    let (cold, compiles) = rig.observe(rig.cached("python3").arg(&script));
    let mut again = rig.jitcache(&["run", "--audit", "--", "python3", &script]);
    let (output, [audits, mismatches, unjudged]) = entries::audit(&rig, &mut again);
    println!("{audits} audits, {unjudged} unjudged");
    assert_eq!((&*output, mismatches), (cold.stdout.trim(), 0), "{}", rig.daemon.explanations());
    let compiles = compiles.count("compile") as u64;
    assert!(audits >= compiles && compiles > 15, "{compiles}\n{}", rig.daemon.explanations());
}

/// A rig for NVIDIA's OpenCL whose commands share the driver's cache, and `compute.c`.
fn nvidias_opencl() -> (Rig, PathBuf) {
    let mut rig = rig();
    rig.write("vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
    // Its binary is PTX, which only the driver's own cache keeps from being compiled on a hit.
    let [vendors, cache] = ["vendors/", "drivers-cache"].map(|it| rig.path(it));
    rig.set("OCL_ICD_VENDORS", vendors).set("CUDA_CACHE_PATH", cache);
    (rig, Workload::new("nvcc", "opencl/compute.c").arg("-lOpenCL").build())
}

#[test]
fn nvidias_opencl_hits_and_is_audited() {
    let ((rig, compute), [five, six]) = (nvidias_opencl(), ["5", "6"].map(opencl::kernel));
    entries::finds_a_stale_entry(&rig, "opencl/build", compute, [&[&five], &[&six]]);
}

#[test]
fn a_warm_cache_of_the_driver_keeps_nothing_from_being_stored_and_stays_warm() {
    let ((rig, compute), ptx) = (nvidias_opencl(), ptx());
    let source = format!("#include \"value.h\"\n{}", opencl::kernel("VALUE"));
    let header = |value| rig.write("work/value.h", format!("#define VALUE {value}\n"));
    header(5);
    for (backend, program, arguments) in [
        ("opencl/build", &compute, ["-o", "-I.", &source]),
        ("cuda/link", &driver(), ["linked", "link", &ptx]),
    ] {
        let expected = rig.miss(rig.command(program).args(arguments));
        assert_eq!(rig.miss(rig.cached(program).args(arguments)), expected);
        assert_eq!(entries::stored(&rig, backend).len(), 1, "{}", rig.daemon.explanations());
        assert_eq!(rig.hit(rig.command(program).args(arguments)), expected);
        assert_eq!(rig.hit(rig.cached(program).args(arguments)), expected);
    }
    header(6);
    assert_eq!(rig.miss(rig.cached(&compute).args(["-o", "-I.", &source])), "6");
    // A load that stores nothing is the driver's, cache and all.
    let load = ["linked", "module", &ptx];
    rig.miss(rig.command(driver()).args(load));
    rig.hit(rig.cached(driver()).args(load).env("JITCACHE_MODE", "read-only"));
}

fn systems_nvcc() -> PathBuf {
    let found = gpu::sandbox().command("sh").args(["-c", "command -v nvcc"]).succeed().stdout;
    fs::canonicalize(found.trim()).unwrap()
}

#[test]
fn objects_from_equal_sources_at_two_paths_run_in_one_program() {
    let (rig, nvcc) = (jitcache_tests::nvcc::rig(), systems_nvcc());
    let twin = fs::read(source("cuda/twin.cu")).unwrap();
    for (options, is_shared) in
        [("-c", true), ("-c -DUNNAMED", false), ("-dc", false), ("-dc -DUNNAMED", false)]
    {
        let compiles = ["a", "b"].map(|top| {
            let mut command = rig.cached(&nvcc);
            command.args(options.split(' ')).arg(rig.write(format!("work/{top}/twin.cu"), &twin));
            rig.observe(command.args(["-arch=sm_75", "-o", &format!("{top}.o")])).1.compiles() > 0
        });
        assert_eq!(compiles, [true, !is_shared], "{options}\n{}", rig.daemon.explanations());
        rig.command(&nvcc)
            .args(["-arch=sm_75", "a.o", "b.o"])
            .arg(source("cuda/twins.cpp"))
            .succeed();
        let printed = gpu::sandbox().command(rig.path("work/a.out")).succeed().stdout;
        assert_eq!(printed, "launch 1\nlaunch 2\n".repeat(2), "{options}");
    }
}
