//! Each way of installing gives a jitcache that works with the checkout and the toolchain gone.

mod booted;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{
    DEADLINE, Run, Sandbox, files_under, need, personal, product, source, toolchain,
};

/// A command of the build, in the checkout, with the developer's environment.
fn build_tool(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(product::checkout());
    for (name, _) in std::env::vars_os() {
        let set_for_tests = ["CARGO_PKG_", "CARGO_MANIFEST_", "MAKE", "LD_LIBRARY_PATH"];
        if set_for_tests.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

/// The file of `make package` whose name has this ending.
fn package(ending: &str) -> PathBuf {
    let files = files_under(&product::checkout().join("target/dist"));
    let found = files.into_iter().find(|file| file.to_string_lossy().ends_with(ending));
    found.expect("`make package` has run")
}

fn unpack_tarball(sandbox: &Sandbox) -> PathBuf {
    let prefix = sandbox.path("some where");
    fs::create_dir(&prefix).unwrap();
    let mut tar = sandbox.command("tar");
    tar.args(["--strip-components=1", "-xzf"])
        .arg(package(".tar.gz"))
        .arg("-C")
        .arg(&prefix)
        .succeed();
    prefix
}

/// A sandbox that holds a program and a compile counter for the system's PoCL, and can hide all that
/// jitcache was built from.
fn bare_machine() -> Option<Sandbox> {
    if !rustix::process::geteuid().is_root() {
        return toolchain::missing("mounting needs root");
    }
    let (runtime, mut sandbox) = (Runtime::system_pocl()?, personal::sandbox()?);
    let programs = [runtime.program("compute"), runtime.counter()];
    sandbox.command("cp").arg(source("cli/hide.sh")).args(programs).arg(sandbox.root()).succeed();
    let calls = sandbox.write("calls", "");
    fs::set_permissions(&calls, fs::Permissions::from_mode(0o666)).unwrap();
    sandbox.set("COUNTER_LOG", calls).set("COUNTER_DRIVER", &runtime.driver);
    sandbox.set("OCL_ICD_VENDORS", sandbox.path("libcounter.so"));
    let hidden = [product::checkout(), toolchain::folder().into(), sandbox.path("cargo-sources")];
    sandbox.set("HIDDEN", hidden.map(OsString::from).join("\n".as_ref()));
    Some(sandbox)
}

/// Only the first of two runs compiles, with a daemon that `jitcache` starts.
#[track_caller]
fn does_the_main_job(sandbox: &Sandbox, jitcache: &Path) {
    let hiding = || {
        let mut command = sandbox.command("unshare");
        command.args(["--mount", "sh"]).arg(sandbox.path("hide.sh"));
        command
    };
    assert!(!hiding().arg("ls").arg(product::jitcache()).finish().status.success());
    for compiles in [1, 0] {
        let calls = sandbox.write("calls", "");
        let mut run = hiding();
        let output =
            run.arg(jitcache).arg("run").arg(sandbox.path("compute")).arg(kernel("42")).succeed();
        assert_eq!([&*output.stdout, &*output.stderr], ["42\n", ""]);
        let calls = fs::read_to_string(calls).unwrap();
        assert_eq!(calls.lines().filter(|line| line.starts_with("build")).count(), compiles);
    }
    let daemon = personal::daemons(sandbox).pop().expect("a daemon");
    assert_eq!(fs::read_link(daemon.join("exe")).unwrap(), jitcache.with_file_name("jitcached"));
}

#[test]
#[ignore = "long suite"]
fn make_install_stages_a_working_prefix() {
    let sandbox = need!(bare_machine());
    let mut make = build_tool("make");
    // The binaries that the tests have built serve as well as a release build.
    make.args(["--old-file=build", "install", "PREFIX=/opt/R&D tools"]);
    make.env("BINARIES", product::jitcache().parent().unwrap()).env("DESTDIR", sandbox.root());
    make.succeed();
    let prefix = sandbox.path("opt/R&D tools");
    let unit = fs::read_to_string(prefix.join("lib/systemd/system/jitcached.service")).unwrap();
    assert!(unit.contains("\nExecStart=\"/opt/R&D tools/bin/jitcached\" --config"), "{unit}");
    does_the_main_job(&sandbox, &prefix.join("bin/jitcache"));
}

#[test]
#[ignore = "long suite"]
fn the_tarball_works_wherever_it_is_unpacked() {
    let sandbox = need!(bare_machine());
    let prefix = unpack_tarball(&sandbox);
    for file in [
        "include/jitcache.h",
        "lib/pkgconfig/jitcache.pc",
        "share/man/man1/jitcache-run.1",
        "share/man/man8/jitcached.8",
        "share/bash-completion/completions/jitcache",
    ] {
        assert!(fs::metadata(prefix.join(file)).expect(file).len() > 0);
    }
    let licences = fs::read_to_string(prefix.join("share/doc/jitcache/crates.txt")).unwrap();
    assert!(licences.contains("---- rocksdb/LICENSE.leveldb\nThis contains code"));
    does_the_main_job(&sandbox, &prefix.join("bin/jitcache"));
}

#[test]
#[ignore = "long suite"]
fn the_rpm_works_from_a_scratch_root() {
    let sandbox = need!(bare_machine());
    let root = sandbox.path("root");
    let mut rpm = sandbox.command(need!(toolchain::file("/usr/bin/rpm", "package")));
    rpm.args(["--install", "--nodeps", "--noscripts", "--root"]).arg(&root);
    rpm.arg(package(".rpm")).succeed();
    assert!(root.join("etc/jitcache/jitcached.toml").is_file());
    does_the_main_job(&sandbox, &root.join("usr/bin/jitcache"));
}

#[test]
#[ignore = "long suite"]
fn the_packaged_files_need_only_an_old_glibc() {
    let sandbox = Sandbox::new();
    let prefix = unpack_tarball(&sandbox);
    let old_root = need!(toolchain::part("package")).join("x86_64-conda-linux-gnu/sysroot/lib64");
    for file in ["lib/libjitcache.so", "bin/jitcache", "bin/jitcached"] {
        let mut readelf = sandbox.command("readelf");
        let text =
            readelf.args(["--dynamic", "--version-info"]).arg(prefix.join(file)).succeed().stdout;
        let versions = text.split("Name: GLIBC_2.").skip(1);
        let minor =
            versions.map(|rest| rest.split(['.', ' ']).next().unwrap().parse::<u32>().unwrap());
        assert!((1..=28).contains(&minor.max().unwrap()), "{file}: {text}");
        assert!(!text.contains("RPATH") && !text.contains("RUNPATH"), "{file}: {text}");
        for needed in
            text.split("Shared library: [").skip(1).filter_map(|rest| rest.split('.').next())
        {
            let basic =
                ["libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "ld-linux-x86-64"];
            assert!(basic.contains(&needed), "{file} needs {needed}");
        }
    }
    // The real glibc 2.28 also notices a symbol that has no version at all.
    let libgcc = need!(toolchain::part("package")).join("lib");
    let libraries = std::env::join_paths([&old_root, &libgcc]).unwrap();
    fs::copy(prefix.join("lib/libjitcache.so"), sandbox.path("libjitcache.so")).unwrap();
    for program in ["jitcache", "jitcached"] {
        let mut loader = sandbox.command(old_root.join("ld-linux-x86-64.so.2"));
        loader.env("LD_BIND_NOW", "1").env("LD_PRELOAD", sandbox.path("libjitcache.so"));
        loader.arg("--library-path").arg(&libraries).arg(prefix.join("bin").join(program));
        let output = loader.arg("--version").succeed();
        assert!(output.stdout.starts_with(program) && output.stderr.is_empty(), "{output}");
    }
}

#[test]
#[ignore = "long suite"]
fn cargo_install_from_git_brings_the_shim() {
    let sandbox = need!(bare_machine());
    let (checkout, root) = (product::checkout(), sandbox.path("cargo"));
    // A repository of the files as they are now, committed or not.
    let sources = sandbox.path("cargo-sources");
    let commit = r#"mkdir "$0" && git ls-files -z --cached --others --exclude-standard |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$0" && cd "$0" && git init -q &&
        git add -A && git -c user.name=test -c user.email=test@localhost commit -q -m test"#;
    build_tool("sh").args(["-c", commit]).arg(&sources).succeed();

    // Cargo's clone goes into a home of the sandbox, which shares the real one's downloads.
    let real_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let real_home = real_home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cargo"));
    let home = sources.join("target/cargo-home");
    fs::create_dir_all(&home).unwrap();
    for shared in
        ["registry", "config.toml"].into_iter().filter(|name| real_home.join(name).exists())
    {
        std::os::unix::fs::symlink(real_home.join(shared), home.join(shared)).unwrap();
    }
    let mut cargo = build_tool(env!("CARGO"));
    cargo.current_dir(sandbox.path("work")).env("CARGO_HOME", home);
    cargo.args([
        "install",
        "--locked",
        "--debug",
        "--git",
        &format!("file://{}", sources.display()),
    ]);
    cargo.args(["jitcache", "jitcached", "--root"]).arg(&root);
    cargo.arg("--target-dir").arg(sources.join("target"));
    let prebuilt_rocksdb = checkout.join(".cargo/config.toml");
    if prebuilt_rocksdb.exists() {
        cargo.arg("--config").arg(prebuilt_rocksdb);
    }
    cargo.start().wait_within(12 * DEADLINE).success();
    assert_eq!(
        files_under(&root.join("bin")),
        ["jitcache", "jitcached"].map(|name| root.join("bin").join(name))
    );
    does_the_main_job(&sandbox, &root.join("bin/jitcache"));
}

#[test]
#[ignore = "long suite"]
fn the_wheel_alone_runs_the_manuals_first_example() {
    let mut sandbox = need!(bare_machine());
    // JAX comes from the environment that this one is made from.
    let mut venv = sandbox.command(need!(toolchain::part("frameworks")).join("bin/python"));
    venv.args(["-m", "venv", "--system-site-packages", "my env"]).succeed();
    let bin = sandbox.path("work/my env/bin");
    let mut pip = sandbox.command(bin.join("python"));
    pip.args(["-m", "pip", "install", "--no-index"]).arg(package("x86_64.whl")).succeed();
    let page = fs::read_to_string(product::checkout().join("docs/start.md")).unwrap();
    let example = page.split("```python\n").nth(1).and_then(|rest| rest.split("```").next());
    sandbox.write("work/train.py", example.expect("a Python example"));
    let counting = ["counter", "executables"].map(|name| source(format!("frameworks/{name}.py")));
    sandbox.command("cp").args(counting).arg(".").succeed();
    sandbox.set("HIDDEN", product::checkout()).set("JAX_PLATFORMS", "cpu");

    let run = |start: &[&str], first: &str| {
        let calls = sandbox.write("calls", "");
        let script =
            format!("import sys; sys.path.append('.'); {first}; import executables; import train");
        let mut command = sandbox.command("unshare");
        command
            .args(["--mount", "sh"])
            .arg(sandbox.path("hide.sh"))
            .current_dir(sandbox.path("work"));
        let words = start.iter().map(|word| word.replace("BIN", bin.to_str().unwrap()));
        let output = command.args(words).args(["-c", &script]).succeed();
        assert_eq!(output.stderr, "");
        (output.stdout, fs::read_to_string(calls).unwrap().lines().count())
    };
    let (expected, compiles) = run(&["BIN/python"], "assert 'jitcache' not in sys.modules");
    assert_ne!(compiles, 0);
    let cached = ["BIN/jitcache", "run", "--", "BIN/python", "-I"];
    assert_eq!(run(&cached[..4], "pass"), (expected.clone(), compiles));
    assert_eq!(run(&cached[..4], "pass"), (expected.clone(), 0));
    assert_eq!(run(&cached, "pass"), (expected.clone(), 0));
    assert_eq!(run(&["BIN/python"], "import jitcache; assert jitcache.enable()"), (expected, 0));
}
