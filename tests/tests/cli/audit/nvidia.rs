use jitcache_tests::cuda::{Toolkit, kernel};
use jitcache_tests::{Run, need};

use jitcache_tests::entries::{audit, audited, finds_a_stale_entry};

#[test]
fn a_stale_compile_is_found() {
    for (major, target) in [(12, "-arch=compute_80"), (13, "-arch=sm_90")] {
        let toolkit = need!(Toolkit::new(major));
        finds_a_stale_entry(
            &toolkit.rig(),
            "nvrtc/compile",
            toolkit.linked("nvrtc"),
            [&["-o", target, &kernel("5")], &["-o", target, &kernel("6")]],
        );
    }
}

/// Without an external name, NVRTC marks internal ones with a random number and its process id.
#[test]
fn random_names_and_other_folders_are_no_alarm() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, nvrtc) = (toolkit.rig(), toolkit.linked("nvrtc"));
    let source = "namespace { __device__ int n = 5; template <class T> __global__ void k(T *p) { *p = n++; } }";
    for (option, verdicts) in [("-w", [1, 0, 0]), ("-rdc=true", [1, 0, 0]), ("-dlto", [0, 0, 1])] {
        let arguments = ["-o", "-arch=sm_90", "-o", option, "-e", "k<int>", source];
        let folder = if option == "-dlto" { "/one/k.cu" } else { "/another/k.cu" };
        let first = rig.miss(rig.cached(&nvrtc).args(["-n", "/one/k.cu"]).args(arguments));
        let (second, found) =
            audit(&rig, audited(&rig, &nvrtc).args(["-n", folder]).args(arguments));
        assert!(found == verdicts && first != second, "{option}: {found:?}");
    }
}

#[test]
fn a_stale_link_is_found() {
    let toolkit = need!(Toolkit::new(13));
    let rig = toolkit.rig();
    for value in ["5", "6"] {
        let mut nvrtc = rig.command(toolkit.linked("nvrtc"));
        nvrtc.args(["-o", "-rdc=true", &kernel(value)]).env("SAVE_PREFIX", value).succeed();
    }
    finds_a_stale_entry(
        &rig,
        "nvjitlink/link",
        toolkit.linked("nvjitlink"),
        [&["-o", "-arch=sm_90", "data:2:5.PTX"], &["-o", "-arch=sm_90", "data:2:6.PTX"]],
    );
}
