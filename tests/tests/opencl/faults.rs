//! Whatever goes wrong, the application gets its right result.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Stall, files_under, need, on_each_runtime, product};

on_each_runtime!(; rejected_binaries, unruly_hosts);

fn compute(runtime: &Runtime, rig: &Rig, flags: &[&str]) -> Command {
    let mut command = rig.cached(runtime.program("compute"));
    command.args(flags).arg(kernel("5"));
    command
}

fn unruly_hosts(runtime: &Runtime) {
    for scenario in [
        "fork_after_use",
        "fork_and_exec",
        "build_from_atexit",
        "tear_down_at_exit",
        "close_descriptors",
        "close_standard_streams",
        "interrupt_often",
    ] {
        let output = runtime.rig().caches(runtime.program("unruly"), &[scenario]);
        assert!(output.starts_with("right"), "{scenario}: {output}");
    }
}

fn rejected_binaries(runtime: &Runtime) {
    for (step, flags) in [("create", &[][..]), ("build", &[]), ("create", &["-l", ""])] {
        let rig = runtime.rig();
        let command = || compute(runtime, &rig, flags);
        rig.miss(&mut command());
        let stored = rig.daemon.stats().counters.unwrap().stores;
        let (output, calls) = rig.observe(command().env("COUNTER_REJECT", step));
        assert_eq!((&*output.stdout, &*output.stderr), ("5\n", ""));
        assert!(calls.count("reject") > 0 && calls.compiles() > 0, "{step}: {calls:?}");
        assert!(rig.daemon.stats().counters.unwrap().stores > stored, "{step}: nothing replaced");
        assert_eq!(rig.hit(&mut command()), "5");
    }
}

/// The shim without `jitcache run`, which would say that the daemon is missing.
fn with_shim(runtime: &Runtime, rig: &Rig) -> Command {
    let mut command = rig.command(runtime.program("many"));
    command.env("LD_PRELOAD", product::shim()).env("OPENCL_LAYERS", product::shim());
    command.args(["8", "1", "0"]);
    command
}

#[track_caller]
fn assert_just_builds(rig: &Rig, command: &mut Command) {
    let (output, calls) = rig.observe(command);
    assert_eq!((&*output.stdout, &*output.stderr, calls.compiles()), ("right\n", "", 8));
}

#[test]
fn no_daemon() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    rig.miss(&mut with_shim(&runtime, &rig));
    rig.hit(&mut with_shim(&runtime, &rig));
    rig.daemon.kill();
    assert_just_builds(&rig, &mut with_shim(&runtime, &rig));
    for endpoint in [&format!("unix:{}", rig.path("absent").display()), "nonsense"] {
        assert_just_builds(&rig, with_shim(&runtime, &rig).env("JITCACHE_ENDPOINT", endpoint));
    }
}

#[test]
fn frozen_daemon() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    rig.daemon.freeze();
    assert_just_builds(&rig, &mut with_shim(&runtime, &rig));
    assert_eq!(rig.miss(&mut compute(&runtime, &rig, &[])), "5");
}

/// A process bears one silence, whatever the number of its builds, so it says hello once.
/// Further connections only try whether the daemon is back.
#[test]
fn a_silent_daemon_is_tried_once() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let silent = UnixListener::bind(rig.path("silent")).unwrap();
    let endpoint = format!("unix:{}", rig.path("silent").display());
    assert_just_builds(&rig, with_shim(&runtime, &rig).env("JITCACHE_ENDPOINT", endpoint));
    silent.set_nonblocking(true).unwrap();
    let asks = |mut connection: &UnixStream| {
        let mut sent = Vec::new();
        connection.read_to_end(&mut sent).unwrap();
        // The protocol's number, and the start of the job's settings.
        memchr::memmem::find_iter(&sent, &[0x08, jitcache_proto::PROTOCOL as u8, 0x12]).count()
    };
    assert_eq!(silent.incoming().map_while(Result::ok).map(|it| asks(&it)).sum::<usize>(), 1);
}

#[test]
fn daemon_lost_during_a_build_and_a_wait() {
    let runtime = need!(Runtime::intel());
    for frozen in [false, true] {
        let mut rig = runtime.rig();
        let builder = rig.stall(Stall::BeforeCompiling, &mut compute(&runtime, &rig, &[]));
        let mut waiter = rig.queue(&mut compute(&runtime, &rig, &[]));
        if frozen {
            rig.daemon.freeze();
        } else {
            rig.daemon.kill();
        }
        let waiter = waiter.wait().success();
        assert_eq!((&*waiter.stdout, &*waiter.stderr), ("5\n", ""));
        assert_eq!(builder.resume().stdout, "5\n");
    }
}

/// The file that holds the store's one large binary.
fn binary_file(rig: &Rig) -> PathBuf {
    let is_binary =
        |path: &PathBuf| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF"));
    let files: Vec<_> = files_under(&rig.store()).into_iter().filter(is_binary).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn damaged_entries_heal() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let source = "constant int table[1 << 18] = {5, [200000] = 1};\n".to_owned()
        + &kernel("table[get_global_id(0)]");
    let command = || {
        let mut command = rig.cached(runtime.program("compute"));
        command.arg(&source);
        command
    };
    let damages: [fn(&File, u64); 3] = [
        |file, size| file.set_len(size / 2).unwrap(),
        |file, size| file.set_len(size + 1).unwrap(),
        |file, size| {
            let mut byte = [0];
            file.read_exact_at(&mut byte, size / 2).unwrap();
            file.write_all_at(&[byte[0] ^ 1], size / 2).unwrap();
        },
    ];
    rig.miss(&mut command());
    for damage in damages {
        let path = binary_file(&rig);
        let before = fs::metadata(&path).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        damage(&File::options().read(true).write(true).open(&path).unwrap(), before.len());
        fs::set_permissions(&path, before.permissions()).unwrap();
        assert_eq!(rig.miss(&mut command()), "5");
        assert_eq!(rig.hit(&mut command()), "5");
    }
    assert_eq!(rig.daemon.stats().counters.unwrap().damaged, 3);
}
