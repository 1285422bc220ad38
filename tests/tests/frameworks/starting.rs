//! Getting into an interpreter, and staying out of one.

use std::fs;

use jitcache_tests::released::{SECOND, Version};
use jitcache_tests::{Run, Sandbox, need, personal, product, source, toolchain};
use serde_json::Value;

use crate::node::{Node, Release, arguments};

fn pinned() -> Option<Release> {
    Release::find("frameworks")
}

#[test]
fn every_python_starts_silently_and_runs_the_users_sitecustomize() {
    let node = Node::new(&need!(pinned()));
    let own = node.write("own/sitecustomize.py", "import sys\nsys.path.append('added')\nX = 1\n");
    let broken = node.write("broken/sitecustomize.py", "raise ValueError('its own fault')\n");
    let script = "import sys; print((getattr(sys.modules.get('sitecustomize'), 'X', None), \
        'added' in sys.path, 'jitcache' in sys.modules, 'ctypes' in sys.modules))";
    for (part, is_hooked) in [("python2", "False"), ("python39", "True"), ("frameworks", "True")] {
        let python = need!(toolchain::part(part)).join("bin/python");
        let run = |path: &std::path::Path| {
            node.cached(&python).args(["-c", script]).env("PYTHONPATH", path).succeed()
        };
        for (path, expected) in [("".as_ref(), "None, False"), (own.parent().unwrap(), "1, True")] {
            let output = run(path);
            assert_eq!(output.stdout, format!("({expected}, {is_hooked}, False)\n"), "{output}");
            assert_eq!(output.stderr, "");
        }
        let mut plain = node.command(&python);
        let plain =
            plain.args(["-c", script]).env("PYTHONPATH", broken.parent().unwrap()).succeed();
        assert_eq!(run(broken.parent().unwrap()).stderr, plain.stderr);
    }
}

#[test]
fn a_python_that_has_only_the_variables_of_a_pod_is_reached() {
    let mut node = Node::new(&need!(pinned()));
    let (binaries, prefix) = (product::jitcache().with_file_name(""), node.path("opt"));
    let mut install = node.command(product::checkout().join("deploy/install.sh"));
    install.args([&binaries, &prefix, &prefix]).succeed();
    node.set("LD_PRELOAD", prefix.join("lib/jitcache-preload/libjitcache-preload.so"));
    node.set("JITCACHE_LIBRARY", prefix.join("lib/libjitcache.so"));
    node.set("JITCACHE_JOIN", prefix.join("lib"));
    for _ in ["cold", "warm"] {
        node.move_home();
        node.command(&node.python).args(arguments("cubins kernel")).succeed();
        assert_eq!(node.compiles(), ["ptxas"]);
    }
}

#[test]
fn the_summary_names_a_python_that_was_not_reached() {
    let node = Node::new(&need!(pinned()));
    let python = node.python.to_str().unwrap();
    let script = "import triton, time; time.sleep(2)";
    for (start, is_reached) in [
        (&[python][..], true),
        (&[python, "-uI"], false),
        (&["sh", "-c", r#"PYTHONPATH=. "$0" "$@"; true"#, python], false),
    ] {
        let output = node.run_with(&["--summary"], start).args(["-c", script]).succeed();
        let is_named = output.stderr.contains("1 python-not-reached");
        assert_eq!([is_named, output.stderr.contains("wheel")], [!is_reached; 2], "{output}");
    }
}

#[test]
fn pyopencl_gets_its_cache_back_when_the_daemon_has_ended() {
    let mut node = Node::new(&need!(pinned()));
    node.write("work/pyopencl.py", "import os; print(os.environ.get('PYOPENCL_NO_CACHE'))");
    let seen =
        |node: &Node| node.cached(&node.python).args(["-c", "import pyopencl"]).succeed().stdout;
    assert_eq!(seen(&node), "1\n");
    node.daemon.terminate();
    assert_eq!(seen(&node), "None\n");
    node.set("PYOPENCL_NO_CACHE", "1");
    assert_eq!(seen(&node), "1\n");
}

#[test]
fn workers_are_reached_however_they_are_started() {
    let mut node = Node::new(&need!(pinned()));
    assert_eq!(node.run("workers fork").compiles, ["ptxas", "ptxas"]);
    for method in ["fork", "spawn", "forkserver"] {
        node.move_home();
        node.run(&format!("workers {method}")).compiled_nothing();
    }
}

#[test]
fn a_release_that_is_not_as_expected_is_left_alone_and_reported() {
    // The oldest Python also has to read all of the package.
    let python = need!(toolchain::part("python39")).join("bin/python3");
    let mut node = Node::new(&need!(pinned()));
    for (name, text) in [
        ("jax/__init__.py", "from ._src.compiler import compile_or_get_cached"),
        ("jax/version.py", "__version__ = '7.0'"),
        ("jax/_src/compiler.py", "def compile_or_get_cached(other): return other"),
        ("torch/__init__.py", "__version__ = '2.1.0'"),
    ] {
        node.write(format!("site/{name}"), text);
    }
    let site = node.path("site");
    node.set("PYTHONPATH", site).set("PATH", python.parent().unwrap());
    let script = "import jax, jitcache, pkgutil\n\
        for it in pkgutil.walk_packages(jitcache.__path__, 'jitcache.'):\n    \
            it.name.endswith('main__') or __import__(it.name)\n\
        print(jax.compile_or_get_cached(5))";
    let output = node.run_with(&["--summary"], &["python3", "-c", script]).succeed();
    assert_eq!(output.stdout, "5\n");
    assert!(output.stderr.contains("1 unsupported-release"), "{output}");
    assert!(output.stderr.contains("docs/python.md lists"), "{output}");
    let problem = "jax 7.0 is left alone: compile_or_get_cached takes (other)";
    node.why(problem);
    let doctor = node.jitcache(&["doctor"]).finish().stdout;
    assert!(doctor.contains(problem) && doctor.contains("oldest known release is 2.8"), "{doctor}");
}

#[test]
fn doctor_finds_the_frameworks_hooked() {
    let release = need!(pinned());
    let node = Node::new(&release);
    let report = node.jitcache(&["doctor", "--json"]).env("PATH", release.0.join("bin")).finish();
    let checks = report.json()["checks"].as_array().unwrap().clone();
    for name in ["triton", "torch", "jax"] {
        let check = checks.iter().find(|check| check["topic"] == name);
        assert!(check.is_some_and(|check| check["status"] == "ok"), "{name}: {report}");
    }
}

#[test]
fn a_fault_of_ours_ends_in_an_ordinary_compile() {
    let (node, work) = (Node::new(&need!(pinned())), "cubins kernel");
    let expected = node.uncached(work, &[]);
    let script = "import jitcache._library as library, runpy, sys\n\
        step = sys.argv.pop(1); setattr(library.Ticket if step == 'add' else library, step, None)\n\
        sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')";
    for (step, scale) in [("look_up", "2"), ("add", "2.0")] {
        let home = tempfile::tempdir_in(node.root()).unwrap();
        let mut command = node.run_with(&["--summary"], &[node.python.to_str().unwrap()]);
        command.args(["-c", script, step]).args(arguments(work)).env("SCALE", scale);
        let output =
            command.env("HOME", home.path()).env("PYTHONPATH", source("frameworks")).succeed();
        assert_eq!(output.stdout, expected);
        assert!(output.stderr.contains(" python-error"), "{output}");
    }
    let missing = node.script(work).arg("kernel").env("JITCACHE_DISABLE", "1").succeed();
    assert_eq!(missing.stdout, expected.repeat(2));
}

#[test]
fn a_notebook_turns_it_on_after_its_imports() {
    let release = need!(pinned());
    let mut sandbox = need!(personal::sandbox());
    let (calls, package) = (sandbox.path("calls"), product::checkout().join("runtime-shim/python"));
    // The package alone, as a wheel has it.
    fs::create_dir(sandbox.path("site")).unwrap();
    std::os::unix::fs::symlink(package.join("jitcache"), sandbox.path("site/jitcache")).unwrap();
    let path = std::env::join_paths([sandbox.path("site"), source("frameworks")]).unwrap();
    sandbox.set("PYTHONPATH", path).set("PYTHONDONTWRITEBYTECODE", "1");
    sandbox.set("COUNTER_LOG", &calls).set("JAX_PLATFORMS", "cpu");
    let script = "import cubins, executables, jitcache, triton.runtime.build\n\
        print(jitcache.enable(), executables.gradient()[0], cubins.launcher())";
    let run = |path: &std::path::Path| {
        fs::write(&calls, "").unwrap();
        let mut command = sandbox.command(release.python());
        let path = std::env::join_paths([path, "/usr/bin".as_ref()]).unwrap();
        let folder = tempfile::tempdir_in(sandbox.root()).unwrap();
        command.env("TRITON_CACHE_DIR", folder.path());
        let output = command.args(["-c", script]).env("PATH", path).succeed();
        (output, fs::read_to_string(&calls).unwrap())
    };
    let (lonely, _) = run(sandbox.root());
    assert!(
        lonely.stdout.starts_with("False ") && lonely.stderr.contains("without jitcache"),
        "{lonely}"
    );
    for compiles in ["xla\ngcc\n", ""] {
        let (output, calls) = run(product::jitcache().parent().unwrap());
        assert_eq!(
            [output.stdout, calls],
            [lonely.stdout.replace("False", "True"), compiles.into()]
        );
    }
}

/// They need no daemon.
#[test]
fn the_unit_tests_of_the_package_pass() {
    let (release, sandbox) = (need!(pinned()), Sandbox::new());
    let mut python = sandbox.command(release.python());
    python.env("PYTHONPATH", product::checkout().join("runtime-shim/python"));
    python.env("JITCACHE_LIBRARY", Version::today().shim()).env("PYTHONDONTWRITEBYTECODE", "1");
    let output = python.env("JITCACHE_DISABLE", "1").arg(source("frameworks/unit.py")).succeed();
    assert!(output.stderr.ends_with("OK\n"), "{output}");
}

#[test]
fn the_last_releases_entries_stay_listed_and_miss_as_outdated() {
    let (mut node, old) = (Node::new(&need!(pinned())), need!(Version::of(SECOND)));
    let works = ["cubins kernel launcher autotuning", "executables gradient", "graphs product"];
    node.daemon.terminate();
    node.daemon = old.daemon(&node, &[]);
    for work in works {
        old.cached(&node, &node.python).args(arguments(work)).succeed();
    }
    let listed = old.jitcache(&node, &["ls", "--json"]).succeed().json();
    node.daemon.terminate();
    node.daemon = node.daemon_with(&[]);
    node.move_home();
    let compiles = works.map(|work| node.run(work).compiles).concat();
    assert_eq!(compiles, ["ptxas", "gcc", "benchmark of size", "xla", "graph"]);

    let now = node.jitcache(&["ls", "--json"]).succeed().json();
    let why = node.jitcache(&["why", "-n0", "--json"]).succeed().json();
    let has = |list: &Value, field: &str, entry: &Value, cause: Option<&str>| {
        let mut equal = list.as_array().unwrap().iter().filter(|it| it[field] == entry[field]);
        equal.any(|it| it["cause"].as_str() == cause)
    };
    let listed = listed.as_array().unwrap().iter().filter(|it| it["backend"] != "nvcc/ptxas");
    assert_eq!(listed.clone().count(), 6);
    for entry in listed {
        assert!(has(&now, "key", entry, None), "{entry}");
        assert!(has(&why, "backend", entry, Some("outdated")), "{entry}\n{why}");
    }
}
