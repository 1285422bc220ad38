//! One build of a key at a time, and no endless wait.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use jitcache_proto::v1::{get_response::Reply, *};
use jitcache_tests::{Sandbox, Signal};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tonic::Code;

use crate::client::*;
use crate::users::User;

/// Makes leases five times as short as they really are.
const HASTE: &str = "--lease-renewal=200ms";
/// Longer than such a lease lasts without renewals.
const PAST_EXPIRY: Duration = Duration::from_millis(1600);

async fn three_waiters(client: &Client) -> Vec<JoinHandle<Got>> {
    vec![client.queue("a").await, client.queue("a").await, client.queue("a").await]
}

/// One waiter must get the lease, and the others its result.
async fn one_takes_over(client: &Client, waiters: Vec<JoinHandle<Got>>) {
    let (first, _, others) = select_all(waiters).await;
    let lease = first.unwrap().lease();
    client.finish(lease.id, "a", &"second".into()).await.unwrap();
    for other in others {
        assert_eq!(other.await.unwrap().hit().1, "second");
    }
}

#[tokio::test]
async fn sixteen_clients_build_each_key_once_in_any_order() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let clients = (0..16).map(async |seed| {
        let (client, mut builds) = (Client::new(&sandbox), Vec::new());
        let mut keys = Vec::from_iter(0..20);
        fastrand::Rng::with_seed(seed).shuffle(&mut keys);
        for key in keys {
            let (code, payload) = (key.to_string(), noise(key, 1 + key as usize * 4000));
            match client.get(&code).await {
                Got::Lease(lease) => {
                    builds.push(key);
                    client.finish(lease.id, &code, &payload).await.unwrap();
                }
                got => assert!(got.hit().1 == payload),
            }
        }
        builds
    });
    let mut builds = join_all(clients).await.concat();
    builds.sort();
    assert_eq!(builds, Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_slow_holder_keeps_its_lease_and_holds_up_no_other_key() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&[HASTE]);
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    client.keep(lease.id);
    let waiter = client.queue("a").await;
    let mut watcher = client.cache().get(request("a")).await.unwrap().into_inner();
    let first = watcher.message().await.unwrap().unwrap().reply;
    assert_eq!(first, Some(Reply::KeepAlive(KeepAlive {})));
    drop(watcher);
    eventually("the one who left is forgotten", async || client.stats().await.waiters == 1).await;
    client.get("b").await.lease();
    assert_eq!(client.read("a").await, None);

    sleep(PAST_EXPIRY).await;
    client.finish(lease.id, "a", &"first".into()).await.unwrap();
    assert!(waiter.await.unwrap().hit().0.waited);
    assert_eq!(client.counters().await.waits, 1);
}

#[tokio::test]
async fn a_waiter_takes_over_when_the_holders_stream_closes() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    client.keep(lease.id);
    let waiters = three_waiters(&client).await;
    drop(lease);
    one_takes_over(&client, waiters).await;
}

#[tokio::test]
async fn a_waiter_takes_over_when_the_holder_dies_and_its_socket_lives_on() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let (holder, client) = (User::same(&sandbox), Client::new(&sandbox));
    let lease = holder.get("a").await.lease();
    holder.keep(lease.id);
    let waiters = three_waiters(&client).await;
    holder.process.signal(Signal::KILL);
    one_takes_over(&client, waiters).await;
}

#[tokio::test]
async fn a_frozen_holder_loses_its_lease_and_may_still_store() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&[HASTE]);
    let client = Client::new(&sandbox);
    let mut lease = client.get("a").await.lease();
    let renewing = client.keep(lease.id);
    let waiters = three_waiters(&client).await;
    renewing.abort();
    one_takes_over(&client, waiters).await;
    assert_eq!(lease.stream.message().await.unwrap(), None);
    assert_eq!(code(client.cache().renew(RenewRequest { lease: lease.id }).await), Code::NotFound);
    client.finish(lease.id, "a", &"late".into()).await.unwrap();
}

#[tokio::test]
async fn a_living_holder_loses_its_lease_at_the_limit() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&["--max-lease", "400ms"]);
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    client.keep(lease.id);
    client.get("a").await.lease();
    assert!(daemon.log().contains("--max-lease"));
}

#[tokio::test]
async fn a_daemon_that_was_frozen_does_not_blame_the_holder() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&[HASTE, "--max-lease", "1400ms"]);
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    daemon.freeze();
    sleep(PAST_EXPIRY).await;
    daemon.thaw();
    sleep(Duration::from_millis(60)).await;
    client.cache().renew(RenewRequest { lease: lease.id }).await.unwrap();
}

#[tokio::test]
async fn a_build_without_a_result_releases_all_waiters_together() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&["--max-size", "1MiB"]);
    let client = Client::new(&sandbox);
    let bypass = Bypass { reason: "time-macro".into(), detail: "__TIME__".into(), micros: 0 };
    for ending in ["bypass", "build-failed", "too-large"] {
        let held = client.get("a").await.lease();
        let lease = held.id;
        client.keep(lease);
        let waiters = three_waiters(&client).await;
        if ending == "too-large" {
            let refused = client.finish(lease, "a", &noise(1, 2 << 20)).await;
            assert_eq!(code(refused), Code::ResourceExhausted);
        } else {
            let bypass = Some(bypass.clone()).filter(|_| ending == "bypass");
            client.cache().release(ReleaseRequest { lease, bypass }).await.unwrap();
        }
        for waiter in waiters {
            assert!(matches!(waiter.await.unwrap(), Got::Miss));
        }
        // A bypass corrects the holder's own miss. The others explain the waiters'.
        assert_eq!(
            client.explanations().await[if ending == "bypass" { 3 } else { 0 }].cause,
            ending
        );
    }
    let Counters { misses, bypasses, .. } = client.counters().await;
    assert_eq!((misses, bypasses), (11, [(bypass.reason, 1)].into()));
}
