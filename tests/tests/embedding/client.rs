//! The client library against a real daemon.

use std::{
    io,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    thread,
};

use jitcache_client::{Artifact, Client, Endpoint, Error, Reply, discovery};
use jitcache_proto::{
    Digest,
    v1::{Description, Entry, Field, GetRequest},
};
use jitcache_tests::Sandbox;

fn description() -> Option<Description> {
    let digest = Digest::of(b"a build").to_bytes();
    let field = Field { name: "inputs".into(), digest, summary: String::new() };
    Some(Description { key_format: 1, fields: vec![field] })
}

fn entry() -> Entry {
    Entry { description: description(), ..Entry::default() }
}

fn get(client: &Client) -> Result<Reply, Error> {
    client.get(&GetRequest { description: description(), ..GetRequest::default() })
}

#[track_caller]
fn assert_hit(client: &Client, expected: &Artifact) {
    assert!(matches!(get(client).unwrap(), Reply::Hit(hit) if hit.artifact == *expected));
}

fn large() -> Artifact {
    Artifact::new(vec![7; 3 << 20]).with("log", "a warning")
}

/// Relays bytes and nothing else, as `ssh -L` or `socat` would.
fn relay(from: &Path, to: &Path) {
    let (listener, to) = (UnixListener::bind(from).unwrap(), to.to_owned());
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = UnixStream::connect(&to).unwrap();
            for (source, sink) in [(&near, &far), (&far, &near)] {
                let (mut source, mut sink) =
                    (source.try_clone().unwrap(), sink.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut source, &mut sink));
            }
        }
    });
}

#[test]
fn a_relay_that_loses_descriptors_still_delivers_hits() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    relay(&sandbox.path("relay"), &sandbox.socket());
    let client = Client::new(Endpoint::Unix(sandbox.path("relay")));
    client.put(entry(), &large()).unwrap();
    assert_hit(&client, &large());
}

#[test]
fn a_result_is_stored_when_the_daemon_restarts_during_its_build() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon();
    let client = Client::new(Endpoint::Unix(sandbox.socket()));
    let Reply::Lease(lease) = get(&client).unwrap() else { panic!("no lease") };
    daemon.kill();
    daemon.restart();
    lease.put(entry(), &large()).unwrap();
    assert_hit(&client, &large());

    // The connection that was kept leads to a dead daemon now.
    daemon.restart();
    assert_hit(&client, &large());
}

#[test]
fn a_client_gives_up_on_a_silent_daemon_for_good() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon();
    let client = Client::new(Endpoint::Unix(sandbox.socket()));
    daemon.freeze();
    assert!(matches!(get(&client), Err(Error::Silent(_))));
    daemon.thaw();
    assert!(matches!(get(&client), Err(Error::Silent(_))));
}

#[test]
fn a_daemon_that_a_launcher_is_starting_is_waited_for() {
    let sandbox = Sandbox::new();
    let turn = std::fs::File::create(discovery::start_lock(&sandbox.socket())).unwrap();
    let client = Client::new(sandbox.endpoint().parse().unwrap());
    assert!(matches!(get(&client), Err(Error::Unreachable { .. })));
    turn.lock().unwrap();
    let asking = thread::spawn(move || get(&client).is_ok());
    let _daemon = sandbox.daemon();
    turn.unlock().unwrap();
    assert!(asking.join().unwrap());
}
