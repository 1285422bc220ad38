//! The embedding API, as a runtime's author gets it: from an installation.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Run, Sandbox, level_zero, need, product, source, toolchain};

/// Installs into the sandbox, and moves the result elsewhere. Returns the prefix.
fn install(sandbox: &mut Sandbox) -> Option<PathBuf> {
    toolchain::file("/usr/bin/pkg-config", "embedding")?;
    let (first, prefix) = (sandbox.path("first"), sandbox.path("moved"));
    let mut install = sandbox.command(product::checkout().join("deploy/install.sh"));
    install.arg(product::shim().parent().unwrap()).args([&first, &first]).succeed();
    fs::rename(first, &prefix).unwrap();
    sandbox.set("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    Some(prefix)
}

/// Compiles with `flags`, a piece of a shell line in which `$FLAGS` are pkg-config's.
fn compile(sandbox: &Sandbox, source: &Path, flags: &str) -> PathBuf {
    let line = format!(
        "FLAGS=$(pkg-config --cflags --libs jitcache) && cc \"$0\" -o program -Wall -Wextra -Werror \
         -Wl,-rpath,$(pkg-config --variable=libdir jitcache) -Wl,--as-needed {flags}"
    );
    sandbox.command("sh").args(["-c", &line]).arg(source).succeed();
    sandbox.path("work/program")
}

fn example() -> PathBuf {
    product::checkout().join("examples/embed")
}

/// A miss, a hit, and a hit that the driver rejects once. The hooks must add no entry of their own.
#[track_caller]
fn misses_then_hits(rig: &Rig, command: impl Fn() -> Command, result: &str) {
    rig.jitcache(&["clear"]).succeed();
    assert_eq!(rig.miss(&mut command()), format!("miss: {result}"));
    assert_eq!(rig.hit(&mut command()), format!("hit: {result}"));
    assert_eq!(rig.daemon.stats().entries, 1);

    let rejected = || rig.jitcache(&["stats", "--json"]).succeed().json()["rejected"].as_u64();
    let before = rejected().unwrap();
    rig.take_calls();
    assert!(!command().env("COUNTER_REJECT", "create").finish().status.success());
    assert_eq!((rig.take_calls().compiles(), rejected()), (1, Some(before + 1)));
    assert_eq!(rig.hit(&mut command()), format!("hit: {result}"));
}

#[test]
fn the_header_is_what_cbindgen_writes() {
    let mut cbindgen = Command::new(need!(toolchain::part("embedding")).join("bin/cbindgen"));
    let shim = product::checkout().join("runtime-shim/shim");
    cbindgen.current_dir(&shim).args(["--config", "cbindgen.toml", "src/embedding/mod.rs"]);
    let committed = fs::read_to_string(shim.join("include/jitcache.h")).unwrap();
    assert!(cbindgen.succeed().stdout == committed, "jitcache.h is out of date: run make header");
    for (language, standard) in [("c", "-std=c99"), ("c++", "-std=c++11")] {
        let flags = ["-fsyntax-only", "-pedantic", "-Wall", "-Werror", standard, "-x", language];
        Command::new("cc").args(flags).arg(shim.join("include/jitcache.h")).succeed();
    }
}

#[test]
fn the_c_example_builds_with_pkg_config_in_either_order() {
    let prefix = need!(toolchain::part("sycl"));
    let mut rig = need!(Runtime::intel()).rig();
    need!(install(&mut rig));
    let opencl = format!("-isystem {0}/include -L{0}/lib -Wl,-rpath,{0}/lib", prefix.display());
    for (order, hooked_entries) in [("$FLAGS -lOpenCL", 1), ("-lOpenCL $FLAGS", 0)] {
        let flags = format!("{opencl} {order}");
        rig.jitcache(&["clear"]).succeed();
        rig.miss(rig.command(compile(&rig, &source("opencl/compute.c"), &flags)).arg(kernel("1")));
        assert_eq!(rig.daemon.stats().entries, hooked_entries, "{order}");

        let program = compile(&rig, &example().join("embed.c"), &flags);
        misses_then_hits(&rig, || rig.command(&program), "42");
    }
    misses_then_hits(&rig, || rig.cached(rig.path("work/program")), "42");
}

#[test]
fn the_c_example_builds_with_cmake() {
    need!(toolchain::file("/usr/bin/cmake", "embedding"));
    let opencl = need!(toolchain::part("opencl"));
    let mut rig = need!(Runtime::pocl()).rig();
    let prefix = need!(install(&mut rig));
    let search = format!("-DCMAKE_PREFIX_PATH={};{}", prefix.display(), opencl.display());
    rig.command("cmake").arg(search).arg(example()).succeed();
    rig.command("cmake").args(["--build", "."]).succeed();
    misses_then_hits(&rig, || rig.command(rig.path("work/embed")), "42");
}

#[test]
fn the_rust_example_misses_and_then_hits() {
    let loader = need!(toolchain::part("opencl")).join("lib");
    let (mut rig, program) = (need!(Runtime::pocl()).rig(), product::example("embed"));
    rig.set("LD_LIBRARY_PATH", loader);
    misses_then_hits(&rig, || rig.command(&program), "the kernel is loaded");
}

#[test]
fn a_vendors_library_is_dropped_only_after_a_bare_ljitcache() {
    let mut rig = need!(level_zero::rig());
    let prefix = need!(install(&mut rig));
    let bare = format!("-I{0}/include -L{0}/lib -ljitcache", prefix.display());
    for (flags, status) in [
        ("$FLAGS -lze_loader".to_owned(), "0"),
        (format!("-lze_loader {bare}"), "0"),
        (format!("{bare} -lze_loader"), "0x78000001"),
    ] {
        let program = compile(&rig, &source("embedding/start.c"), &flags);
        assert_eq!(rig.command(program).succeed().stdout.trim(), status, "{flags}");
    }
}

#[test]
fn the_c_api_keeps_to_its_header() {
    let mut sandbox = Sandbox::new();
    need!(install(&mut sandbox));
    let program = compile(&sandbox, &source("embedding/contract.c"), "-pthread $FLAGS");
    let play = |scenario| assert_eq!(sandbox.command(&program).arg(scenario).succeed().stderr, "");
    play("alone");
    let _daemon = sandbox.daemon();
    sandbox.command(&program).arg("alone").env("JITCACHE_DISABLE", "1").succeed();
    for scenario in ["key", "errors", "newer", "rejection", "threads"] {
        play(scenario);
        sandbox.jitcache(&["clear"]).succeed();
    }
}
