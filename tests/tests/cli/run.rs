//! `jitcache run` and `env`: the program's status, signals, streams and environment are its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};

use jitcache_tests::{Run, Sandbox, Signal, Workload, need, product, toolchain, wait_until};
use rustix::process::{Pid, kill_process};

/// `run` becomes the program in the first case, and stays its parent in the second.
const BOTH_WAYS: [&[&str]; 2] = [&["run", "--"], &["run", "--summary-file", "summary.json", "--"]];

fn shell(sandbox: &Sandbox, way: &[&str], script: &str) -> Command {
    sandbox.jitcache(&[way, &["sh", "-c", script]].concat())
}

fn variables(text: &str) -> BTreeMap<&str, &str> {
    text.lines().filter_map(|line| line.split_once('=')).collect()
}

#[test]
fn the_exit_status_and_the_fatal_signal_are_the_programs() {
    let sandbox = Sandbox::new();
    for way in BOTH_WAYS {
        for code in [0, 1, 42, 255] {
            let output = shell(&sandbox, way, &format!("exit {code}")).finish();
            assert_eq!((output.status.code(), &*output.stderr), (Some(code), ""));
        }
        for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE] {
            let output = shell(&sandbox, way, &format!("ulimit -c 0; kill -{signal} $$")).finish();
            assert_eq!(output.status.signal(), Some(signal), "{output}");
        }
    }
}

#[test]
fn a_program_that_cannot_start_gives_a_shells_status() {
    let sandbox = Sandbox::new();
    sandbox.write("work/data", "");
    for way in BOTH_WAYS {
        for (program, code) in [("no-such-program", 127), ("./data", 126), ("/", 126)] {
            let output = sandbox.jitcache(way).arg(program).finish();
            assert_eq!(output.status.code(), Some(code), "{output}");
            assert!(output.stderr.starts_with(&format!("jitcache: cannot run {program}: ")));
        }
    }
}

#[test]
fn an_unwritable_summary_file_is_refused_before_the_program_runs() {
    let output = shell(&Sandbox::new(), &["run", "--summary-file", "no/file"], "echo ran").finish();
    assert_eq!((output.status.code(), &*output.stdout), (Some(125), ""));
    assert!(output.stderr.contains("cannot write no/file"), "{output}");
}

#[test]
fn arguments_and_streams_pass_through_untouched() {
    let sandbox = Sandbox::new();
    let input = sandbox.write("input", "in\0put");
    // Without `--` too: what follows the program's name is the program's.
    for way in [BOTH_WAYS[0], BOTH_WAYS[1], &["run"]] {
        let script = r#"cat; printf '[%s]' "$@" | tr '\377' X >&2"#;
        let mut command = shell(&sandbox, way, script);
        command.args(["sh", "", "a b", "--summary", "--", "-h"]).arg(OsStr::from_bytes(b"\xff"));
        let output = command.stdin(File::open(&input).unwrap()).succeed();
        assert_eq!(output.stdout, "in\0put");
        assert_eq!(output.stderr, "[][a b][--summary][--][-h][X]");
    }
}

#[test]
fn the_program_inherits_what_it_would_without_the_launcher() {
    let sandbox = Sandbox::new();
    let look = |settings: &str, launcher: &[&str], program: &str| {
        let script = format!(r#"exec <&- 7</dev/null; exec env {settings} "$@" {program}"#);
        sandbox.command("sh").args(["-c", &script, "sh"]).args(launcher).succeed().stdout
    };
    let jitcache = product::jitcache();
    for way in BOTH_WAYS {
        let launcher = [&[jitcache.to_str().unwrap()], way].concat();
        for settings in ["", "--ignore-signal=PIPE,CHLD,HUP --block-signal=USR1"] {
            for program in ["grep -E ^Sig[BI] /proc/self/status", "ls /proc/self/fd"] {
                assert_eq!(look(settings, &launcher, program), look(settings, &[], program));
            }
        }
    }
}

#[test]
fn a_reader_sees_the_program_close_its_output() {
    let sandbox = Sandbox::new();
    let mut command = shell(&sandbox, BOTH_WAYS[1], "echo done; exec >&-; read -r _; exit 3");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let reader = std::thread::spawn(move || std::io::read_to_string(&mut stdout).unwrap());
    wait_until("the pipe is closed", || reader.is_finished());
    assert_eq!(reader.join().unwrap(), "done\n");
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn signals_reach_the_program_once() {
    let (sandbox, program) = (Sandbox::new(), Workload::c("cli/signals.c").build());
    for way in BOTH_WAYS {
        let mut process = sandbox.jitcache(way).arg(&program).start();
        process.wait_for_text("ready");
        let mut expected = process.stdout();
        for signal in [Signal::USR1, Signal::INT, Signal::HUP, Signal::CONT, Signal::TERM] {
            process.signal(signal);
            expected += &format!("signal {}\n", signal.as_raw());
            process.wait_for_text(&expected);
        }
        let output = process.wait();
        assert_eq!((output.status.code(), output.stdout), (Some(7), expected));
    }
}

/// There, the launcher's parent and the leader of its session have no process id.
#[test]
fn signals_reach_the_program_in_a_container() {
    let (sandbox, program) = (Sandbox::new(), Workload::c("cli/signals.c").build());
    if !sandbox.command("unshare").args(["--pid", "true"]).finish().status.success() {
        toolchain::missing::<()>("this user cannot make a process namespace");
        return;
    }
    let mut command = sandbox.command("unshare");
    command.args(["--pid", "--kill-child"]).arg(product::jitcache());
    let mut process = command.args(BOTH_WAYS[1]).arg(program).start();
    process.wait_for_text("ready");
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.pid()));
    let launcher = Pid::from_raw(children.unwrap().trim().parse().unwrap()).unwrap();
    for signal in [Signal::HUP, Signal::CONT, Signal::TERM] {
        kill_process(launcher, signal).unwrap();
        process.wait_for_text(&format!("signal {}\n", signal.as_raw()));
    }
    assert_eq!(process.wait().status.code(), Some(7));
}

#[test]
fn a_terminals_interrupt_arrives_once_and_its_hang_up_arrives() {
    let (sandbox, program) = (Sandbox::new(), Workload::c("cli/signals.c").build());
    let (mut master, mut slave) = (0, 0);
    // SAFETY: openpty fills in two new descriptors, which are then ours.
    let (mut master, slave) = unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, null_mut(), null(), null()), 0);
        (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    };
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
    // The shell keeps `setsid` from being a group's leader, so that it need not fork.
    let mut command = sandbox.command("sh");
    command.args(["-c", r#"setsid --ctty "$@"; exit $?"#, "sh"]).arg(product::jitcache());
    let mut process = command.args(BOTH_WAYS[1]).arg(program).stdin(slave).start();
    process.wait_for_text("\n");
    let pid = process.stdout().trim().strip_prefix("ready ").unwrap().parse().unwrap();
    master.write_all(b"\x03").unwrap();
    process.wait_for_text("signal 2\n");
    master.read_exact(&mut [0; 2]).unwrap();
    drop(master);
    process.wait_for_text("signal 1\n");
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    let output = process.wait();
    assert_eq!((output.status.code(), output.stdout.matches("signal 2\n").count()), (Some(7), 1));
}

#[test]
fn killing_the_launcher_kills_the_program() {
    let (sandbox, program) = (Sandbox::new(), Workload::c("cli/signals.c").build());
    let mut process = sandbox.jitcache(BOTH_WAYS[1]).arg(program).start();
    process.wait_for_text("\n");
    let executable =
        format!("/proc/{}/exe", process.stdout().trim().strip_prefix("ready ").unwrap());
    assert!(fs::exists(&executable).unwrap());
    process.signal(Signal::KILL);
    wait_until("the program is gone", || fs::read_link(&executable).is_err());
}

#[test]
fn the_users_libraries_and_settings_are_kept_however_deep_the_nesting() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_PRELOAD", "libm.so.6 libdl.so.2").set("OPENCL_LAYERS", "/my layer.so:/b.so");
    sandbox.set("ASAN_OPTIONS", "detect_leaks=0").set("PYOPENCL_NO_CACHE", "0");
    let once = sandbox.cached("env").succeed().stdout;
    let twice = sandbox.cached(product::jitcache()).args(["run", "env"]).succeed().stdout;
    assert_eq!(once, twice);
    let (set, shim) = (variables(&once), product::shim());
    let (ours, theirs) = set["LD_PRELOAD"].split_once(':').unwrap();
    assert!(ours.ends_with("/jitcache-preload/${PLATFORM}/libjitcache-preload.so"), "{ours}");
    assert_eq!(theirs, "libm.so.6:libdl.so.2");
    assert_eq!(set["OPENCL_LAYERS"], format!("/my layer.so:/b.so:{}", shim.display()));
    assert_eq!(set["ASAN_OPTIONS"], "detect_leaks=0:verify_asan_link_order=0");
    assert_eq!(set["PYOPENCL_NO_CACHE"], "0");
}

#[test]
fn an_installation_path_that_ld_preload_cannot_hold_still_loads() {
    let sandbox = Sandbox::new();
    let prefix = sandbox.path("my tools: $LIB");
    let jitcache = prefix.join("bin/jitcache");
    for (from, to) in [(product::jitcache(), "bin"), (product::shim(), "lib")] {
        fs::create_dir_all(prefix.join(to)).unwrap();
        // Not fs::copy: a file that a forking test process has open for writing cannot be run.
        sandbox.command("cp").arg(from).arg(prefix.join(to)).succeed();
    }
    // Asking for a hooked name loads the shim.
    let python = need!(toolchain::file("/usr/bin/python3", "debugger"));
    let script = "import ctypes; hasattr(ctypes.CDLL(None), 'zeInit'); print(open('/proc/self/maps').read())";
    let output = sandbox.command(&jitcache).arg("run").arg(python).args(["-c", script]).succeed();
    assert!(output.stdout.contains("my tools: $LIB/lib/libjitcache.so"), "{output}");
    assert_eq!(output.stderr, "");

    fs::remove_file(prefix.join("lib/libjitcache.so")).unwrap();
    let output = sandbox.command(&jitcache).args(["run", "echo", "ran"]).succeed();
    assert_eq!((&*output.stdout, output.stderr.lines().count()), ("ran\n", 1));
    assert!(output.stderr.contains("libjitcache.so is in neither"), "{output}");
}

#[test]
fn every_form_of_env_gives_what_run_sets() {
    let mut sandbox = Sandbox::new();
    let layer = "/it's \"$(touch hacked)\" `touch hacked` \\!.so";
    sandbox.set("OPENCL_LAYERS", layer);
    let ran = sandbox.jitcache(&["run", "--rebuild", "--record", "env"]).succeed().stdout;
    let ran = variables(&ran);
    assert_eq!((ran["JITCACHE_MODE"], ran["JITCACHE_RECORD"]), ("rebuild", "1"));
    assert_eq!(ran["PYOPENCL_NO_CACHE"], "1");

    let env =
        |form: &[&str]| sandbox.jitcache(&["env", "--rebuild", "--record"]).args(form).succeed();
    let (file, json) = (env(&["--env-file"]).stdout, env(&["--json"]).json());
    let script = format!("{}env", env(&[]).stdout);
    let evaluated = sandbox.command("sh").args(["-c", &script]).succeed().stdout;
    assert_eq!(file.lines().count(), 8);
    for (name, value) in variables(&file) {
        let forms = [ran[name], variables(&evaluated)[name], json[name].as_str().unwrap()];
        // A container is given one file, which must do without the stub's folder.
        let is_whole = name == "LD_PRELOAD" && Path::new(value) == product::shim();
        assert_eq!(forms, [if is_whole { ran[name] } else { value }; 3]);
        assert_eq!(is_whole, name == "LD_PRELOAD");
    }
    assert!(!sandbox.path("work/hacked").exists());
}

#[test]
fn wrapping_a_parallel_launcher_is_warned_of() {
    let sandbox = Sandbox::new();
    for name in ["srun", "mpirun"] {
        let launcher = sandbox.path(name);
        std::os::unix::fs::symlink("/bin/echo", &launcher).unwrap();
        let output = sandbox.cached(&launcher).arg("app").succeed();
        assert_eq!(output.stdout, "app\n");
        assert!(
            output.stderr.contains(&format!("`{name} ... jitcache run -- PROGRAM`")),
            "{output}"
        );
        let right = sandbox.cached(&launcher).args(["jitcache", "run", "app"]).succeed();
        assert_eq!(right.stderr, "");
    }
}
