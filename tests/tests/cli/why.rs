//! Each cause that `jitcache why` can give, provoked through a real driver.

use std::fs;
use std::process::Command;

use jitcache_client::{Artifact, Client};
use jitcache_proto::v1::ListRequest;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Run, files_under, need};

struct Scene {
    rig: Rig,
    runtime: Runtime,
}

impl Scene {
    fn new() -> Option<Self> {
        Runtime::intel().map(Self::on)
    }

    fn on(runtime: Runtime) -> Self {
        Self { rig: runtime.rig(), runtime }
    }

    fn with_size_limit(limit: &str) -> Option<Self> {
        let mut scene = Self::new()?;
        scene.rig.daemon.terminate();
        scene.rig.daemon = scene.rig.daemon_with(&["--max-size", limit]);
        Some(scene)
    }

    fn compute(&self, source: &str) -> Command {
        let mut command = self.rig.cached(self.runtime.program("compute"));
        command.arg(source);
        command
    }

    /// Runs a command that must compile, and checks what `why` then says, in both forms.
    #[track_caller]
    fn explains(&self, command: &mut Command, cause: &str, words: &[&str]) {
        self.rig.miss(command);
        let latest = &self.rig.jitcache(&["why", "--json"]).succeed().json()[0];
        assert_eq!([&latest["cause"], &latest["program"]], [cause, "compute"], "{latest}");
        let text = self.rig.jitcache(&["why", "-n", "1", "--program", "comp"]).succeed().stdout;
        assert_eq!(text.lines().count(), 2, "{text}");
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

/// A kernel whose binary is a file of its own in the store, of somewhat more than `kib`.
fn large(kib: u32, seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let table: String = (0..kib * 256).map(|_| format!("{},", random.u32(..1 << 31))).collect();
    format!("constant int t[] = {{{table}}};{}", kernel("t[get_global_id(0)]"))
}

#[test]
fn new_code_and_a_changed_option_variable_or_header() {
    let scene = need!(Scene::new());
    let source = format!("#include \"value.h\"\n{}", kernel("VALUE"));
    let compute = |options| {
        let mut command = scene.compute(&source);
        command.args(["-o", options]);
        command
    };
    scene.rig.write("work/value.h", "#define VALUE 1\n");
    scene.explains(&mut compute("-I . -DA"), "new-code", &["new code", "opencl/build"]);
    scene.explains(
        &mut compute("-I . -DB"),
        "changed",
        &["compile options changed", "-DA →", "-DB"],
    );
    let variable = ["environment changed", "CL_CONFIG_CPU_VECTORIZER_MODE=4"];
    scene.explains(
        compute("-I . -DB").env("CL_CONFIG_CPU_VECTORIZER_MODE", "4"),
        "changed",
        &variable,
    );
    scene.rig.write("work/value.h", "#define VALUE 2\n");
    scene.explains(&mut compute("-I . -DB"), "changed", &["files changed", "value.h"]);
    let others = scene.rig.jitcache(&["why", "--program", "another", "--json"]).succeed();
    assert_eq!(others.stdout, "[]\n");
}

#[test]
fn another_driver() {
    let (scene, intel) = (Scene::on(need!(Runtime::pocl())), need!(Runtime::intel()));
    scene.rig.miss(&mut scene.compute(&kernel("1")));
    let mut command = scene.rig.cached(intel.program("compute"));
    command.env("OCL_ICD_VENDORS", intel.counter()).env("COUNTER_DRIVER", &intel.driver);
    scene.explains(
        command.arg(kernel("1")),
        "changed",
        &["device changed", "also compiler", " → "],
    );
}

#[test]
fn removed_rebuild_and_bypass() {
    let scene = need!(Scene::new());
    let compute = || scene.compute(&kernel("1"));
    scene.rig.miss(&mut compute());
    scene.rig.jitcache(&["clear"]).succeed();
    scene.explains(&mut compute(), "removed", &["removed"]);
    scene.explains(compute().env("JITCACHE_MODE", "rebuild"), "rebuild", &["rebuild"]);
    scene.explains(&mut scene.compute(&kernel("__TIME__[0]")), "bypass", &["bypass", "__TIME__"]);
}

#[test]
fn a_build_that_failed() {
    let scene = need!(Scene::new());
    let compute = || scene.compute(&format!("#include \"late.h\"\n{}", kernel("1")));
    assert!(!compute().args(["-o", "-I ."]).finish().status.success());
    scene.rig.write("work/late.h", "");
    scene.explains(compute().args(["-o", "-I ."]), "build-failed", &["build failed"]);
}

#[test]
fn damaged() {
    let scene = need!(Scene::new());
    scene.rig.miss(&mut scene.compute(&large(32, 0)));
    for file in files_under(&scene.rig.store().join("blobs")) {
        let mut bytes = fs::read(&file).unwrap();
        bytes[1000] ^= 1;
        fs::remove_file(&file).and_then(|()| fs::write(&file, bytes)).unwrap();
    }
    scene.explains(&mut scene.compute(&large(32, 0)), "damaged", &["damaged"]);
}

#[test]
fn rejected() {
    let scene = need!(Scene::new());
    scene.rig.miss(&mut scene.compute(&kernel("1")));
    let mut daemon = scene.rig.daemon.connect();
    let request = ListRequest { filter: None, dependencies: true };
    let mut list = daemon.call(daemon.admin().list(request)).unwrap().into_inner();
    let entry = loop {
        if let Some(listing) = daemon.call(list.message()).unwrap().unwrap().listings.pop() {
            break listing.entry.unwrap();
        }
    };
    let client = Client::new(scene.rig.endpoint().parse().unwrap());
    client.put(entry, &Artifact::new(vec![b'x'; 4096])).unwrap();
    scene.explains(&mut scene.compute(&kernel("1")), "rejected", &["the driver refused"]);
}

#[test]
fn evicted() {
    let scene = need!(Scene::with_size_limit("256KiB"));
    let (mut keys, mut seed) = (Vec::new(), 0);
    let listed = || scene.rig.jitcache(&["ls"]).succeed().stdout;
    let gone = loop {
        scene.rig.miss(&mut scene.compute(&large(32, seed)));
        let why = scene.rig.jitcache(&["why", "--json"]).succeed().json();
        keys.push((seed, why[0]["key"].as_str().unwrap()[..12].to_owned()));
        let left = listed();
        if let Some((seed, _)) = keys.iter().find(|(_, key)| !left.contains(key)) {
            break *seed;
        }
        seed += 1;
        assert!(seed < 10, "{left}");
    };
    scene.explains(&mut scene.compute(&large(32, gone)), "evicted", &["evicted"]);
}

#[test]
fn too_large() {
    let scene = need!(Scene::with_size_limit("32KiB"));
    scene.rig.miss(&mut scene.compute(&large(32, 0)));
    scene.explains(&mut scene.compute(&large(32, 0)), "too-large", &["too large"]);
}

#[test]
fn not_stored() {
    let scene = need!(Scene::new());
    let blobs = scene.rig.store().join("blobs");
    fs::remove_dir_all(&blobs).and_then(|()| fs::write(&blobs, "")).unwrap();
    scene.rig.miss(&mut scene.compute(&large(32, 0)));
    scene.explains(&mut scene.compute(&large(32, 0)), "not-stored", &["not stored"]);
}
