//! hipcc, whose Clang is served.

use jitcache_tests::{Run, need, toolchain};

use crate::{KERNEL, check, rig, take, with};

#[test]
#[ignore = "long suite"]
fn an_object_and_its_list_of_headers_are_the_compilers_own() {
    let (rig, hipcc) = (rig(), need!(toolchain::file("/usr/bin/hipcc", "hipcc")));
    rig.write("work/k.hip", format!("#include <hip/hip_runtime.h>\n{KERNEL}"));
    let mut objects = std::collections::BTreeSet::new();
    for (value, gpu) in [(5, "gfx90a"), (6, "gfx90a"), (6, "gfx908")] {
        rig.write("work/value.h", format!("#define VALUE {value}\n"));
        let words = format!("--offload-arch={gpu} -MD -MF k.d -c k.hip -o k.o");
        let outputs = || ["k.o", "k.d"].map(|name| take(&rig, name));
        with(rig.command(&hipcc), &words).succeed();
        let expected = outputs();
        rig.miss(&mut with(rig.cached(&hipcc), &words));
        assert!(outputs() == expected);
        rig.hit(&mut with(rig.cached(&hipcc), &words));
        assert!(outputs() == expected && objects.insert(expected));
    }
    let lines = ["a", "b"].map(|top| {
        format!(
            "mkdir -p {top}; cp k.hip value.h {top}; cd {top}
                 $RUN hipcc --offload-arch=gfx90a -c $PWD/k.hip -o {top}.o; cksum {top}.o"
        )
    });
    check(&rig, "another folder", [&lines[0], &lines[1]], false);
}
