//! One command of nvcc, or of the host's compiler.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;

use jitcache_client::{Artifact, Client};
use jitcache_proto::v1::ListRequest;
use jitcache_tests::nvcc::{self, runs};
use jitcache_tests::{Rig, Run, Signal, files_under, need, source, wait_until};

use crate::{KERNEL, rig, take, with};

#[test]
fn each_kind_of_command_gives_the_same_files_modes_and_streams() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    rig.write("work/k.cu", format!("#warning loud\n{KERNEL}"));
    rig.write("work/options", "-ptx\r\n-o \"named.ptx\"\r\n");
    for (words, outputs) in [
        (
            "-c -MD -MF list -t2 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90",
            "k.o list",
        ),
        ("-dc -o other.o", "other.o"),
        ("-cubin -Xptxas -O1", "k.cubin"),
        ("-fatbin", "k.fatbin"),
        ("--options-file options", "named.ptx"),
    ] {
        let results =
            [rig.command("env"), rig.cached("env"), rig.cached("env")].map(|mut command| {
                command.arg(&nvcc).arg("k.cu");
                let (output, calls) = rig.observe(&mut with(command, words));
                let mode =
                    |name| rig.path("work").join(name).metadata().unwrap().permissions().mode();
                let files =
                    Vec::from_iter(outputs.split(' ').map(|name| (mode(name), take(&rig, name))));
                ((output.stdout, output.stderr, files), calls.compiles() > 0)
            });
        assert!(results.iter().all(|it| it.0 == results[0].0), "{words}");
        assert!(results[0].0.1.contains("loud"));
        assert_eq!(results.map(|it| it.1), [true, true, false], "{}", rig.daemon.explanations());
        assert_eq!(files_under(&rig.path("work")).len() + files_under(&rig.path("tmp")).len(), 3);
    }
}

#[test]
fn the_host_compiler_is_cached_only_for_an_extension() {
    let rig = rig();
    rig.write("work/host.cpp", "#include \"value.h\"\nint value() { return VALUE; }\n");
    let extension = "-DTORCH_EXTENSION_NAME=x -MMD -MF host.o.d -c host.cpp -o host.o";
    rig.miss(&mut with(rig.cached("c++"), extension));
    let cold = ["host.o", "host.o.d"].map(|name| take(&rig, name));
    rig.hit(&mut with(rig.cached("c++"), extension));
    assert!(["host.o", "host.o.d"].map(|name| take(&rig, name)) == cold);
    rig.miss(with(rig.cached("c++"), extension).env("JITCACHE_SKIP", "nvcc"));
    for _ in 0..2 {
        rig.miss(&mut with(rig.cached("c++"), "-c host.cpp"));
    }
}

#[test]
#[ignore = "long suite"]
fn a_list_of_fifty_thousand_paths_is_cached() {
    let rig = rig();
    let name =
        |number| format!("include/a folder with a long name/{}/header-{number}.h", number % 97);
    let includes = (0..50_000).map(|number| {
        rig.write(format!("work/{}", name(number)), format!("extern int v{number};\n"));
        format!("#include \"{}\"\n", name(number))
    });
    rig.write("work/many.cpp", includes.collect::<String>());
    let compile = || with(rig.cached("c++"), "-DTORCH_EXTENSION_NAME=x -c many.cpp");
    rig.miss(&mut compile());
    rig.hit(&mut compile());
    rig.write(format!("work/{}", name(31_337)), "#error edited\n");
    assert!(compile().finish().stderr.contains("edited"));
    assert!(rig.daemon.explanations().contains("header-31337.h changed"));
}

#[test]
fn a_header_is_not_read_again_while_it_is_unchanged() {
    let rig = rig();
    let header = rig.path("work/value.h");
    rig.write("work/host.cpp", "#include \"value.h\"\nchar value[VALUE];\n");
    let compile = "c++ -DTORCH_EXTENSION_NAME=x -c host.cpp";
    rig.miss(&mut with(rig.cached("env"), compile));
    wait_until("its hash is remembered", || {
        let mut traced = with(rig.cached("strace"), "-o calls.txt -e trace=open,openat");
        rig.hit(traced.args(compile.split(' ')));
        !fs::read_to_string(rig.path("work/calls.txt")).unwrap().contains("value.h")
    });
    let time = header.metadata().unwrap().modified().unwrap();
    rig.write("work/value.h", "#define VALUE 6\n");
    fs::File::open(header).unwrap().set_modified(time).unwrap();
    rig.miss(&mut with(rig.cached("env"), compile));
}

#[test]
fn what_cannot_be_observed_runs_as_usual_and_why_says_so() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    let script = rig.write("work/wrapper", "#!/bin/sh\nexec g++ \"$@\"\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(rig.path("work/bin")).unwrap();
    symlink(need!(nvcc::tool("ccache")), rig.path("work/bin/g++")).unwrap();
    rig.write("work/native", "-march=native\n");
    rig.write("work/time.cu", "__device__ char built[] = __TIME__;\n");
    rig.write("work/input.cu", "#include \"/dev/stdin\"\n");
    for (words, cause) in [
        ("k.cu -ccbin ./wrapper", "it runs the script"),
        ("k.cu -ccbin bin/g++", "it runs the cache"),
        ("k.cu -keep", "side-effect"),
        ("k.cu -Xcompiler -march=native", "hidden-input"),
        ("k.cu -Xcompiler ,\"-O3\",\"-march=native\"", "hidden-input"),
        ("k.cu -Xcompiler @native", "hidden-input"),
        ("k.cu -Xcompiler -isystem,~/inc", "the shell expands ~/inc"),
        ("k.cu -Xcompiler -DNUMBER=$RANDOM", "the shell expands $RANDOM"),
        ("time.cu", "time-macro"),
        ("input.cu", "/dev/stdin"),
    ] {
        rig.miss(with(rig.cached(&nvcc), words).args(["-ptx", "-o", "out"]));
        assert!(!take(&rig, "out").is_empty());
        let why = rig.daemon.explanations();
        let latest = why.lines().find(|line| line.starts_with("nvcc/compile")).unwrap();
        assert!(latest.contains("bypass") && latest.contains(cause), "{words}: {why}");
    }
}

#[test]
fn a_failed_or_interrupted_command_is_not_stored() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    rig.write("work/wrong.cu", "#error wrong\n");
    let [plain, cached] = [rig.command(&nvcc), rig.cached(&nvcc)]
        .map(|command| with(command, "-ptx wrong.cu").finish())
        .map(|output| (output.status.code(), output.stderr));
    assert!(plain == cached && plain.0 != Some(0), "{cached:?}");

    let gate = rig.write("stall", "");
    let [plain, cached] = [rig.command(&nvcc), rig.cached(&nvcc)].map(|command| {
        rig.take_calls();
        let mut process = with(command, "-ptx k.cu").env("COUNTER_STALL", &gate).start();
        process.wait_for("it compiles", |_| rig.take_calls().compiles() > 0);
        process.signal(Signal::TERM);
        let status = process.wait().status;
        (status.code(), status.signal())
    });
    assert_eq!((cached, rig.daemon.stats().entries), (plain, 0));
}

/// Gives the whole command's entry another binary.
#[test]
fn a_long_command_keeps_its_lease() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    let gate = rig.write("stall", "");
    let compile = |output| with(rig.cached(&nvcc), &format!("-ptx k.cu -o {output}"));
    let mut first = compile("first").env("COUNTER_STALL", &gate).start();
    first.wait_for("it compiles", |_| rig.take_calls().compiles() > 0);
    let mut second = rig.queue(&mut compile("second"));
    // One that is not renewed lapses after 6 s.
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert_eq!(rig.take_calls().compiles(), 0);
    fs::remove_file(gate).unwrap();
    _ = (first.wait().success(), second.wait().success());
    assert_eq!(runs(&rig.take_calls(), "cicc"), 1);
}

fn replace_result(rig: &Rig, binary: Vec<u8>) {
    let mut daemon = rig.daemon.connect();
    let request = ListRequest { filter: None, dependencies: true };
    let mut list = daemon.call(daemon.admin().list(request)).unwrap().into_inner();
    let pages = std::iter::from_fn(|| daemon.call(list.message()).unwrap());
    let mut entries = pages.flat_map(|page| page.listings).filter_map(|listing| listing.entry);
    let entry =
        entries.find(|it| it.description.as_ref().unwrap().summary("backend") == "nvcc/compile");
    let artifact = Artifact::new(binary).with("standard output", "").with("standard error", "");
    Client::new(rig.endpoint().parse().unwrap()).put(entry.unwrap(), &artifact).unwrap();
}

#[test]
fn an_audit_finds_a_stale_object_and_raises_no_false_alarm() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    let audit = |words: &str| {
        let mut command = rig.jitcache(&["run", "--audit", "--summary-file", "summary"]);
        command.arg(&nvcc);
        assert_ne!(runs(&rig.observe(&mut with(command, words)).1, "ptxas"), 0);
        let summary: serde_json::Value = serde_json::from_slice(&take(&rig, "summary")).unwrap();
        ["audits", "mismatches"].map(|name| summary[name].as_u64().unwrap())
    };
    with(rig.command(&nvcc), "-c k.cu -Xptxas -O0 -o stale.o").succeed();
    rig.miss(&mut with(rig.cached(&nvcc), "-c k.cu"));
    assert_eq!(audit("-c k.cu"), [3, 0], "the command, cicc and ptxas");
    replace_result(&rig, take(&rig, "stale.o"));
    assert_eq!(audit("-c k.cu"), [3, 1]);

    // With no external name, nvcc makes one up in each run.
    rig.write("work/random.cu", "namespace { __global__ void k(int *out) { *out = 5; } }\n");
    rig.miss(&mut with(rig.cached(&nvcc), "-w -c random.cu"));
    assert_eq!(audit("-w -c random.cu")[1], 0);

    // A hit from another folder has the first copy's module id, and its line tables.
    let private = "__device__ const int table[] = {1, 2};\n__global__ void k(const int **out) { *out = table; }\n";
    let [first, second] =
        ["a", "b"].map(|top| rig.write(format!("work/{top}/private.cu"), private));
    rig.miss(with(rig.cached(&nvcc), "-c -lineinfo").arg(first));
    rig.hit(with(rig.cached(&nvcc), "-c -lineinfo").arg(&second));
    assert_eq!(audit(&format!("-c -lineinfo {}", second.display()))[1], 0);
}

#[test]
#[ignore = "long suite"]
fn thrust_hits_from_another_folder_in_a_new_home() {
    let (nvcc, mut rig) = (need!(nvcc::pinned()), rig());
    let text = fs::read(source("cuda/sorts.cu")).unwrap();
    let [first, second] = ["a", "b"].map(|top| rig.write(format!("work/{top}/sorts.cu"), &text));
    rig.miss(with(rig.cached(&nvcc), "-c").arg(first));
    let (cold, home) = (take(&rig, "sorts.o"), rig.path("work"));
    rig.set("HOME", &home).set("TMPDIR", &home);
    rig.hit(with(rig.cached(&nvcc), "-c").arg(second));
    assert!(take(&rig, "sorts.o") == cold);
}
