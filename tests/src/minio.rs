//! A real MinIO on loopback, with static credentials and one bucket.

pub mod job;
mod relay;

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

pub use self::relay::{Fault, Relay};
use crate::{Process, Run, Sandbox, toolchain, wait_until};

pub const USER: &str = "tester";
pub const PASSWORD: &str = "not-a-secret";
pub const BUCKET: &str = "bucket";

/// Starts a server that keeps its objects in `sandbox`, on a free port.
pub fn start(sandbox: &Sandbox) -> Option<(Process, SocketAddr)> {
    toolchain::part("minio")?;
    fs::create_dir_all(sandbox.path("minio").join(BUCKET)).unwrap();
    // Another test may take the port first.
    let started = (0..5).find_map(|_| {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Some((start_at(sandbox, address)?, address))
    });
    Some(started.expect("MinIO starts"))
}

/// Starts it again. `None` if the port is taken.
pub fn start_at(sandbox: &Sandbox, address: SocketAddr) -> Option<Process> {
    let mut command = sandbox.command(toolchain::folder().join("minio/bin/minio"));
    command.arg("server").arg(sandbox.path("minio")).arg(format!("--address={address}"));
    command.env("MINIO_ROOT_USER", USER).env("MINIO_ROOT_PASSWORD", PASSWORD);
    command.envs(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"].map(|it| (it, "off")));
    let mut process = command.start();
    let is_ready = || {
        let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
        stream.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nhost: localhost\r\n\r\n").ok()?;
        stream.read_to_string(&mut answer).ok()?;
        answer.contains(" 200 ").then_some(())
    };
    wait_until("MinIO is ready", || {
        let listens = (process.stdout() + &process.stderr()).contains("API: ");
        !process.is_running() || (listens && is_ready().is_some())
    });
    process.is_running().then_some(process)
}

/// Gives a node the credentials, and `address` as its endpoint.
pub fn admit(node: &mut Sandbox, address: SocketAddr) {
    node.set("AWS_ENDPOINT_URL", format!("http://{address}"));
    node.set("AWS_ACCESS_KEY_ID", USER).set("AWS_SECRET_ACCESS_KEY", PASSWORD);
}
