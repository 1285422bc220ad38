//! Commands within builds, and single steps.

use std::fs;
use std::os::unix::fs::symlink;

use jitcache_tests::nvcc::{self, runs};
use jitcache_tests::{Rig, Run, need, source, toolchain};

use crate::{rig, take, with};

/// A rig with a checkout of the project in `work/project`, and the tools to build it.
fn project() -> Option<Rig> {
    let (nvcc, mut rig) = (nvcc::newest()?, rig());
    rig.command("cp").arg("-R").arg(source("cuda/project")).arg(".").succeed();
    fs::create_dir(rig.path("bin")).unwrap();
    for name in ["cmake", "ninja", "ccache"] {
        symlink(nvcc::tool(name)?, rig.path("bin").join(name)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", rig.path("bin").display());
    // These packages have lib/, where nvcc's profile says lib64/.
    rig.set("CUDACXX", &nvcc).set("LIBRARY_PATH", nvcc.ancestors().nth(2).unwrap().join("lib"));
    rig.set("PATH", path).set("CUDAARCHS", "80").set("CMAKE_CXX_COMPILER_LAUNCHER", "ccache");
    Some(rig)
}

#[test]
fn a_cmake_project_builds_again_without_a_compile_and_ninja_sees_its_headers() {
    let rig = need!(project());
    let configure = |words| with(rig.cached("cmake"), words).args(["-G", "Ninja"]).succeed();
    let build = |words: &str| {
        let (output, calls) = rig.observe(&mut with(rig.cached("ninja"), words));
        let objects = output.stdout.lines().filter_map(|line| line.strip_suffix(".cu.o"));
        let mut objects = Vec::from_iter(objects.map(|line| line.rsplit('/').next().unwrap()));
        objects.sort_unstable();
        (objects.join(" "), ["cicc", "ptxas"].map(|name| runs(&calls, name)), calls.compiles() > 0)
    };
    let all_hit = ("first second".to_owned(), [0, 0], false);
    configure("-S project -B project/build");
    assert_eq!(build("-C project/build"), ("first second".into(), [2, 2], true));
    // ccache serves the C++ file.
    build("-C project/build clean");
    assert_eq!(build("-C project/build"), all_hit, "{}", rig.daemon.explanations());

    rig.command("cp").arg("-R").arg(source("cuda/project")).arg("second").succeed();
    fs::remove_dir_all(rig.path("work/project")).unwrap();
    configure("-S second -B second/fresh");
    build("-C second/fresh CMakeFiles/kernels.dir/plain.cpp.o");
    assert_eq!(build("-C second/fresh"), all_hit, "{}", rig.daemon.explanations());
    assert_eq!(build("-C second/fresh"), (String::new(), [0, 0], false));
    rig.write("work/second/first.h", "#define FIRST 3\n");
    assert_eq!(build("-C second/fresh"), ("first".into(), [1, 1], true));
    let text = fs::read_to_string(rig.path("work/second/first.cu")).unwrap();
    rig.write("work/second/first.cu", text.replace("return 1", "return 2"));
    assert_eq!(
        build("-C second/fresh"),
        ("first".into(), [1, 0], true),
        "{}",
        rig.daemon.explanations()
    );
}

/// make has nvcc read its folders from a file.
#[test]
#[ignore = "long suite"]
fn pip_and_make_hit_in_a_new_build_folder() {
    let (rig, pip) = (need!(project()), need!(toolchain::part("kernel-libraries")).join("bin/pip"));
    for line in [
        r#""$0" install --quiet --no-build-isolation --no-index --target "$(mktemp -d)" ./project"#,
        r#"b=$(mktemp -d); cmake -G 'Unix Makefiles' -S project -B $b; make -C $b"#,
    ] {
        let served = || {
            let events = rig.write("events", "");
            rig.cached("sh")
                .args(["-ec", line])
                .arg(&pip)
                .env("JITCACHE_EVENTS", &events)
                .succeed();
            let events = fs::read_to_string(events).unwrap();
            Vec::from_iter(
                events
                    .lines()
                    .filter(|it| it.contains("nvcc/compile"))
                    .map(|it| it.contains(r#""hit""#)),
            )
        };
        assert!(served().ends_with(&[false, false]));
        assert!(served().ends_with(&[true, true]), "{}", rig.daemon.explanations());
    }
}

#[test]
fn eight_cold_builds_compile_each_file_once() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    rig.write("work/other.cu", "__global__ void other() {}\n");
    let script = r#""$0" -c k.cu && "$0" -c other.cu"#;
    let builds = [(); 8].map(|()| rig.cached("sh").args(["-c", script]).arg(&nvcc).start());
    builds.into_iter().for_each(|mut build| drop(build.wait().success()));
    let calls = rig.take_calls();
    assert_eq!(["cicc", "ptxas"].map(|name| runs(&calls, name)), [2, 2]);
    let plain = rig.observe(rig.command("sh").args(["-c", script]).arg(&nvcc)).1;
    assert_eq!(calls.compiles(), plain.compiles(), "{calls:?}");
}

#[test]
fn steps_hit_within_a_command_that_misses_and_for_another_caller() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    rig.miss(&mut with(rig.cached(&nvcc), "-c k.cu"));
    let again = "-c k.cu -o again.o -Xcompiler -Wall";
    let calls = rig.observe(&mut with(rig.cached(&nvcc), again)).1;
    assert_eq!(
        ["cicc", "ptxas"].map(|name| runs(&calls, name)),
        [0, 0],
        "{}",
        rig.daemon.explanations()
    );
    assert!(take(&rig, "k.o") == take(&rig, "again.o"));
    // The command's entry has what its steps depend on.
    rig.hit(&mut with(rig.cached(&nvcc), again));
    let shown = rig.jitcache(&["ls", "--json", "--sort", "used", "--backend", "nvcc/compile"]);
    for entry in { shown }.succeed().json().as_array().unwrap() {
        let shown = rig.jitcache(&["show", "--json", entry["key"].as_str().unwrap()]).succeed();
        assert!(shown.stdout.contains("/ptxas\"") && shown.stdout.contains("EDG_BASE"), "{shown}");
    }

    with(rig.command(&nvcc), "-ptx -arch=sm_80 k.cu").succeed();
    let ptx = take(&rig, "k.ptx");
    let cubins = [("a", 1), ("b", 0)].map(|(name, compiles)| {
        let input = rig.write(format!("tmp/{name}.ptx"), &ptx);
        let mut ptxas = with(rig.cached(nvcc.with_file_name("ptxas")), "-arch=sm_80");
        let calls = rig.observe(ptxas.arg(&input).arg("-o").arg(input.with_extension("o"))).1;
        assert_eq!(calls.compiles(), compiles, "{}", rig.daemon.explanations());
        fs::read(input.with_extension("o")).unwrap()
    });
    assert!(cubins[0] == cubins[1]);
}

#[test]
#[ignore = "long suite"]
fn a_second_ahead_of_time_build_runs_no_device_compiler() {
    let (sycl, mut rig) = (need!(toolchain::part("sycl")), rig());
    need!(toolchain::file("/usr/bin/ocloc", "compilers"));
    rig.set("PATH", format!("{}/bin:/usr/bin:/bin", sycl.display()));
    rig.set("ICPXCFG", sycl.join("bin/x86_64-conda-linux-gnu-icpx.cfg"));
    rig.set("OCL_ICD_VENDORS", sycl.join("etc/OpenCL/vendors"))
        .set("LD_LIBRARY_PATH", sycl.join("lib"));
    let program = "#include <sycl/sycl.hpp>\nint main() { sycl::queue queue; \
        int *out = sycl::malloc_shared<int>(1, queue); \
        queue.single_task([=] { *out = 42; }).wait(); std::cout << *out; }";
    rig.write("work/app.cpp", program);
    let targets = "-fsycl -fsycl-targets=spir64_x86_64,spir64_gen";
    with(rig.cached("icpx"), targets).args(["-c", "app.cpp"]).succeed();
    for expected in [[1, 1], [0, 0]] {
        let mut link = with(rig.cached("icpx"), targets);
        link.args(["-Xsycl-target-backend=spir64_gen", "-device tgllp", "app.o"]);
        let calls = rig.observe(&mut link).1;
        let counts = ["opencl-aot", "ocloc"].map(|name| runs(&calls, name));
        assert_eq!(counts, expected, "{}", rig.daemon.explanations());
        assert_eq!(rig.command("./a.out").succeed().stdout, "42");
    }
}

/// Nobody writes to the pipe, so whoever opens it waits.
#[test]
fn a_steps_input_is_left_to_it_if_that_is_a_pipe() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    rig.command("mkfifo").arg("pipe.ptx").succeed();
    let mut ptxas = with(rig.cached(nvcc.with_file_name("ptxas")), "pipe.ptx -o out").start();
    ptxas.wait_for("ptxas itself runs", |_| rig.take_calls().compiles() > 0);
    assert!(rig.daemon.explanations().contains("pipe.ptx is no regular file"));
}
