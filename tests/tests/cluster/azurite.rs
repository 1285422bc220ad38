//! Microsoft's emulator of Azure's blob store, on loopback, with an account of our own.

use std::net::{SocketAddr, TcpListener};

use jitcache_tests::{Process, Run, Sandbox, source, toolchain, wait_until};
use object_store::azure::{MicrosoftAzure, MicrosoftAzureBuilder};

const ACCOUNT: &str = "tester";
/// "not-a-secret", in base 64.
const KEY: &str = "bm90LWEtc2VjcmV0";
const CONTAINER: &str = "bucket";

pub fn start(sandbox: &Sandbox) -> Option<(Process, SocketAddr)> {
    toolchain::part("azurite")?;
    // Another test may take the port first.
    let started = (0..5).find_map(|_| {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Some((start_at(sandbox, address)?, address))
    });
    Some(started.expect("Azurite starts"))
}

/// `None` if the port is taken.
pub fn start_at(sandbox: &Sandbox, address: SocketAddr) -> Option<Process> {
    let node = || sandbox.command(toolchain::folder().join("node/bin/node"));
    let mut command = node();
    command.arg(toolchain::folder().join("azurite/node_modules/.bin/azurite-blob"));
    command.args(["--silent", "--disableTelemetry", "--skipApiVersionCheck", "--blobPort"]);
    command.arg(address.port().to_string()).env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"));
    let mut process = command.start();
    wait_until("Azurite listens", || !process.is_running() || process.stdout().contains("listens"));
    process.is_running().then(|| {
        let url = format!("{}/{CONTAINER}", endpoint(address));
        node().arg(source("cluster/container.mjs")).args([&url, ACCOUNT, KEY]).succeed();
        process
    })
}

pub fn container(address: SocketAddr) -> MicrosoftAzure {
    let builder =
        MicrosoftAzureBuilder::new().with_endpoint(endpoint(address)).with_allow_http(true);
    builder
        .with_account(ACCOUNT)
        .with_access_key(KEY)
        .with_container_name(CONTAINER)
        .build()
        .unwrap()
}

/// Gives a node the credentials, and `address` as its endpoint.
pub fn admit(node: &mut Sandbox, address: SocketAddr) {
    node.set("AZURE_STORAGE_ENDPOINT", endpoint(address));
    node.set("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT).set("AZURE_STORAGE_ACCOUNT_KEY", KEY);
}

fn endpoint(address: SocketAddr) -> String {
    format!("http://{address}/{ACCOUNT}")
}
