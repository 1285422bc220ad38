//! `jitcache run --record`, then `jitcache prewarm --recorded`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use jitcache_flow::recipe::{Recipe, Step};
use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Endpoint, Settings};
use jitcache_tests::images::importing_sycl_app;
use jitcache_tests::opencl::{Runtime, kernel, spirv_with_constant};
use jitcache_tests::{Rig, Run, Sandbox, need, toolchain};
use rustix::process::{Uid, geteuid};

use super::counts;

/// Makes the rig use a copy of Intel's runtime whose main library differs by one byte.
fn update_driver(rig: &mut Rig, runtime: &Runtime) {
    let (old, new) = (runtime.driver.parent().unwrap(), rig.path("lib/driver"));
    fs::create_dir_all(&new).unwrap();
    for (from, to) in [(old, &new), (old.parent().unwrap(), &rig.path("lib"))] {
        for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
            symlink(file.path(), to.join(file.file_name())).unwrap();
        }
    }
    let driver = new.join(runtime.driver.file_name().unwrap());
    fs::remove_file(&driver).unwrap();
    fs::write(&driver, [fs::read(&runtime.driver).unwrap(), vec![0]].concat()).unwrap();
    rig.set("COUNTER_DRIVER", driver).set("LD_LIBRARY_PATH", old.parent().unwrap());
}

#[test]
fn after_a_driver_update_a_replay_makes_the_next_run_warm() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    let (compute, spirv) = (runtime.program("compute"), need!(spirv_with_constant()));
    let sycl = need!(importing_sycl_app());
    rig.write("work/value.h", "#define VALUE 5\n");
    let including = format!("#include \"value.h\"\n{}", kernel("VALUE + N"));
    let runs = |rig: &Rig| -> [(Command, &str); 3] {
        let run = |program, arguments: &[&str]| {
            let mut command = rig.jitcache(&["run", "--record", "--"]);
            command.arg(program).args(arguments);
            command
        };
        let mut with_variable = run(&compute, &["-c", "11", &spirv]);
        with_variable.env("CL_CONFIG_CPU_VECTORIZER_MODE", "4");
        let with_header = run(&compute, &["-o", "-DN=1 -I.", &including]);
        [(with_header, "6"), (with_variable, "11"), (run(&sycl, &[]), "42 25")]
    };
    for (mut run, expected) in runs(&rig) {
        assert_eq!(rig.miss(&mut run), expected);
    }
    let replay = |rig: &Rig| {
        let mut command = rig.jitcache(&["prewarm", "--recorded", "--json"]);
        let (output, calls) = rig.observe(command.current_dir(rig.path("home")));
        (counts(&output), calls.compiles())
    };
    // Two builds, and two links of two compiles each.
    assert_eq!(replay(&rig), ([0, 8, 0, 0], 0));

    update_driver(&mut rig, &runtime);
    let ([_, _, skipped, failed], compiles) = replay(&rig);
    assert_eq!((skipped, failed, compiles), (0, 0, 8));
    for (mut run, expected) in runs(&rig) {
        assert_eq!(rig.hit(&mut run), expected);
    }
}

#[test]
#[ignore = "long suite"]
fn a_replay_goes_dearest_first_and_reports_what_no_longer_builds() {
    let runtime = need!(Runtime::pocl());
    let rig = runtime.rig();
    rig.write("work/value.h", "#define VALUE 5\n");
    for source in [kernel("1"), format!("#include \"value.h\"\n{}", kernel("VALUE")), kernel("2")] {
        let mut command = rig.jitcache(&["run", "--record", "--"]);
        rig.miss(command.arg(runtime.program("compute")).args(["-o", "-I.", &source]));
    }
    let entries = rig.jitcache(&["ls", "--json"]).succeed().json();
    assert!(entries.as_array().unwrap().iter().any(|entry| entry["format"] == "pocl"));
    let plan = rig.jitcache(&["prewarm", "--recorded", "--dry-run", "--json"]).succeed().json();
    let times = plan["builds"].as_array().unwrap().iter().map(|build| {
        let start = build["source"].as_str().unwrap();
        let mut entries = entries.as_array().unwrap().iter();
        let entry = entries.find(|entry| entry["key"].as_str().unwrap().starts_with(start));
        entry.unwrap()["build_micros"].as_u64().unwrap()
    });
    let times: Vec<_> = times.collect();
    assert!(times.len() == 3 && times.is_sorted_by(|a, b| a >= b), "{times:?}");

    let replay =
        |flags: &[&str]| rig.jitcache(&["prewarm", "--recorded", "--json"]).args(flags).finish();
    assert_eq!(counts(&replay(&["--device", "absent"]).success()), [0, 0, 3, 0]);
    rig.write("work/value.h", "#error the header has changed\n");
    let output = replay(&["-j1"]);
    assert_eq!((output.status.code(), counts(&output)), (Some(1), [0, 2, 0, 1]), "{output}");
    assert!(output.stderr.contains("the header has changed"), "{output}");
}

struct Recorded;

impl Build for Recorded {
    type Output = ();
    type Error = ();

    fn backend(&self) -> &str {
        "opencl/build"
    }

    fn describe(&self) -> Result<Description, Bypass> {
        Ok(Description::default())
    }

    fn build(&mut self) -> Result<(), ()> {
        Ok(())
    }

    fn capture(&mut self, (): &()) -> Result<Artifact, Bypass> {
        Ok(Artifact::new("binary"))
    }

    fn load(&mut self, _: &Artifact) -> Option<()> {
        Some(())
    }

    fn recipe(&self) -> Option<Recipe> {
        Some(Recipe::new(self.backend(), Step::default()))
    }
}

#[test]
fn an_administrator_replays_nobody_elses_recordings() {
    if !geteuid().is_root() {
        need!(toolchain::missing::<()>("only root can act as another user"));
    }
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&["--shared"]);
    let mut settings = Settings::new(Endpoint::Unix(sandbox.socket()));
    settings.record = true;
    let as_nobody = std::thread::spawn(|| {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        Cache::new(settings).get_or_build(&mut Recorded);
    });
    as_nobody.join().unwrap();

    let entries = sandbox.jitcache(&["ls", "--json"]).succeed().json();
    assert!(entries.as_array().unwrap().iter().any(|entry| entry["kind"] == "recording"));
    let output = sandbox.jitcache(&["prewarm", "--recorded"]).finish();
    assert!(output.stderr.contains("nothing is recorded"), "{output}");
}
