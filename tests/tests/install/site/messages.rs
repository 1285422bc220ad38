//! Doubtful settings, and reports that name the right program, setting and person.

use std::fs;
use std::os::unix::process::CommandExt;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::personal::{self, stats};
use jitcache_tests::released::Version;
use jitcache_tests::{Daemon, Run, Sandbox, need, product, toolchain, wait_until};

fn configured(sandbox: &Sandbox, text: &str) -> std::process::Command {
    let mut command = sandbox.command(product::jitcached());
    command.arg("--config").arg(sandbox.write("etc/d.toml", text));
    command.arg("--listen").arg(sandbox.endpoint());
    command
}

#[test]
fn a_folder_is_expanded_unless_its_very_name_exists() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("etc/~/old")).unwrap();
    for (written, meant, warnings) in
        [("~/x", "home/x", 0), ("$TMPDIR/x", "tmp/x", 0), ("~/old", "etc/~/old", 1)]
    {
        let command = configured(&sandbox, &format!("dir = '{written}'"));
        let stats = Daemon::start(command, sandbox.socket()).stats();
        assert_eq!((stats.directory.into(), stats.warnings.len()), (sandbox.path(meant), warnings));
    }
    let refused = configured(&sandbox, "dir = '$SCRATCH/x'").finish();
    assert!(refused.stderr.contains("needs SCRATCH, which is not set"), "{refused}");

    let mut sandbox = need!(personal::sandbox());
    sandbox.set("JITCACHE_DIR", "~/x");
    let inner = sandbox.cached(product::jitcache()).args(["stats", "--json"]).succeed().json();
    assert_eq!(inner["directory"], sandbox.path("home/x").to_str().unwrap());
    assert_eq!((&stats(&sandbox)["pid"], sandbox.path("work/~").exists()), (&inner["pid"], false));
}

#[test]
fn a_small_size_without_a_unit_is_refused_everywhere() {
    let sandbox = need!(personal::sandbox());
    let remote = format!("file://{}", sandbox.path("work").display());
    for refused in [
        configured(&sandbox, "dir = 'x'\nmax-size = 50").finish(),
        sandbox.daemon_command().args(["--max-size", "50"]).finish(),
        sandbox.jitcache(&["stats"]).env("JITCACHE_MAX_SIZE", "50").finish(),
        sandbox.jitcache(&["prune", "--max-size", "50", &remote]).finish(),
    ] {
        assert!(!refused.status.success() && refused.stderr.contains(" unit"), "{refused}");
    }
}

#[test]
fn doubtful_settings_work_with_a_warning() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&["--publishers", "0"]);
    let report = sandbox.jitcache(&["stats"]).succeed().stdout;
    assert!([daemon.log(), report].iter().all(|text| text.contains("without `shared`")));
    for (names, advice) in
        [("opencl,cuda/load torch", ""), ("opncl", "nvvm, opencl"), ("cuda/lod", "cuda/load")]
    {
        let output = sandbox.cached("true").env("JITCACHE_SKIP", names).succeed();
        assert_eq!(output.stderr.is_empty(), advice.is_empty(), "{output}");
        assert!(output.stderr.contains(advice), "{output}");
    }
}

#[test]
fn a_summary_of_nothing_says_what_to_try() {
    let runtime = need!(Runtime::pocl());
    let rig = runtime.rig();
    let summary = || rig.jitcache(&["run", "--summary"]);
    assert!(summary().arg("true").succeed().stderr.contains("no build was seen. Usually"));
    let built = summary().arg(runtime.program("compute")).arg(kernel("1")).succeed();
    assert!(!built.stderr.contains("Note"), "{built}");
}

#[test]
fn why_advises_the_setting_that_this_daemon_reads() {
    let runtime = need!(Runtime::intel());
    let advice = |sandbox: &Sandbox, expected: &str| {
        for _ in 0..2 {
            sandbox.cached(runtime.program("compute")).arg(kernel("1")).succeed();
        }
        let why = sandbox.jitcache(&["why"]).succeed().stdout;
        assert!(why.contains(&format!("raise {expected}")), "{why}");
    };
    let mut sandbox = runtime.sandbox();
    let command = configured(&sandbox, "dir = 'x'\nmax-size = '1KiB'");
    let _daemon = Daemon::start(command, sandbox.socket());
    advice(&sandbox, &format!("`max-size` in {}", sandbox.path("etc/d.toml").display()));
    need!(personal::sandbox());
    advice(
        sandbox.unset("JITCACHE_ENDPOINT").set("JITCACHE_MAX_SIZE", "1KiB"),
        "JITCACHE_MAX_SIZE",
    );
}

#[test]
fn a_shared_daemons_problem_is_not_the_users_error() {
    if !rustix::process::geteuid().is_root() {
        return toolchain::missing("acting as another user needs root").unwrap_or_default();
    }
    let mut sandbox = Sandbox::new();
    let (work, installed) = (sandbox.path("work"), Version::today().copy_to(&sandbox, "bin"));
    sandbox.set("OCL_ICD_VENDORS", &work).set("TMPDIR", "/tmp");
    // With no key and no word on the writers, it can serve nothing from there.
    let _daemon =
        sandbox.daemon_with(&["--shared", "--remote", &format!("file://{}", work.display())]);
    for (user, is_theirs) in [(0, true), (60001, false)] {
        let report = installed.jitcache(&sandbox, &["doctor"]).uid(user).gid(user).finish();
        assert!(report.stdout.contains("no remote entry is served"), "{report}");
        assert_eq!(report.status.success(), !is_theirs, "{report}");
        assert_eq!(report.stdout.contains("not yours to mend"), !is_theirs, "{report}");
    }
}

#[test]
fn doctor_tries_the_remote_store_and_leaves_nothing_there() {
    let runtime = need!(Runtime::intel());
    let mut sandbox = runtime.sandbox();
    sandbox.set("LD_LIBRARY_PATH", runtime.prefix.unwrap_or_default().join("lib"));
    let remote = sandbox.path("remote");
    let mut daemon = sandbox.daemon_with(&["--remote", &format!("file://{}", remote.display())]);
    assert!(sandbox.jitcache(&["doctor"]).succeed().stdout.contains("then a hit"));
    daemon.restart();
    assert_eq!(jitcache_tests::files_under(&remote), [] as [std::path::PathBuf; 0]);

    fs::remove_dir_all(&remote).unwrap();
    sandbox.write("remote", "in the folder's way");
    let report = sandbox.jitcache(&["doctor"]).finish();
    assert!(report.stdout.contains("ERROR  remote"), "{report}");
}

#[test]
fn an_import_keeps_when_each_entry_was_last_used() {
    let runtime = need!(Runtime::intel());
    let (first, second) = (runtime.rig(), runtime.rig());
    let compute = |rig: &Sandbox| rig.cached(runtime.program("compute")).arg(kernel("1")).succeed();
    let last_used = |rig: &Sandbox| {
        rig.jitcache(&["ls", "--json"]).succeed().json()[0]["last_used"].as_u64().unwrap()
    };
    let pass = |time| {
        wait_until("a second has passed", || {
            std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() > time
        })
    };
    compute(&first);
    let (bundle, built) = (first.path("bundle"), last_used(&first));
    first.jitcache(&["export"]).arg(&bundle).succeed();
    pass(built);
    second.jitcache(&["import"]).arg(&bundle).succeed();
    assert_eq!(last_used(&second), built);

    compute(&second);
    let used = last_used(&second);
    pass(used);
    second.jitcache(&["import"]).arg(&bundle).succeed();
    assert!(used > built && last_used(&second) == used);
}

#[test]
fn python_and_prewarmed_builds_bear_their_programs_names() {
    let runtime = need!(Runtime::pocl());
    let rig = runtime.rig();
    let script = format!(
        "import ctypes, multiprocessing, os
def build(source):
    cl, p = ctypes.CDLL({library:?}), ctypes.c_void_p
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = p
    platform, device = p(), p()
    cl.clGetPlatformIDs(1, ctypes.byref(platform), None)
    cl.clGetDeviceIDs(platform, ctypes.c_uint64(0xffffffff), 1, ctypes.byref(device), None)
    context = p(cl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
    text = ctypes.byref(ctypes.c_char_p(source.encode()))
    program = p(cl.clCreateProgramWithSource(context, 1, text, None, None))
    assert cl.clBuildProgram(program, 0, None, None, None, None) == 0
if __name__ == '__main__':
    build({first:?})
    child = multiprocessing.get_context('spawn').Process(target=build, args=[{second:?}])
    child.start()
    child.join()
",
        library = runtime.prefix.clone().unwrap_or_default().join("lib/libOpenCL.so.1"),
        first = kernel("1"),
        second = kernel("2"),
    );
    let script = rig.write("secret/train.py", script);
    rig.jitcache(&["run", "--record", "python3", "-u"]).arg(script).arg("--token=x").succeed();
    let programs = || {
        let all = rig.jitcache(&["ls", "--json"]).succeed().json();
        Vec::from_iter(all.as_array().unwrap().iter().map(|entry| entry["program"].to_string()))
    };
    assert_eq!(programs(), ["\"train.py\""; 4]);
    rig.jitcache(&["clear", "--binaries"]).succeed();
    rig.jitcache(&["prewarm", "--recorded"]).succeed();
    assert_eq!(programs(), ["\"train.py\""; 4]);
}
