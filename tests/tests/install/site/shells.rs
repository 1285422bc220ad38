//! `jitcache env` in each shell, the profile scripts and the module file.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use jitcache_tests::{Run, manual, need, personal, toolchain};

use super::Machine;

const AWKWARD: &str = "/it's \"$(touch hacked)\" `touch hacked` \\!x  {a,b}* ~";

fn shell(name: &str) -> Option<PathBuf> {
    Some(toolchain::part("shells")?.join("bin").join(name))
}

/// The outputs of `env`, with a line `end` after each, without what shells and module tools keep.
fn environments(text: &str) -> Vec<BTreeMap<&str, &str>> {
    let own = ["_", "LMOD", "MODULE", "LOADEDMODULES", "MANPATH"];
    let one = |text| {
        let lines = str::lines(text).filter(|line| !own.iter().any(|it| line.starts_with(it)));
        lines.filter_map(|line| line.split_once('=')).collect()
    };
    text.split_terminator("\nend\n").map(one).collect()
}

#[test]
fn each_shell_turns_it_on_and_gets_its_environment_back() {
    let mut machine = need!(Machine::new());
    machine.sandbox.set("PYTHONPATH", format!("{AWKWARD}::/b")).set("JITCACHE_MODE", "normal");
    machine.sandbox.set("ASAN_OPTIONS", "detect_leaks=0").set("JITCACHE_DIR", "store");
    let expected = machine.sandbox.command("jitcache").args(["env", "--audit", "--json"]).succeed();
    for (shell, evaluate) in [
        ("/bin/sh".into(), r#"eval "$(jitcache env FLAGS)""#),
        (need!(shell("tcsh")), r#"eval "`jitcache env --shell csh FLAGS`""#),
        (need!(shell("fish")), "jitcache env --shell fish FLAGS | source"),
    ] {
        let steps = ["--record", "--audit", "--undo", "--undo"];
        let steps = steps.map(|flags| evaluate.replace("FLAGS", flags) + "\nenv; echo end\n");
        let (text, _) = machine.run(&shell, &format!("env; echo end\n{}", steps.concat()));
        let [before, _, on, after, again] = &environments(&text)[..] else { panic!("{text}") };
        for (name, value) in expected.json().as_object().unwrap() {
            assert_eq!(on[name.as_str()], *value, "{shell:?}: {name}");
        }
        assert_eq!([after, again], [before; 2], "{shell:?}");
    }
    assert!(!machine.sandbox.path("work/hacked").exists());
}

#[test]
fn undoing_keeps_what_the_user_has_added_since() {
    let script = r#"eval "$(jitcache env)"; ./app; ./app
        LD_PRELOAD=$LD_PRELOAD:libm.so.6 ASAN_OPTIONS=$ASAN_OPTIONS:a=1 PYTHONPATH=/a:$PYTHONPATH
        eval "$(jitcache env --undo)"; ./app; echo "$LD_PRELOAD $ASAN_OPTIONS $PYTHONPATH""#;
    let ran = need!(Machine::new()).run("sh", script);
    assert_eq!(ran, ("42\n42\n42\nlibm.so.6 a=1 /a\n".into(), 2));
}

#[test]
fn the_profile_scripts_spare_root_and_those_who_opt_out() {
    if !rustix::process::geteuid().is_root() {
        return toolchain::missing("acting as another user needs root").unwrap_or_default();
    }
    let mut machine = need!(Machine::new());
    let daemon = machine.sandbox.daemon_with(&["--shared"]);
    let (endpoint, home) = (machine.sandbox.endpoint(), machine.sandbox.path("user"));
    machine.sandbox.set("JITCACHE_ENDPOINT", endpoint).set("HOME", &home).unset("XDG_CONFIG_HOME");
    // Other users cannot enter the toolchain's folder.
    let shells = machine.sandbox.path("shells");
    machine
        .sandbox
        .command("cp")
        .arg("-R")
        .arg(need!(toolchain::part("shells")))
        .arg(&shells)
        .succeed();
    machine.sandbox.command("install").args(["-d", "-o", "60001"]).arg(&home).succeed();
    let is_on = |user: u32, variables: &[(&str, &str)]| {
        [("/bin/sh", ".", "sh"), ("tcsh", "source", "csh"), ("fish", "source", "fish")].map(|it| {
            let script =
                machine.prefix.join("share/jitcache/profile.d/jitcache").with_extension(it.2);
            let mut command = machine.sandbox.command(shells.join("bin").join(it.0));
            command.args((it.2 == "fish").then_some("--login")).envs(variables.iter().copied());
            command.arg("-c").arg(format!("{} {}; env", it.1, script.display()));
            let output = command.uid(user).gid(user).succeed();
            assert_eq!(output.stderr, "");
            output.stdout.contains("LD_PRELOAD=")
        })
    };
    assert_eq!(is_on(60001, &[]), [true; 3]);
    assert_eq!(is_on(60001, &[("JITCACHE_DISABLE", "1")]), [false; 3]);
    assert_eq!(is_on(60001, &[("JITCACHE_ENDPOINT", "nonsense")]), [false; 3]);
    machine.sandbox.write("user/.config/jitcache/off", "");
    assert_eq!(is_on(60001, &[]), [false; 3]);
    assert_eq!(is_on(0, &[("HOME", machine.sandbox.path("home").to_str().unwrap())]), [false; 3]);
    drop(daemon);
}

fn the_module_loads_and_unloads(init: PathBuf) {
    let mut machine = need!(Machine::new());
    let command = machine.prefix.join("bin/jitcache");
    machine.sandbox.set("PATH", "/usr/bin:/bin").set("PYTHONPATH", "/mine");
    let start = format!("set -e; . '{}'", init.display());
    let load = manual::blocks("site.md")["roll-it-out-2"]
        .replace("/usr", machine.prefix.to_str().unwrap());
    let (using, _) = load.split_once('\n').unwrap();
    machine.run("bash", &format!("{start}; {using}; module show jitcache 2>&1"));
    assert_eq!(personal::daemons(&machine.sandbox).len(), 0);

    let show = "env; echo end";
    let script = format!(
        "{start}; {using}; {show}\n{load}./app; ./app; {show}; module unload jitcache; ./app; {show}"
    );
    let (text, compiles) = machine.run("bash", &script);
    let [before, on, after] = &environments(&text)[..] else { panic!("{text}") };
    assert_eq!((compiles, text.matches("42\n").count() >= 3, after), (2, true, before));
    let expected = machine.sandbox.command(command).args(["env", "--json"]).succeed().json();
    for (name, value) in expected.as_object().unwrap() {
        assert!(name.ends_with("_ENDPOINT") || on[name.as_str()] == *value, "{name}: {on:?}");
    }

    machine.run("bash", &manual::blocks("site.md")["opting-out-1"]);
    let (text, _) = machine.run("bash", &format!("{start}\n{load}jitcache --version; env"));
    assert!(!text.contains("LD_PRELOAD"), "{text}");
}

#[test]
fn lmod_loads_and_unloads_the_module() {
    the_module_loads_and_unloads(need!(toolchain::part("lmod")).join("lmod/lmod/init/bash"));
}

#[test]
fn environment_modules_loads_and_unloads_the_module() {
    the_module_loads_and_unloads(need!(toolchain::part("modules")).join("init/bash"));
}

#[test]
fn a_ci_job_keeps_its_cache_in_a_bundle() {
    let mut machine = need!(Machine::new());
    for (store, compiles) in [("first", 1), ("second", 0), ("third", 0)] {
        let store = machine.sandbox.path(store);
        machine.sandbox.set("JITCACHE_DIR", store);
        let job = format!("set -e\n{}", manual::blocks("builds.md")["in-a-ci-job-1"]);
        assert_eq!(machine.run("sh", &job).1, compiles);
    }
}
