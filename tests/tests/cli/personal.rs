//! The daemon that `jitcache` starts for a user, on workstations and on compute nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::personal::{self, daemons, stats};
use jitcache_tests::{Output, Run, Sandbox, Signal, Workload, need, product, wait_until};
use rustix::process::{Pid, geteuid, kill_process};

fn echo(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.cached("sh");
    command.args(["-c", r#"echo "$JITCACHE_ENDPOINT""#]);
    command
}

/// The socket that a run was given, without a warning.
#[track_caller]
fn socket(output: Output) -> PathBuf {
    assert_eq!(output.stderr, "");
    output.success().stdout.trim().strip_prefix("unix:").expect("an endpoint").into()
}

fn store(sandbox: &Sandbox) -> PathBuf {
    stats(sandbox)["directory"].as_str().unwrap().into()
}

fn own_name() -> String {
    format!("jitcache-{}", geteuid().as_raw())
}

#[track_caller]
fn runs_with_one_warning(sandbox: &Sandbox, cause: &str) {
    let output = sandbox.cached("echo").arg("ran").succeed();
    assert_eq!((&*output.stdout, output.stderr.lines().count()), ("ran\n", 1), "{output}");
    assert!(output.stderr.starts_with("jitcache: running without the cache: "), "{output}");
    assert!(output.stderr.contains(cause), "{output}");
}

#[test]
fn thirty_two_racing_launchers_share_one_daemon() {
    let sandbox = need!(personal::sandbox());
    let launch = || sandbox.cached(product::jitcache()).args(["stats", "--json"]).start();
    let launchers: Vec<_> = (0..32).map(|_| launch()).collect();
    let outputs: Vec<_> = launchers.into_iter().map(|mut one| one.wait().success()).collect();
    let [daemon] = &daemons(&sandbox)[..] else { panic!("{:?}", daemons(&sandbox)) };
    for output in outputs {
        assert_eq!(output.stderr, "");
        assert!(daemon.ends_with(output.json()["pid"].to_string()));
    }
    assert_eq!(store(&sandbox), sandbox.path("home/.cache/jitcache"));
}

#[test]
fn the_daemon_keeps_nothing_of_its_callers() {
    let mut sandbox = need!(personal::sandbox());
    sandbox.set("LD_PRELOAD", product::shim());
    // The substitution ends only when nobody holds its pipe, as descriptor 1, 2 or 9.
    let script = r#"children=$("$0" run -- cat /proc/thread-self/children 2>&1 9>&1 8<"$0"); echo "[$children]""#;
    let mut caller = sandbox.command("sh").args(["-c", script]).arg(product::jitcache()).start();
    assert_eq!(caller.wait().success().stdout, "[]\n");
    drop(caller);

    let daemon = daemons(&sandbox).pop().expect("it outlives its caller's process group");
    let link = |name: &str| fs::read_link(daemon.join(name)).unwrap();
    assert_eq!(
        [link("cwd"), link("fd/0"), link("fd/1")],
        ["/", "/dev/null", "/dev/null"].map(Path::new)
    );
    assert_eq!(link("fd/2"), sandbox.path("run/jitcache/jitcache.log"));
    for descriptor in fs::read_dir(daemon.join("fd")).unwrap().flatten() {
        assert_ne!(fs::read_link(descriptor.path()).ok(), Some(product::jitcache()));
    }
    assert!(!fs::read_to_string(daemon.join("maps")).unwrap().contains("libjitcache"));
    let pid = Pid::from_raw(stats(&sandbox)["pid"].as_i64().unwrap() as i32);
    assert_eq!(rustix::process::getsid(pid).ok(), pid);
}

#[test]
fn it_exits_when_idle_and_comes_back_for_a_shell_that_used_env() {
    let mut sandbox = need!(personal::sandbox());
    let exported = sandbox.jitcache(&["env", "--json"]).env("JITCACHE_IDLE_EXIT", "2s").succeed();
    wait_until("the daemon has exited", || daemons(&sandbox).is_empty());
    for (name, value) in exported.json().as_object().unwrap() {
        sandbox.set(name, value.as_str().unwrap());
    }
    assert!(socket(echo(&sandbox).finish()).exists());
    assert_eq!(daemons(&sandbox).len(), 1);
}

#[test]
fn stop_frees_the_store_and_starts_nothing() {
    let sandbox = need!(personal::sandbox());
    let stop = || sandbox.jitcache(&["stop", "--json"]).succeed().json()["stopped"].clone();
    assert_eq!((stop(), daemons(&sandbox).len()), (false.into(), 0));
    let first = stats(&sandbox)["pid"].clone();
    assert_eq!(stop(), true);
    assert_ne!(stats(&sandbox)["pid"], first);
}

#[test]
fn a_killed_daemon_is_replaced_and_a_frozen_one_is_not_waited_for() {
    let sandbox = need!(personal::sandbox());
    let pid = || Pid::from_raw(stats(&sandbox)["pid"].as_i64().unwrap() as i32).unwrap();
    kill_process(pid(), Signal::KILL).unwrap();
    let usual = sandbox.path("run/jitcache/jitcache.sock");
    wait_until("the daemon is dead", || UnixStream::connect(&usual).is_err());
    socket(echo(&sandbox).finish());
    assert_eq!(daemons(&sandbox).len(), 1);

    kill_process(pid(), Signal::STOP).unwrap();
    socket(echo(&sandbox).finish());
    assert_eq!(daemons(&sandbox).len(), 1);
}

#[test]
fn sessions_with_different_runtime_folders_share_the_stores_daemon() {
    let sandbox = need!(personal::sandbox());
    let first = socket(echo(&sandbox).finish());
    assert_eq!(socket(echo(&sandbox).env("XDG_RUNTIME_DIR", sandbox.path("tmp")).finish()), first);
    assert_ne!(socket(echo(&sandbox).env("JITCACHE_DIR", "another").finish()), first);
    assert_eq!(daemons(&sandbox).len(), 2);
}

#[test]
fn a_logout_that_removes_the_socket_does_not_lock_the_store() {
    let sandbox = need!(personal::sandbox());
    socket(echo(&sandbox).finish());
    fs::remove_dir_all(sandbox.path("run/jitcache")).unwrap();
    wait_until("the unreachable daemon has left", || daemons(&sandbox).is_empty());
    assert!(socket(echo(&sandbox).finish()).exists());
}

#[test]
fn a_named_endpoint_and_a_disabled_cache_start_nothing() {
    let sandbox = need!(personal::sandbox());
    let named = echo(&sandbox).env("JITCACHE_ENDPOINT", "unix:relative").finish();
    assert_eq!(socket(named), sandbox.path("work/relative"));
    assert_eq!(echo(&sandbox).env("JITCACHE_DISABLE", "1").succeed().stdout, "\n");
    assert_eq!(daemons(&sandbox).len(), 0);
}

#[test]
fn the_store_stays_off_a_network_file_system() {
    let mut sandbox = need!(personal::sandbox());
    let home = sandbox.path("home");
    sandbox.set("LD_PRELOAD", Workload::c("cli/network.c").shared("network.so").build());
    sandbox.set("NETWORK_FOLDER", &home).set("JITCACHE_DIR", home.join("store"));
    runs_with_one_warning(&sandbox, "is on a network file system");

    sandbox.unset("JITCACHE_DIR");
    assert_eq!(store(&sandbox), sandbox.path("tmp").join(own_name()));
    assert!(!home.join("store").exists() && !home.join(".cache/jitcache").exists());
}

#[test]
fn a_home_that_is_missing_or_unwritable_is_done_without() {
    let mut sandbox = need!(personal::sandbox());
    sandbox.unset("XDG_CACHE_HOME");
    let missing = sandbox.path("missing");
    // Not even root can create a folder in /proc.
    for home in [Some(missing.as_path()), Some(Path::new("/proc")), None] {
        match home {
            Some(home) => sandbox.set("HOME", home),
            None => sandbox.unset("HOME"),
        };
        socket(echo(&sandbox).finish());
        assert_eq!(store(&sandbox), sandbox.path("tmp").join(own_name()));
        sandbox.jitcache(&["stop"]).succeed();
    }
    assert!(!missing.exists());
}

#[test]
fn a_runtime_folder_that_does_not_exist_is_done_without() {
    let mut sandbox = need!(personal::sandbox());
    let missing = sandbox.path("missing");
    sandbox.set("XDG_RUNTIME_DIR", &missing);
    let socket = socket(echo(&sandbox).finish());
    let stopped = sandbox.jitcache(&["stop", "--json"]).succeed();
    for ending in ["log", "start"] {
        fs::remove_file(socket.with_extension(ending)).unwrap();
    }
    assert_eq!(stopped.json()["stopped"], true);
    assert!(socket.starts_with(Path::new("/tmp").join(own_name())) && !missing.exists());
}

#[test]
fn a_store_in_memory_is_kept_small() {
    let mut sandbox = need!(personal::sandbox());
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let capacity = rustix::fs::statvfs(memory.path()).map(|fs| fs.f_blocks * fs.f_frsize).unwrap();
    sandbox.set("JITCACHE_DIR", memory.path().join("store"));
    for (asked, limit) in
        [("", (capacity / 4).min(1 << 30)), ("1000 TiB", capacity / 2), (" 8 MiB ", 8 << 20)]
    {
        sandbox.set("JITCACHE_MAX_SIZE", asked);
        assert_eq!(stats(&sandbox)["max_bytes"], limit, "{asked}");
        sandbox.jitcache(&["stop"]).succeed();
    }
}

#[test]
fn a_daemon_that_cannot_start_costs_one_line_and_not_the_run() {
    for (name, value, cause) in [
        ("JITCACHE_MAX_SIZE", "ten\x1b[2J\ngigs", r"JITCACHE_MAX_SIZE is 'ten\u{1b}[2J\ngigs'"),
        ("JITCACHE_IDLE_EXIT", "soon", "JITCACHE_IDLE_EXIT is 'soon'"),
        ("JITCACHE_ENDPOINT", "somewhere", "\"somewhere\" is no endpoint"),
        ("JITCACHE_DIR", "/proc/store", "/proc/store"),
    ] {
        let mut sandbox = need!(personal::sandbox());
        runs_with_one_warning(sandbox.set(name, value), cause);
        assert_eq!(daemons(&sandbox).len(), 0);
        let report = sandbox.jitcache(&["stats"]).finish();
        assert!(report.status.code() == Some(1) && report.stderr.contains(cause), "{report}");
    }
}

#[test]
fn a_socket_folder_that_others_can_write_to_is_refused() {
    let sandbox = need!(personal::sandbox());
    let folder = sandbox.path("run/jitcache");
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    runs_with_one_warning(&sandbox, "others can write to it");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}
