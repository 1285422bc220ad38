//! Socket activation, notices, the journal and the units.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use jitcache_tests::{DEADLINE, Run, Sandbox, need, product, toolchain};

use crate::client::*;
use crate::faults::wrapped;

fn tool(name: &str) -> Option<PathBuf> {
    toolchain::file(format!("/usr/bin/systemd-{name}"), "service")
}

#[tokio::test]
async fn an_activated_daemon_sends_its_notices_and_leaves_the_socket() {
    let activate = need!(tool("socket-activate"));
    let sandbox = Sandbox::new();
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let notice = || {
        let mut text = [0; 256];
        let size = manager.recv(&mut text).unwrap();
        String::from_utf8_lossy(&text[..size]).into_owned()
    };
    // The manager would set these. The shell keeps its process id across `exec`.
    let script = "export WATCHDOG_USEC=600000 WATCHDOG_PID=$$
        export JOURNAL_STREAM=$(stat --dereference --format=%d:%i /proc/$$/fd/2)
        export NOTIFY_SOCKET=$(realpath ../notify); exec \"$@\"";
    let socket = sandbox.socket().display().to_string();
    let wrapper = [activate.to_str().unwrap(), "--listen", &socket, "sh", "-c", script, "sh"];
    let mut daemon = wrapped(&sandbox, &wrapper, &[]);
    let client = Client::new(&sandbox);
    client.put("a", "x").await;
    assert_eq!(notice(), "READY=1\n");
    for _ in 0..3 {
        assert_eq!(notice(), "WATCHDOG=1\nSTATUS=serving\n");
    }
    let log = daemon.terminate().success().stderr;
    while notice() != "STOPPING=1\n" {}
    assert!(log.ends_with("\n<6>stopping because of SIGTERM\n"), "{log}");
    assert!(sandbox.socket().exists());
}

#[test]
fn the_units_verify_and_the_system_unit_is_well_sandboxed() {
    let analyze = need!(tool("analyze"));
    let sandbox = Sandbox::new();
    for manager in ["system", "user"] {
        let units = ["jitcached.service", "jitcached.socket"].map(|name| {
            let path = product::checkout().join("deploy/systemd").join(manager).join(name);
            let built = product::jitcached().display().to_string();
            let unit = fs::read_to_string(path).unwrap().replace("/usr/bin/jitcached", &built);
            sandbox.write(format!("{manager}/{name}"), unit)
        });
        let output = sandbox
            .command(&analyze)
            .args([&format!("--{manager}"), "verify"])
            .args(units)
            .succeed();
        assert!(output.stdout.is_empty() && output.stderr.is_empty(), "{output}");
    }
    // The threshold is in tenths.
    let mut security = sandbox.command(&analyze);
    security.args(["security", "--offline=true", "--threshold=20"]);
    security.arg(sandbox.path("system/jitcached.service")).succeed();
}
