//! Other shells, job servers, paths, ways to start, and releases.

use jitcache_tests::released::{self, Version};
use jitcache_tests::{Run, Sandbox, need, nvcc};

use crate::{check, rig, shell};

#[test]
fn bash_as_sh() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let under_bash = |variables: &str| {
        format!(
            r#"unshare -rm sh -c 'mount --bind /bin/bash "$(readlink -f /bin/sh)"; exec "$@"' - \
               env {variables} $RUN $NVCC -ptx k.cu; cat k.ptx"#
        )
    };
    let first = under_bash("");
    check(&rig, "again", [&first, &format!("mkdir -p b; cp k.cu value.h b; cd b; {first}")], false);
    let function = under_bash(r#"'BASH_FUNC_gcc%%=() { command gcc -Dk=other "$@"; }'"#);
    let (code, compiles) = shell(&rig, &function, true);
    assert!(code.contains("other") && compiles, "{code}");
}

#[test]
fn both_kinds_of_job_server() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let under = |server: &str| {
        format!(
            "rm -f tokens*; mkfifo tokens$$; exec 9<>tokens$$; printf + >&9
             MAKEFLAGS=\" -j2 --jobserver-auth={server}\" $RUN $NVCC -fatbin k.cu -t 2 --jobserver \
             -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90; cksum k.fatbin"
        )
    };
    let [named, inherited] = ["fifo:$PWD/tokens$$", "9,9"].map(under);
    check(&rig, "a named pipe, then descriptors", [&named, &inherited], false);
}

#[test]
fn a_search_counts_only_by_what_it_finds() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let other = need!(nvcc::tool("x86_64-conda-linux-gnu-gcc"));
    rig.write("work/host.cpp", "char version[__GNUC__];\n");
    let line = |variables| format!("{variables} $RUN $NVCC -c host.cpp; nm -S host.o");
    shell(
        &rig,
        &format!("mkdir empty bin lib; ln -s {} bin/gcc; cp /lib/*/libz.so.1 lib", other.display()),
        false,
    );
    for (variables, compiles) in [
        ("PATH=$PWD/empty:/bin:/nowhere", false),
        ("PATH=${NVCC%/*}:$PATH LD_LIBRARY_PATH=$PWD/empty", false),
        ("PATH=$PWD/bin:$PATH", true),
        ("LD_LIBRARY_PATH=$PWD/lib", true),
        ("LD_PRELOAD=$LD_PRELOAD:$PWD/lib/libz.so.1", true),
    ] {
        check(&rig, variables, [&line(""), &line(variables)], compiles);
        assert!(!shell(&rig, &line(variables), true).1, "{}", rig.daemon.explanations());
    }
}

/// A container gets `libjitcache.so` alone, without the stub.
#[test]
fn the_variables_for_a_container_serve_commands() {
    let (_, rig) = (need!(nvcc::newest()), rig());
    let line = r#"case $RUN in env) ;; *) set -- $(${RUN% run --} env --env-file);; esac
        env "$@" $NVCC -ptx k.cu; cat k.ptx"#;
    check(&rig, "again", [line, line], false);
    rig.write("work/value.h", "#define VALUE 6\n");
    assert_eq!(shell(&rig, line, true), shell(&rig, line, false));
}

#[test]
fn what_the_last_release_stored_stays_listed_and_is_outdated() {
    let (nvcc, old) = (need!(nvcc::newest()), need!(Version::of(released::SECOND)));
    let sandbox = Sandbox::new();
    let source = sandbox.write("work/k.cu", "__global__ void k() {}\n");
    let mut daemon = old.daemon(&sandbox, &[]);
    old.cached(&sandbox, &nvcc).arg("-ptx").arg(&source).succeed();
    daemon.terminate();
    let daemon = sandbox.daemon();
    sandbox.cached(&nvcc).arg("-ptx").arg(&source).succeed();
    let why = daemon.explanations();
    assert!(why.contains("nvcc/compile: outdated") && why.contains("nvcc/cicc: outdated"), "{why}");
    assert_eq!(daemon.stats().entries, 4);
}
