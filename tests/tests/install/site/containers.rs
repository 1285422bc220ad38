//! The recipe for Apptainer, and the files for Kubernetes.

use std::fs;

use jitcache_tests::{
    DEADLINE, Run, Sandbox, cuda, files_under, manual, need, product, source, toolchain,
};

use super::Machine;

#[test]
#[ignore = "long suite"]
fn a_build_in_apptainer_is_cached_by_the_hosts_daemon() {
    let mut machine = need!(Machine::new());
    let apptainer = need!(toolchain::part("apptainer")).join("bin");
    // The image has none of the host's home, sockets or installation, but its system and drivers.
    let image = machine.sandbox.path("work/IMAGE.sif");
    let (calls, app) = (machine.sandbox.path("calls"), machine.sandbox.path("work/app"));
    let workloads = product::jitcache().with_file_name("workloads");
    let bound = ["/usr".into(), toolchain::folder().into(), workloads, calls, app];
    machine.run("sh", "mkdir IMAGE.sif; cd IMAGE.sif; mkdir -p dev etc proc root sys tmp usr var/tmp; cp -P /bin /lib /lib64 .; cp /etc/passwd /etc/group etc");
    assert!(image.is_dir());
    let bound = bound.map(|path| path.display().to_string()).join(",");
    let variables = [("BIND", &*bound), ("USERNS", "1"), ("CONTAIN", "1"), ("QUIET", "1")];
    for (name, value) in variables {
        machine.sandbox.set(format!("APPTAINER_{name}"), value);
    }
    let work = machine.sandbox.path("work");
    machine.sandbox.set("APPTAINER_CWD", work);
    let recipe = manual::blocks("install.md")["containers-1"].replace("\ndocker ", "\n: ");
    let script = format!("set -e; PATH=$PATH:{}\n{recipe}", apptainer.display());
    assert_eq!([(); 2].map(|()| machine.run("sh", &script)), [1, 0].map(|n| ("42\n".into(), n)));
}

#[test]
#[ignore = "long suite"]
fn pods_share_builds_within_their_namespace() {
    let tools = need!(toolchain::part("kubernetes-server")).join("bin");
    let (guest, toolkit) = (need!(toolchain::part("guest")), need!(cuda::Toolkit::new(13)));
    let mut sandbox = Sandbox::new();
    sandbox.set("PATH", format!("{}:/usr/bin:/bin", tools.display()));
    let mut command = sandbox.command("python3");
    command.arg("-B").arg(source("kubernetes/tenants.py"));
    command.args([product::jitcache().with_file_name(""), guest, toolkit.unlinked("nvrtc")]);
    command.arg(cuda::counter()).arg(toolkit.library("nvrtc"));
    println!("{}", command.start().wait_within(10 * DEADLINE).success().stdout);
}

#[test]
#[ignore = "long suite"]
fn the_kubernetes_files_pass_a_schema_check_that_a_misspelt_one_fails() {
    let check = need!(toolchain::part("kubernetes")).join("bin/kubernetes-validate");
    let sandbox = Sandbox::new();
    let files = files_under(&product::checkout().join("deploy/kubernetes"));
    assert!(!files.is_empty());
    for file in files {
        let misspelt = fs::read_to_string(&file).unwrap().replace("volumeMounts", "volumeMount");
        let passes = [file, sandbox.write("misspelt.yaml", misspelt)]
            .map(|file| sandbox.command(&check).arg("--strict").arg(file).finish());
        assert_eq!(passes.each_ref().map(|it| it.status.success()), [true, false], "{}", passes[0]);
    }
}
