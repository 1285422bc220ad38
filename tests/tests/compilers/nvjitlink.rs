//! nvJitLink of CUDA 12 and 13, without a GPU.

use std::fs;

use jitcache_tests::cuda::{self, Toolkit, kernel};
use jitcache_tests::{Rig, Run, assert_same_lines, need};

const ARCHITECTURE: [&str; 2] = ["-o", "-arch=sm_90"];
const PTX: [&str; 2] = ["data:2:caller.PTX", "file:2:callee.PTX"];

/// A rig whose working folder has two units as PTX and as cubins, and under `lto-` as LTO IR.
fn rig_with_inputs(toolkit: &Toolkit) -> Rig {
    let rig = toolkit.rig();
    compile(toolkit, &rig, "caller", &format!("__device__ int f(int);\n{}", kernel("f(*out)")));
    compile(toolkit, &rig, "callee", "__device__ int f(int x) { return x + 1; }");
    rig
}

fn compile(toolkit: &Toolkit, rig: &Rig, name: &str, source: &str) {
    for (prefix, option) in [("", "-rdc=true"), ("lto-", "-dlto")] {
        let mut nvrtc = rig.command(toolkit.linked("nvrtc"));
        nvrtc.args(ARCHITECTURE).args(["-o", option, source]);
        nvrtc.env("SAVE_PREFIX", format!("{prefix}{name}")).succeed();
    }
}

#[test]
fn a_second_link_compiles_nothing_and_gives_the_same_outputs() {
    for major in [12, 13] {
        let toolkit = need!(Toolkit::new(major));
        let (rig, library) = (rig_with_inputs(&toolkit), toolkit.library("nvjitlink"));
        for inputs in [
            &PTX[..],
            &["-o", "-Xptxas=-maxrregcount=1", PTX[0], PTX[1]],
            &["data:1:caller.CUBIN", "data:10:callee.PTX"],
            &["file:2:caller.PTX", "file:1:callee.CUBIN"],
            &["-o", "-lto", "data:3:lto-caller.LTOIR", "file:3:lto-callee.LTOIR"],
            &[
                "-o",
                "-lto",
                "-o",
                "-ptx",
                "-p",
                "data:3:lto-caller.LTOIR",
                "data:3:lto-callee.LTOIR",
            ],
        ] {
            let arguments = [&ARCHITECTURE, inputs].concat();
            let linked = rig.caches(toolkit.linked("nvjitlink"), &arguments);
            assert!(linked.contains("completed: 0") && linked.contains("value"), "{linked}");
            let mut unlinked = rig.cached(toolkit.unlinked("nvjitlink"));
            assert_same_lines(
                "dlsym",
                &linked,
                &rig.hit(unlinked.args(["-L", &library]).args(arguments)),
            );
        }
    }
}

#[test]
fn two_versions_in_one_process_keep_their_own_results() {
    let [old, new] = [need!(Toolkit::new(12)), need!(Toolkit::new(13))];
    let libraries = ["-L", &old.library("nvjitlink"), "-L", &new.library("nvjitlink")];
    let arguments = [&libraries[..], &ARCHITECTURE, &PTX].concat();
    let output = rig_with_inputs(&old).caches(new.unlinked("nvjitlink"), &arguments);
    assert_eq!(output.matches("completed: 0").count(), 2, "{output}");
}

#[test]
fn the_content_and_order_of_all_inputs_are_in_the_key() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (rig_with_inputs(&toolkit), toolkit.linked("nvjitlink"));
    let link = |more: &[&str]| rig.caches(&program, &[&ARCHITECTURE, more].concat());
    let first = link(&PTX);
    link(&[PTX[1], PTX[0]]);
    link(&["-o", "-maxrregcount=32", PTX[0], PTX[1]]);
    // The first input's step is a hit here, and must be made up for.
    compile(&toolkit, &rig, "callee", "__device__ int f(int x) { return x + 2; }");
    assert_ne!(link(&PTX), first);

    let archive = fs::read(toolkit.runtime("lib/libcudadevrt.a")).unwrap();
    let with_archive = |path: &str, content: &[u8]| {
        let mut command = rig.cached(&program);
        command
            .args(ARCHITECTURE)
            .args(PTX)
            .arg(format!("file:6:{}", rig.write(path, content).display()));
        command
    };
    let built = rig.miss(&mut with_archive("one/libcudadevrt.a", &archive));
    assert_eq!(rig.hit(&mut with_archive("another/libcudadevrt.a", &archive)), built);
    rig.miss(&mut with_archive("one/libcudadevrt.a", b"!<arch>\n"));
}

#[test]
fn errors_come_from_the_same_calls_as_without_the_cache() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (rig_with_inputs(&toolkit), toolkit.linked("nvjitlink"));
    rig.write("work/bad.PTX", ".version 8.0\n.target sm_90\nnonsense\n\0");
    for (inputs, expected) in [
        (&[PTX[0], "data:2:bad.PTX", PTX[1]][..], "added: 4"),
        (&[PTX[0], "file:2:missing.PTX", PTX[1]], "added: 3"),
        (&[PTX[0]], "Undefined reference"),
        (&["-p", PTX[0], PTX[1]], "completed: 0"),
    ] {
        let arguments = [&ARCHITECTURE, inputs].concat();
        let real = rig.command(&program).args(&arguments).succeed().stdout;
        assert!(real.contains(expected), "{real}");
        for run in ["cold", "warm"] {
            assert_same_lines(run, &real, &rig.cached(&program).args(&arguments).succeed().stdout);
        }
    }
}

#[test]
fn a_recording_is_replayed_under_the_applications_key() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (rig_with_inputs(&toolkit), toolkit.linked("nvjitlink"));
    let arguments = [ARCHITECTURE, PTX].concat();
    let built = rig.miss(rig.cached(&program).args(&arguments).env("JITCACHE_RECORD", "1"));
    cuda::remove_binaries(&rig);
    rig.miss(&mut rig.jitcache(&["prewarm", "--recorded"]));
    assert_eq!(rig.hit(rig.cached(&program).args(&arguments)), built);
}
