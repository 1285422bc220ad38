use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::opencl::{Runtime, kernel, spirv_with_constant};
use jitcache_tests::{Run, level_zero, need, on_each_runtime};

use jitcache_tests::entries::{audit, audited, finds_a_stale_entry, spoil, stored};

on_each_runtime!(
    ;
    a_stale_build_is_found,
    a_stale_step_is_found,
    what_differs_between_real_builds_is_no_alarm
);

fn a_stale_build_is_found(runtime: &Runtime) {
    let mut rig = runtime.rig();
    rig.unset("POCL_KERNEL_CACHE");
    finds_a_stale_entry(
        &rig,
        "opencl/build",
        runtime.program("compute"),
        [&[&kernel("5")], &[&kernel("6")]],
    );
}

fn a_stale_step_is_found(runtime: &Runtime) {
    for backend in ["opencl/compile", "opencl/link"] {
        finds_a_stale_entry(
            &runtime.rig(),
            backend,
            runtime.program("compute"),
            [&["-l", "", &kernel("5")], &["-l", "", &kernel("6")]],
        );
    }
}

#[test]
#[ignore = "long suite"]
fn a_stale_build_is_found_on_the_systems_pocl() {
    a_stale_build_is_found(&need!(Runtime::system_pocl()));
}

#[test]
fn a_stale_build_of_spirv_is_found() {
    let (runtime, module) = (need!(Runtime::intel()), need!(spirv_with_constant()));
    finds_a_stale_entry(
        &runtime.rig(),
        "opencl/build",
        runtime.program("compute"),
        [&["-c", "5", &module], &["-c", "6", &module]],
    );
}

#[test]
fn a_stale_build_is_found_on_intels_gpu_driver() {
    let ((rig, runtime), module) = (need!(level_zero::opencl_rig()), [kernel("5"), kernel("6")]);
    let program = runtime.workload("level_zero/opencl.c").depends_on("opencl/host.h");
    finds_a_stale_entry(
        &rig,
        "opencl/build",
        program.arg("-lOpenCL").build(),
        [&[&module[0]], &[&module[1]]],
    );
}

fn what_differs_between_real_builds_is_no_alarm(runtime: &Runtime) {
    let (rig, compute) = (runtime.rig(), runtime.program("compute"));
    let header = "int twice(int x) { printf(\"\"); return 2 * x; }\n";
    let bases =
        ["one", "another"].map(|it| rig.write(format!("{it}/h.h"), header).with_file_name(""));
    rig.write("one/name.h", "#define NAME __FILE__\n");
    for (expression, steps, is_judged) in [
        ("twice(4)", &[][..], true),
        ("twice(5)", &["-l", ""], true),
        // PoCL's name for the source is random, and lands in the code.
        ("NAME[*out]", &[], false),
        ("__FILE__[sizeof __FILE__ - 5] > 0 ? __FILE__[sizeof __FILE__ - 5] : 0", &[], false),
    ] {
        let header = if is_judged { "h.h" } else { "name.h" };
        let source = format!("#include \"{header}\"\n{}", kernel(expression));
        let run = |mut command: std::process::Command, base: usize| {
            let base = bases[if is_judged { base } else { 0 }].components().as_path();
            command.env("JITCACHE_BASEDIR", base).arg("-o").arg(format!("-I{}", base.display()));
            audit(&rig, command.args(steps).arg(&source)).1
        };
        run(rig.cached(&compute), 0);
        let [audits, alarms, unjudged] = run(audited(&rig, &compute), 1);
        assert!(
            alarms == 0 && audits + unjudged > 0,
            "{expression}: {}",
            rig.daemon.explanations()
        );
        assert!(!is_judged || unjudged == 0, "{expression}");
    }
}

#[test]
fn an_audit_gets_past_the_vendors_warm_cache() {
    let runtime = need!(Runtime::pocl());
    let (mut rig, compute) = (runtime.rig(), runtime.program("compute"));
    rig.unset("POCL_KERNEL_CACHE");
    rig.miss(rig.cached(&compute).arg(kernel("5")));
    let mut by_hand = rig.cached(&compute);
    assert_eq!(audit(&rig, by_hand.arg(kernel("5")).env("JITCACHE_MODE", "audit")).1, [1, 0, 0]);
}

fn with_a_type(length: u32) -> String {
    format!("typedef struct {{ int at; float values[{length}]; }} item;\n")
        + "kernel void fill(global item *all) { all[get_global_id(0)].values[all->at] = 1; }\n"
}

#[test]
fn a_build_that_is_stale_in_a_type_alone_is_found() {
    let runtime = need!(Runtime::pocl());
    let [right, wrong] = [3, 4].map(|length| with_a_type(length) + &kernel("5"));
    let (rig, compute) = (runtime.rig(), runtime.program("compute"));
    rig.miss(rig.cached(&compute).arg(&right));
    let honest = stored(&rig, "opencl/build").remove(0);
    rig.miss(rig.cached(&compute).arg(&wrong));
    let mut all = stored(&rig, "opencl/build").into_iter();
    spoil(&rig, &honest, &all.find(|it| it.listing.key != honest.listing.key).unwrap());
    assert_eq!(audit(&rig, audited(&rig, &compute).arg(&right)).1, [1, 1, 0]);
    assert!(rig.daemon.explanations().contains("the bitcode's types"));
}

/// PoCL's builds share one LLVM context, which numbers the names of types that it has seen.
#[test]
fn an_earlier_build_of_the_process_is_no_alarm() {
    let compiler = need!(Compiler::pocl());
    let rig = compiler.rig();
    let [first, second] = ["5", "6"].map(|number| with_a_type(3) + &kernel(number));
    let mut storing = Builder::start(&mut rig.cached(compiler.program()));
    assert_eq!([&first, &second].map(|source| storing.build(source, "")), ["5", "6"]);
    let mut auditing = Builder::start(&mut audited(&rig, compiler.program()));
    assert_eq!([&second, &first].map(|source| auditing.build(source, "")), ["6", "5"]);
    let stats = rig.jitcache(&["stats", "--json"]).succeed().json();
    assert_eq!([&stats["audits"], &stats["mismatches"]], [2, 0], "{}", rig.daemon.explanations());
}
