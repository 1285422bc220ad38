//! What one node builds, the others get.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use jitcache_client::{Artifact, Reply};
use jitcache_proto::v1::{Entry, GetRequest, Kind, get_request::Mode};
use jitcache_tests::minio::Fault;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Run, Sandbox, Workload, need, personal};

use crate::node::{Node, binary, entry, noise, request};
use crate::site::Site;

on_each_store!(
    a_sycl_program_is_compiled_once_for_each_compiler,
    each_node_gets_the_variant_for_its_headers,
    a_refused_or_rebuilt_binary_is_replaced_everywhere,
    parts_that_every_node_adds_are_uploaded_once,
    large_entries_arrive_whole_and_compressed,
    recordings_and_a_read_only_nodes_builds_stay_at_home,
);

/// A node where `jitcache run` starts the daemon. Dropping it kills that, and wipes its disk.
pub fn personal_node(site: &Site, runtime: &Runtime) -> Option<Sandbox> {
    let mut node = personal::sandbox()?;
    node.set("OCL_ICD_VENDORS", runtime.counter()).set("COUNTER_DRIVER", &runtime.driver);
    Some(site.admit(node))
}

/// Gives the node a driver that differs by one byte.
fn change_driver(node: &mut Sandbox, driver: &Path) {
    let (folder, copy) = (driver.parent().unwrap(), node.path("lib/driver"));
    fs::create_dir(node.path("lib")).unwrap();
    node.command("cp").arg("-R").args([folder, &copy]).succeed();
    for library in fs::read_dir(folder.parent().unwrap()).unwrap().flatten() {
        symlink(library.path(), node.path("lib").join(library.file_name())).unwrap();
    }
    let changed = copy.join(driver.file_name().unwrap());
    OpenOptions::new().append(true).open(&changed).unwrap().write_all(b"\0").unwrap();
    node.set("COUNTER_DRIVER", changed).set("LD_LIBRARY_PATH", folder.parent().unwrap());
}

fn a_sycl_program_is_compiled_once_for_each_compiler(site: Site) {
    let runtime = need!(Runtime::intel());
    let app = Workload::sycl(runtime.prefix.as_ref().unwrap(), "sycl/globals.cpp").build();
    let compiles = |node: Sandbox| {
        let output = node.cached(&app).args(["global", "16"]).succeed();
        drop(node);
        assert_eq!((&output.stdout[..], &output.stderr[..]), ("1 17 17\n", ""));
        site.take_compiles()
    };
    assert_eq!(compiles(need!(personal_node(&site, &runtime))), 1);
    assert_eq!(compiles(need!(personal_node(&site, &runtime))), 0);
    let mut other = need!(personal_node(&site, &runtime));
    change_driver(&mut other, &runtime.driver);
    assert_eq!(compiles(other), 1);
    assert_eq!((site.names(".records").len(), site.names(".lease").len()), (2, 0));
}

fn each_node_gets_the_variant_for_its_headers(site: Site) {
    let runtime = need!(Runtime::intel());
    let source = format!("#include \"value.h\"\n{}", kernel("VALUE"));
    let options = format!("-I {}", site.sandbox.path("include").display());
    for (value, compiles) in [(1, 1), (2, 1), (1, 0), (2, 0)] {
        site.sandbox.write("include/value.h", format!("#define VALUE {value}\n"));
        let node = need!(personal_node(&site, &runtime));
        let output =
            node.cached(runtime.program("compute")).args(["-o", &options, &source]).succeed();
        assert_eq!((output.stdout, site.take_compiles()), (format!("{value}\n"), compiles));
        assert_eq!(personal::stats(&node)["remote"]["downloads"], 1 - compiles);
    }
    assert_eq!(site.names(".records").len(), 1);
}

fn a_refused_or_rebuilt_binary_is_replaced_everywhere(site: Site) {
    Node::new(&site, &[]).share("a");
    let node = Node::new(&site, &[]);
    let Reply::Hit(first) = node.ask(&request("a")) else { panic!("a miss") };
    let refusal = GetRequest { rejected: first.digest.to_bytes(), ..request("a") };
    let rebuild = GetRequest { mode: Mode::Rebuild.into(), ..request("a") };
    for (again, result) in [(refusal, "b"), (rebuild, "c")] {
        node.lease(&again).put(entry("a"), &binary(result)).unwrap();
        assert_eq!(node.flush(), 0);
        assert_eq!(Node::new(&site, &[]).hit(&request("a")), binary(result));
    }
}

fn parts_that_every_node_adds_are_uploaded_once(site: Site) {
    let (built, nodes) = (entry("a"), [(); 3].map(|()| Node::new(&site, &[])));
    let better = |node: usize| binary("a").with("launch", node.to_string());
    nodes[0].lease(&request("a")).put(built.clone(), &binary("a")).unwrap();
    nodes[0].flush();
    for (index, node) in nodes.iter().enumerate() {
        node.client().put(built.clone(), &better(index)).unwrap();
        assert_eq!(node.flush(), 0);
    }
    assert_eq!(nodes.map(|node| node.remote().uploads), [2, 0, 0]);
    assert_eq!(Node::new(&site, &[]).hit(&request("a")), better(0));
}

fn large_entries_arrive_whole_and_compressed(site: Site) {
    let artifacts = [("noise", noise(12 << 20)), ("plain", Artifact::new(vec![7; 20 << 20]))];
    let (builder, reader) = (Node::new(&site, &[]), Node::new(&site, &[]));
    for (code, artifact) in artifacts {
        builder.lease(&request(code)).put(entry(code), &artifact).unwrap();
        assert_eq!(builder.flush(), 0);
        assert!(reader.hit(&request(code)) == artifact);
    }
    let stored: usize = site.names(".zst").iter().map(|name| site.read(name).len()).sum();
    assert_eq!(stored >> 20, 12);
    let small = Node::new(&site, &["--max-size", "8MiB"]);
    small.lease(&request("noise"));
    assert!(small.why().contains("raise --max-size"), "{}", small.why());
}

fn recordings_and_a_read_only_nodes_builds_stay_at_home(site: Site) {
    let writer = Node::new(&site, &[]);
    let recording = Entry { kind: Kind::Recording.into(), ..entry("inputs") };
    writer.client().put(recording, &binary("inputs")).unwrap();
    writer.share("a");
    let objects = site.names("");
    assert_eq!(objects.len(), 2);

    let mut sandbox = site.admit(Sandbox::new());
    sandbox.set("JITCACHE_REMOTE_READ_ONLY", "1");
    let by_variable = Node::within(sandbox, &["--remote", &site.url]);
    for mut node in [by_variable, Node::new(&site, &["--remote-read-only"])] {
        let look = GetRequest { mode: Mode::ReadOnly.into(), ..request("a") };
        assert_eq!(node.hit(&look), binary("a"));
        node.share("b");
        assert!(node.remote().read_only);
        node.daemon.terminate();
        assert_eq!(site.names(""), objects);
    }
}

#[test]
fn a_prewarm_ends_after_its_uploads() {
    let (site, runtime) = (need!(Site::s3()), need!(Runtime::intel()));
    let app = Workload::sycl(runtime.prefix.as_ref().unwrap(), "sycl/globals.cpp").build();
    let node = need!(personal_node(&site, &runtime));
    site.relay().inject(Fault::Delay(Duration::from_millis(200)));
    let report = node.jitcache(&["prewarm", "--json"]).arg(app).succeed().json();
    drop(node);
    assert_eq!(report["built"], site.names(".records").len(), "{report}");
    assert_ne!(report["built"], 0);
}
