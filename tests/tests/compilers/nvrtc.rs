//! NVRTC of CUDA 12 and 13, without a GPU.

use std::process::Command;

use jitcache_tests::cuda::{Toolkit, kernel};
use jitcache_tests::headers::Compiler;
use jitcache_tests::{Rig, Run, Stall, assert_same_lines, header_tests, need};

const TEMPLATES: &str = "#include \"factor.h\"\n__constant__ int offset;\n\
    template <class T> __global__ void fill(T *out) { int unused; *out = FACTOR + offset; }";
const WITH_EVERYTHING: [&str; 11] = [
    "-n",
    "fill.cu",
    "-H",
    "factor.h=#define FACTOR 3",
    "-e",
    "fill<int>",
    "-e",
    "fill<double>",
    "-e",
    "&offset",
    TEMPLATES,
];

struct Nvrtc(Toolkit);

impl Compiler for Nvrtc {
    fn rig(&self) -> Rig {
        self.0.rig()
    }

    fn command(&self, rig: &Rig, prelude: &str, options: &[String]) -> Command {
        let mut command = rig.cached(self.0.linked("nvrtc"));
        for option in options {
            // NVRTC has only the other two time macros.
            command.arg("-o").arg(option.replace("__TIMESTAMP__", "__TIME__"));
        }
        command.arg(prelude.to_owned() + &kernel("VALUE"));
        command
    }
}

header_tests!(headers, Toolkit::new(13).map(Nvrtc));

#[test]
fn a_hit_answers_every_getter_as_a_compile_does() {
    for major in [12, 13] {
        let toolkit = need!(Toolkit::new(major));
        let (rig, library) = (toolkit.rig(), toolkit.library("nvrtc"));
        for options in [
            &["-o", "-arch=sm_90"][..],
            &["-o", "-arch=compute_80"],
            &["-o", "-dlto"],
            &["-o", "-optix-ir"],
            &["-o", "-arch=sm_90", "-o", "-G"],
        ] {
            let arguments = [options, &WITH_EVERYTHING].concat();
            let linked = rig.caches(toolkit.linked("nvrtc"), &arguments);
            assert!(linked.contains("fill<int>: 0 _Z4fillIiEvPT_") && linked.contains("warning"));
            // One entry serves both ways to reach the library.
            let (program, arguments) =
                (toolkit.unlinked("nvrtc"), [&["-L", &library], &arguments[..]].concat());
            let real = rig.miss(rig.command(&program).args(&arguments));
            assert_same_lines("dlsym", &real, &rig.hit(rig.cached(&program).args(&arguments)));
        }
    }
}

#[test]
fn two_versions_in_one_process_keep_their_own_results() {
    let [old, new] = [need!(Toolkit::new(12)), need!(Toolkit::new(13))];
    let arguments = ["-L", &old.library("nvrtc"), "-L", &new.library("nvrtc"), &kernel("1")];
    let output = new.rig().caches(new.unlinked("nvrtc"), &arguments);
    assert!(output.contains("release 12.9") && output.contains("release 13.0"), "{output}");
}

#[test]
fn each_input_is_in_the_key() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program, source) = (toolkit.rig(), toolkit.linked("nvrtc"), kernel("1"));
    let variants: [&[&str]; 10] = [
        &[],
        &["-n", "a.cu"],
        &["-n", "b.cu"],
        &["-H", "a.h=1"],
        &["-H", "a.h=2"],
        &["-H", "b.h=2"],
        &["-e", "value"],
        &["-o", "-DA", "-o", "-UA"],
        &["-o", "-UA", "-o", "-DA"],
        &["-o", "-arch=sm_80"],
    ];
    for arguments in variants {
        rig.miss(rig.cached(&program).args(arguments).arg(&source));
    }
    rig.miss(rig.cached(&program).arg(kernel("2")));
    rig.miss(rig.cached(&program).arg(&source).env("NVRTC_APPEND_FLAGS", "-DB"));
    rig.hit(rig.cached(&program).arg(&source).env("UNRELATED", "1"));
}

/// Compiles under a name in one folder and then in another. Says whether the second was a hit,
/// whose output must be that of a real compile either way.
fn is_shared_between_folders(toolkit: &Toolkit, options: &[&str], source: &str) -> bool {
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    rig.write("include/here.h", "#define HERE __FILE__\nconst char *header = __FILE__;\n");
    rig.write("first/local.h", "#define LOCAL 1\n");
    rig.write("other-folder/local.h", "#define LOCAL 2\n");
    let run = |mut command: Command, folder: &str| {
        command.arg("-n").arg(rig.path(folder).join("k.cu"));
        command.args(["-o", "-I../include", "-o", "--device-as-default-execution-space"]);
        rig.observe(command.args(options.iter().flat_map(|option| ["-o", option])).arg(source))
    };
    run(rig.cached(&program), "first");
    assert_eq!(run(rig.cached(&program), "first").1.compiles(), 0, "{source}");
    let (cached, calls) = run(rig.cached(&program), "other-folder");
    assert_same_lines(source, &run(rig.command(&program), "other-folder").0.stdout, &cached.stdout);
    calls.compiles() == 0
}

#[test]
fn the_folder_in_the_name_counts_only_where_it_can_change_the_code() {
    let toolkit = need!(Toolkit::new(13));
    let half = format!("-I{}", toolkit.runtime("include"));
    let header = |name: &str, value: &str| format!("#include {name}\n{}", kernel(value));
    let hidden = "namespace { __noinline__ int f(int x) { int unused; return x; } }\n";
    for (options, source, is_shared) in [
        (&["-arch=sm_90"][..], kernel("1"), true),
        (&["-arch=sm_90", "-rdc=true"], hidden.to_owned() + &kernel("f(*out)"), true),
        (&[], header("<here.h>", "1"), true),
        (&[&half], header("<cuda_fp16.h>", "1"), true),
        (&[], header("\"local.h\"", "LOCAL"), false),
        (&[], header("<here.h>", "sizeof(HERE)"), false),
        (&["-DNAME=__FILE__"], kernel("sizeof(NAME)"), false),
        (&["-arch=sm_90"], kernel("(assert(*out), 1)"), false),
        (&["-arch=sm_90", "-lineinfo"], kernel("1"), false),
        (&["-G"], kernel("1"), false),
        (&["-dlto"], kernel("1"), false),
    ] {
        assert_eq!(is_shared_between_folders(&toolkit, options, &source), is_shared, "{source}");
    }
}

#[test]
fn the_working_folder_counts_only_where_the_output_names_it() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    for (option, compiles) in [("-lineinfo", 1), ("-arch=sm_90", 0), ("-dlto", 1), ("-optix-ir", 1)]
    {
        let arguments = ["-n", "k.cu", "-o", option, &kernel("1")];
        rig.miss(rig.cached(&program).args(arguments));
        let (cached, calls) = rig.observe(rig.cached(&program).args(arguments).current_dir("/"));
        let real = rig.miss(rig.command(&program).args(arguments).current_dir("/"));
        assert_same_lines(option, &real, cached.stdout.trim());
        assert_eq!(calls.compiles(), compiles, "{option}");
    }
}

#[test]
fn calls_with_side_effects_are_bypassed_with_a_reason() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    for (arguments, file) in [
        (&["-o", "--time=times.csv"][..], Some("work/times.csv")),
        (&["-o", "--fdevice-time-trace=trace"], Some("work/trace.json")),
        (&["-o", "--pch"], None),
        (&["-c"], None),
    ] {
        for _ in 0..2 {
            rig.miss(rig.cached(&program).args(arguments).arg(kernel("1")));
            file.inspect(|file| std::fs::remove_file(rig.path(file)).expect(file));
        }
    }
    assert_eq!(rig.daemon.stats().counters.unwrap().bypasses["side-effect"], 8);
}

#[test]
fn a_second_compile_and_a_failed_one_are_real() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    let twice = ["-o", "-arch=sm_90", "-a", "-arch=compute_80", &kernel("1")];
    assert!(rig.compare(&program, &twice).0.contains("compiled again: 0"));
    let (output, warm) = rig.compare(&program, &[&kernel("undeclared")]);
    assert!(output.contains("compiled: 6") && warm.compiles() == 1, "{output}");
}

#[test]
fn processes_with_folders_of_their_own_wait_for_one_compile() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    let rank = |rank: u32| {
        let mut command = rig.cached(&program);
        command.args(["-n", &format!("/tmp/rank{rank}/k.cu"), &kernel("1")]);
        command
    };
    let builder = rig.stall(Stall::BeforeCompiling, &mut rank(0));
    let waiters = [1, 2].map(|number| rig.queue(&mut rank(number)));
    let built = builder.resume();
    for mut waiter in waiters {
        assert_eq!(waiter.wait().success().stdout, built.stdout);
    }
    assert_eq!(rig.take_calls().compiles(), 1);
}

#[test]
fn a_recording_is_replayed_under_the_applications_key() {
    let toolkit = need!(Toolkit::new(13));
    let (rig, program) = (toolkit.rig(), toolkit.linked("nvrtc"));
    rig.write("work/include/value.h", "#define VALUE 1\n");
    let source = format!("#include <value.h>\n{TEMPLATES}");
    let run = |folder: &str, mode: &str| {
        let mut command = rig.cached(&program);
        command.arg("-n").arg(rig.path("tmp").join(folder).join("k.cu"));
        command.args(&WITH_EVERYTHING[2..10]).args(["-o", "-Iinclude", &source]).env(mode, "1");
        command
    };
    rig.miss(&mut run("a", "JITCACHE_RECORD"));
    rig.hit(&mut run("b", "JITCACHE_RECORD"));
    rig.write("work/include/value.h", "#define VALUE 2\n");
    let mut replay = rig.jitcache(&["prewarm", "--recorded", "--json"]);
    let report = replay.current_dir("/").env_remove("LD_LIBRARY_PATH").succeed().json();
    assert_eq!((&report["built"], &report["cached"]), (&1.into(), &0.into()), "{report}");
    rig.hit(&mut run("c", "UNRELATED"));
}
