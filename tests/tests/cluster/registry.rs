//! Bundles in a real container registry, which asks for a password.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use jitcache_client::Artifact;
use jitcache_tests::{Output, Process, Run, Sandbox, files_under, need, toolchain};

use crate::node::{Node, entry, noise, request};

struct Registry {
    sandbox: Sandbox,
    address: String,
    _server: Process,
}

impl Registry {
    fn start() -> Option<Self> {
        let (tools, mut sandbox) =
            (toolchain::part("kubernetes-server")?.join("bin"), Sandbox::new());
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        sandbox.command("htpasswd").args(["-Bbc", "passwords", "user", "secret"]).succeed();
        let settings = format!(
            "version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: blobs}}}}\n\
             auth: {{htpasswd: {{realm: tests, path: passwords}}}}\nlog: {{level: error, accesslog: {{disabled: true}}}}"
        );
        let mut server = sandbox
            .command("docker-registry")
            .arg("serve")
            .arg(sandbox.write("settings.yaml", settings))
            .start();
        server.wait_for("it listens", |_| TcpStream::connect(&address).is_ok());
        let logins = sandbox.path("logins");
        sandbox.set("DOCKER_CONFIG", logins).set("PATH", tools);
        sandbox
            .command("oras")
            .args(["login", "--plain-http", "-u", "user", "-p", "secret", &address])
            .succeed();
        Some(Self { sandbox, address, _server: server })
    }

    /// `jitcache export` or `import`, for one who has logged in.
    fn command(&self, node: &Node, verb: &str) -> Command {
        let mut command = node.jitcache(&[verb, &format!("oci://{}/team/kernels:1", self.address)]);
        command.env("DOCKER_CONFIG", self.sandbox.path("logins"));
        command
    }
}

fn lone() -> Node {
    Node::within(Sandbox::new(), &[])
}

#[track_caller]
fn assert_fails(output: Output, expected: &str) {
    assert!(!output.status.success() && output.stderr.contains(expected), "{output}");
}

#[test]
#[ignore = "long suite"]
fn a_bundle_goes_through_and_a_damaged_or_foreign_one_is_refused() {
    let (registry, first, second) = (need!(Registry::start()), lone(), lone());
    let payload = noise(9 << 20);
    first.client().put(entry("a"), &payload).unwrap();
    for name in ["ours", "theirs"] {
        let script = format!(
            "openssl genpkey -algorithm ed25519 -out {name}; openssl pkey -in {name} -pubout -out {name}.pub"
        );
        first.command("sh").args(["-ec", &script]).succeed();
    }
    assert_fails(registry.command(&second, "import").finish(), "manifest unknown");
    assert_fails(
        registry.command(&first, "export").env_remove("DOCKER_CONFIG").finish(),
        "authentication required",
    );
    registry.command(&first, "export").args(["--signing-key-file", "ours"]).succeed();

    let import = |keys: &str| {
        registry
            .command(&second, "import")
            .arg("--trusted-keys-file")
            .arg(first.path(keys))
            .finish()
    };
    assert_fails(import("work/theirs.pub"), "signed");
    assert_eq!(second.daemon.stats().entries, 0);
    import("work/ours.pub").success();
    assert_eq!(second.hit(&request("a")), payload);

    let image = format!("{}/team/kernels:1", registry.address);
    registry.sandbox.command("oras").args(["pull", "--plain-http", &image]).succeed();
    lone().jitcache(&["import"]).arg(registry.sandbox.path("work/jitcache.bundle")).succeed();

    let blobs = files_under(&registry.sandbox.path("work/blobs"));
    let blob = blobs.iter().max_by_key(|it| it.metadata().unwrap().len()).unwrap();
    let mut content = fs::read(blob).unwrap();
    content[5 << 20] ^= 1;
    fs::write(blob, content).unwrap();
    let third = lone();
    assert!(!registry.command(&third, "import").finish().status.success());
    assert_eq!(third.daemon.stats().entries, 0);
}

#[test]
#[ignore = "long suite"]
fn memory_does_not_grow_with_a_bundle_of_two_gigabytes() {
    let (registry, nodes) = (need!(Registry::start()), [lone(), lone()]);
    let mut payload = noise(64 << 20).binary().to_vec();
    for number in 0..32 {
        payload[0] = number;
        nodes[0].client().put(entry(&number.to_string()), &Artifact::new(payload.clone())).unwrap();
    }
    for (node, verb) in nodes.iter().zip(["export", "import"]) {
        let command = registry.command(node, verb);
        let mut timed = node.command("/usr/bin/time");
        timed.args(["-f", "%M"]).arg(command.get_program()).args(command.get_args());
        let output = timed
            .env("DOCKER_CONFIG", registry.sandbox.path("logins"))
            .start()
            .wait_within(5 * jitcache_tests::DEADLINE)
            .success();
        let peaks =
            [output.stderr.trim().parse::<u64>().unwrap() >> 10, node.daemon.peak_memory() >> 20];
        println!("{verb}: the command and the daemon took {peaks:?} MiB");
        assert!(peaks.iter().all(|it| *it < 200), "{peaks:?}");
    }
    assert_eq!(nodes[1].daemon.stats().entries, 32);
}
