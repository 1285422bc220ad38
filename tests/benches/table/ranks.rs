//! Cold nodes that split an autotuner's candidates through MinIO. Each compile also sleeps, since
//! the nodes share this machine's cores.

use std::{fs, net::SocketAddr, os::unix::fs::symlink, process::Command, thread};

use jitcache_tests::{Sandbox, images::site_packages, minio, personal, source, toolchain};

use crate::{
    measure::{interleave, seconds, wall},
    report::{Report, Target},
};

const CANDIDATES: usize = 32;

fn node(store: SocketAddr, prefix: &str) -> (Sandbox, Command) {
    let mut node = personal::sandbox().expect("no system daemon");
    minio::admit(node.set("JITCACHE_REMOTE", format!("s3://{}/{prefix}", minio::BUCKET)), store);
    let (ptxas, calls) = (node.path("ptxas"), node.write("calls", ""));
    symlink(source("frameworks/ptxas.sh"), &ptxas).unwrap();
    let real = site_packages("frameworks").unwrap().join("triton/backends/nvidia/bin/ptxas");
    node.set("TRITON_PTXAS_PATH", ptxas).set("COUNTER_PTXAS", real).set("COUNTER_LOG", calls);
    node.set("COUNTER_SLEEP", "2").set("JITCACHE_JOBS", "2");
    node.set("CANDIDATES", "4").set("STAGES", (CANDIDATES / 4).to_string());
    let mut command = node.cached(toolchain::part("frameworks").unwrap().join("bin/python3"));
    command.arg(source("frameworks/tuned.py"));
    (node, command)
}

pub fn two_nodes(report: &mut Report) {
    let site = Sandbox::new();
    let (_server, store) = minio::start(&site).expect("MinIO");
    let cold = |count: usize| {
        let prefix = fastrand::u64(..).to_string();
        let mut nodes = Vec::from_iter((0..count).map(|_| node(store, &prefix)));
        let taken = seconds(|| {
            thread::scope(|scope| {
                nodes.iter_mut().for_each(|(_, command)| _ = scope.spawn(|| wall(command)));
            });
        });
        let calls = nodes.iter().map(|(node, _)| fs::read_to_string(node.path("calls")).unwrap());
        assert_eq!(String::from_iter(calls).matches("ptxas").count(), CANDIDATES);
        taken
    };
    let case = "Two cold nodes tune a kernel of 32 candidates";
    report.row(case, "one such node", Target::AtMost(0.6), interleave(3, || cold(2), || cold(1)));
}
