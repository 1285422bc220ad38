//! `prewarm` on Intel's GPU driver in capture mode, where kernels are built and never run.

use std::path::Path;

use jitcache_tests::images::{SPLIT, importing_sycl_app, sycl_app};
use jitcache_tests::{Rig, Run, level_zero, need};

use super::counts;

fn rig() -> Option<Rig> {
    let mut rig = level_zero::rig()?;
    rig.set("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu");
    Some(rig)
}

/// Returns the options of the first build.
fn assert_first_run_is_warm(rig: &Rig, app: &Path, images: u64) -> String {
    let mut prewarm = rig.jitcache(&["prewarm", "--json", "--device", "level_zero"]);
    let (output, calls) = rig.observe(prewarm.arg(app));
    assert_eq!((counts(&output), calls.compiles() as u64), ([images, 0, 0, 0], images), "{output}");
    // A captured Ponte Vecchio refuses every launch, with or without the cache.
    rig.cached(app).finish();
    let calls = rig.take_calls();
    assert_eq!(calls.compiles(), 0, "{calls:?}\n{}", rig.daemon.explanations());
    assert!(rig.daemon.stats().counters.unwrap().hits >= images);
    output.json()["builds"][0]["options"].as_str().unwrap().into()
}

#[test]
fn the_first_run_compiles_nothing() {
    let options = assert_first_run_is_warm(&need!(rig()), &need!(sycl_app(&[], &[SPLIT])), 3);
    assert_eq!(options, " -ze-opt-level=2");
}

#[test]
fn ponte_vecchio_and_large_allocations_get_their_own_options() {
    let mut rig = need!(rig());
    rig.set("ProductFamilyOverride", "pvc").set("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", "1");
    let app = need!(sycl_app(&[], &["-ftarget-register-alloc-mode=pvc:large"]));
    let options = assert_first_run_is_warm(&rig, &app, 1);
    assert_eq!(options, " -ze-opt-large-register-file  -ze-opt-level=2");
}

#[test]
fn images_that_are_linked_are_built_together() {
    assert_first_run_is_warm(&need!(rig()), &need!(importing_sycl_app()), 2);
}

#[test]
fn a_recording_is_replayed_into_a_cache_with_no_binaries() {
    let (rig, app) = (need!(rig()), need!(sycl_app(&[], &[])));
    rig.miss(rig.jitcache(&["run", "--record", "--"]).arg(&app));
    let entries = rig.jitcache(&["ls", "--json"]).succeed().json();
    for entry in entries.as_array().unwrap().iter().filter(|entry| entry["kind"] == "binary") {
        rig.jitcache(&["rm", entry["key"].as_str().unwrap()]).succeed();
    }
    assert_eq!(counts(&rig.jitcache(&["prewarm", "--recorded", "--json"]).succeed()), [1, 0, 0, 0]);
    rig.hit(&mut rig.cached(&app));
}
