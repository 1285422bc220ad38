//! Mesa's rusticl, on the CPU.

use jitcache_tests::gpu::in_new_home;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Run, need, wait_until};

#[test]
fn a_new_home_hits_with_mesas_cache_on_whatever_else_is_set() {
    let runtime = need!(Runtime::rusticl());
    let (mut rig, program) = (runtime.rig(), runtime.program("compute"));
    rig.unset("MESA_SHADER_CACHE_DISABLE");
    let source = "#include \"value.h\"\n".to_owned() + &kernel("VALUE");
    let run = |variables: &[(&str, &str)]| {
        let mut command = in_new_home(&rig, rig.cached(&program));
        command.arg(&source).envs(variables.iter().copied());
        command
    };
    rig.write(
        "work/value.h",
        "#ifdef cl_khr_fp64\n#define VALUE 6\n#else\n#define VALUE 5\n#endif\n",
    );
    assert_eq!(rig.miss(&mut run(&[])), "5");
    assert_eq!(rig.hit(&mut run(&[("N", "1"), ("CC", "clang")])), "5");
    assert_eq!(rig.miss(&mut run(&[("RUSTICL_FEATURES", "fp64")])), "6");
    rig.write("work/value.h", "#define VALUE 7\n");
    assert_eq!(rig.miss(&mut run(&[])), "7");
}

#[test]
fn what_mesas_cache_answers_is_not_stored() {
    let runtime = need!(Runtime::rusticl());
    let (mut rig, program) = (runtime.rig(), runtime.program("compute"));
    rig.unset("MESA_SHADER_CACHE_DISABLE");
    // Mesa writes its cache on a thread, for which an exit does not wait.
    wait_until("Mesa's cache answers", || {
        assert_eq!(rig.miss(rig.command(&program).arg(kernel("5"))), "5");
        rig.jitcache(&["clear"]).succeed();
        assert_eq!(rig.miss(rig.cached(&program).arg(kernel("5"))), "5");
        rig.daemon.stats().counters.unwrap().bypasses.contains_key("unobserved")
    });
    assert_eq!(rig.daemon.stats().entries, 0);
}
