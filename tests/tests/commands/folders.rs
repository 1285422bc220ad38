//! A command hits from another folder, unless that folder's name has reached its code.

use jitcache_tests::nvcc::{self, runs};
use jitcache_tests::{Rig, Run, need};

use crate::{KERNEL, check, rig, shell, walk, with};

/// Compiles `text` in two checkouts, each with a build folder. `$S` and `$I` name the folders of the
/// source and of its header.
#[track_caller]
fn in_two_checkouts(rig: &Rig, text: &str, command: &str, compiles: bool) {
    let lines = ["a", "b b"].map(|top| {
        rig.write(format!("work/{top}/src/k.cu"), text);
        rig.write(format!("work/{top}/src/k.cpp"), text);
        rig.write(format!("work/{top}/inc/value.h"), "#define VALUE 5\n");
        format!("cd '{top}'; S=$PWD/src I=$PWD/inc; mkdir -p build; cd build; $RUN {command}")
    });
    check(rig, &format!("{text}\n{command}"), [&lines[0], &lines[1]], compiles);
}

#[test]
fn device_code_its_list_of_headers_and_its_messages_are_the_callers_own() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let ptx =
        r#"$NVCC -ptx "$S/k.cu" -I"$I" -MMD -o ${#S}.ptx; cat ${#S}.ptx; grep -v ' /[ur]' ${#S}.d"#;
    let unnamed =
        "namespace { __device__ int own; }\n__global__ void f() { own++; }\n#warning loud\n";
    in_two_checkouts(&rig, &format!("{KERNEL}{unnamed}"), ptx, false);
    let copying =
        "__global__ void k(char *o) { const char n[] = __FILE__; memcpy(o, n, sizeof n); }";
    in_two_checkouts(&rig, copying, ptx, true);
    let why = rig.daemon.explanations();
    assert!(why.contains("b b/src by __FILE__"), "{why}");
    in_two_checkouts(
        &rig,
        "__device__ int size = sizeof __builtin_FILE()[0] * __builtin_strlen(__builtin_FILE());",
        ptx,
        true,
    );
}

/// As on Ubuntu 24.04, where CUTLASS's headers are full of these.
#[test]
fn the_assert_of_a_newer_glibc_ties_only_its_own_folder() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let header =
        format!("{}\n__device__ void sure(int *p) {{ NEW_ASSERT(p); }}\n", walk::NEW_ASSERT);
    rig.write("work/library/sure.h", header);
    let ptx = r#"$NVCC -ptx "$S/k.cu" -I"${S%/*/*}/library"; cat k.ptx"#;
    for (call, compiles) in [("sure(p)", false), ("NEW_ASSERT(p)", true)] {
        let text = format!("#include <sure.h>\n__global__ void k(int *p) {{ {call}; }}\n");
        in_two_checkouts(&rig, &text, ptx, compiles);
    }
}

/// As in SGLang, which compiles a source by its bare name in a new folder each time.
#[test]
#[ignore = "long suite"]
fn source_location_ties_only_the_folders_that_are_spelled_out() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let locator =
        "__host__ __device__ inline auto at(const char *it = __builtin_FILE()) { return it; }";
    rig.write("work/library/at.h", locator);
    let calls =
        "auto host() { return at(); }\n__global__ void k(const char **out) { *out = at(); }\n";
    for (number, (last, source, compiles)) in [
        (calls, "k.cu", false),
        (calls, "\"$PWD/k.cu\"", true),
        ("#include <calls.h>", "k.cu -I\"$I\"", true),
    ]
    .into_iter()
    .enumerate()
    {
        let command = format!(
            r#"true; cp "$S/k.cu" .; echo '{calls}' >"$I/calls.h"; L=${{S%/*/*}}/library
               $RUN $NVCC -ptx {source} -I"$L"; cat k.ptx
               $RUN $NVCC -c {source} -I"$L"; objdump -sj .rodata k.o"#
        );
        in_two_checkouts(
            &rig,
            &format!("#include <at.h>\nint case{number};\n{last}\n"),
            &command,
            compiles,
        );
    }
}

#[test]
fn host_code_is_tied_by_what_can_put_a_name_into_it() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let plain = "#include <assert.h>\n#include \"value.h\"\nint f() { return VALUE; }\n";
    for (text, options, compiles) in [
        (plain, "", false),
        ("int size = sizeof __FILE__;", "", true),
        ("#define J(a, b) a##b\nint size = sizeof J(__FI, LE__);", "", true),
        ("int size = sizeof NAME;", "-DNAME=__FILE__", true),
        ("int size = sizeof NAME;", r#""-DNAME=\"$S\"""#, true),
        (plain, "-g", true),
        (plain, "-fprofile-arcs", true),
        ("int f(int a) { return a + 1; }", "-fsanitize=undefined", true),
    ] {
        let command = format!(
            r#"c++ -DTORCH_EXTENSION_NAME=x -c "$S/k.cpp" -I "$I" {options} -frandom-seed=1; cksum k.o"#
        );
        in_two_checkouts(&rig, text, &command, compiles);
    }
}

/// Each case has a header at two places. A hit would give the wrong one.
#[test]
fn a_header_is_checked_where_the_caller_would_find_it() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    for (number, (include, first, second)) in [
        // By way of the source's folder, though another folder to search holds it too.
        ("\"gen/v.h\"", "$PWD/a/k.cpp -I$PWD/a/gen", "$PWD/b/k.cpp -I$PWD/a/gen"),
        (
            "NAME",
            "$PWD/a/k.cpp -I$PWD/a/gen -DNAME='<gen/v.h>' -I$PWD/a",
            "$PWD/b/k.cpp -I$PWD/a/gen -DNAME='<gen/v.h>' -I$PWD/b",
        ),
        // GCC opens a system header by its real path.
        ("<v.h>", "a/k.cpp -isystem $PWD/a/../a/gen", "a/k.cpp -isystem $PWD/b/../b/gen"),
        ("<v.h>", "a/k.cpp -isystem $PWD/long-link-a", "a/k.cpp -isystem $PWD/long-link-b"),
    ]
    .into_iter()
    .enumerate()
    {
        for top in ["a", "b"] {
            rig.write(
                format!("work/{top}/k.cpp"),
                format!("#include {include}\nint case{number};\n"),
            );
            rig.write(format!("work/{top}/gen/v.h"), format!("int from_{top};\n"));
        }
        let lines = [first, second].map(|words| {
            format!(
                "ln -sfn a/gen long-link-a; ln -sfn b/gen long-link-b
                     $RUN c++ -DTORCH_EXTENSION_NAME=x -c {words}; nm k.o"
            )
        });
        check(&rig, first, [&lines[0], &lines[1]], true);
    }
    // The other way round: a variable leads every caller into the first one's folder.
    rig.write("work/a/k.cpp", "#include <w.h>\n");
    let line = |top: &str| {
        format!("CPATH=$PWD/a $RUN c++ -DTORCH_EXTENSION_NAME=x -c $PWD/{top}/k.cpp; nm k.o")
    };
    let first = format!("echo 'int old;' >a/w.h; cp -R a c; {}", line("a"));
    check(&rig, "CPATH", [&first, &format!("echo 'int now;' >a/w.h; {}", line("c"))], true);
}

#[test]
fn twenty_workspaces_keep_their_entries_though_each_is_tied() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let all = "for n in $(seq 20); do mkdir -p $n; echo 'char name[] = __FILE__;' >$n/k.cpp
        $RUN c++ -DTORCH_EXTENSION_NAME=x -c $PWD/$n/k.cpp; cksum k.o; done";
    check(&rig, "again", [all, all], false);
}

#[test]
fn jobs_at_one_path_with_other_sources_do_not_wait_for_each_other() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    let gate = rig.write("stall", "");
    let mut first = with(rig.cached(&nvcc), "-ptx k.cu").env("COUNTER_STALL", &gate).start();
    first.wait_for("it compiles", |_| rig.take_calls().compiles() > 0);
    rig.write("work/k.cu", "__global__ void other() {}\n");
    rig.miss(&mut with(rig.cached(&nvcc), "-ptx k.cu"));
    std::fs::remove_file(gate).unwrap();
    first.wait().success();
}

#[test]
fn jobs_that_differ_only_in_a_header_wait_once_and_then_compile_together() {
    let rig = rig();
    let job = |top: &str, gate: &std::path::Path| {
        rig.write(format!("work/{top}/value.h"), format!("int {top};\n"));
        let source = rig.write(format!("work/{top}/k.cpp"), "#include \"value.h\"\n");
        let mut command =
            with(rig.cached("c++"), &format!("-DTORCH_EXTENSION_NAME=x -o {top}.o -c"));
        command.arg(source).env("COUNTER_STALL", gate);
        command
    };
    let gates = ["first gate", "second gate"].map(|name| rig.write(name, ""));
    let compiles =
        || std::fs::read_to_string(rig.path("calls")).unwrap_or_default().lines().count();
    let mut first = job("a", &gates[0]).start();
    first.wait_for("it compiles", |_| compiles() == 1);
    let mut others = ["b", "c"].map(|top| rig.queue(&mut job(top, &gates[1])));
    std::fs::remove_file(&gates[0]).unwrap();
    others[0].wait_for("both compile at once", |_| compiles() == 3);
    std::fs::remove_file(&gates[1]).unwrap();
    others.iter_mut().chain([&mut first]).for_each(|job| drop(job.wait().success()));
}

#[test]
fn a_toolkit_hits_at_another_path_and_a_step_from_another_folder() {
    let (nvcc, rig) = (need!(nvcc::newest()), rig());
    let moved = "ln -sfn ${NVCC%/bin/*} cuda; $RUN $PWD/cuda/bin/nvcc -cubin k.cu; cksum k.cubin";
    check(&rig, "by a link", ["$RUN $NVCC -cubin k.cu", moved], false);
    // An option for the host makes the command miss. Debug information names the working folder.
    for (flag, expected) in [("-O2", [1, 0]), ("-G", [1, 1])] {
        let counts = ["all", "extra"].map(|name| {
            let folder = rig.write(format!("work/{name}/file"), "").with_file_name("");
            let mut command = with(rig.cached(&nvcc), &format!("-ptx {flag} -Xcompiler -W{name}"));
            runs(&rig.observe(command.arg(rig.path("work/k.cu")).current_dir(folder)).1, "cicc")
        });
        assert_eq!(counts, expected, "{flag}\n{}", rig.daemon.explanations());
    }
}

#[test]
#[ignore = "long suite"]
fn objects_from_equal_sources_at_two_paths_link_into_one_program() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let twin = std::fs::read(jitcache_tests::source("cuda/twin.cu")).unwrap();
    ["a", "b"].iter().for_each(|top| _ = rig.write(format!("work/{top}/twin.cu"), &twin));
    let both = "for top in a b; do $RUN $NVCC -w -dc -DUNNAMED $PWD/$top/twin.cu -o $top.o; done; ld -r a.o b.o -o both.o";
    assert_eq!(shell(&rig, both, true), (String::new(), true));
    assert_eq!(shell(&rig, both, true), (String::new(), false));
}
