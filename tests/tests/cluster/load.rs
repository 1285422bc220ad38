//! One node's requests, which `docs/cluster.md` works out a store's load from.
//!
//! | Job | Requests |
//! |---|---|
//! | local hits | 1 PUT of use marks |
//! | warm, 100 keys | 8 reads and 1 PUT |
//! | warm, 2,000 keys | also a page of the listing for each 500 keys, and a pack for each 1,024 |
//! | warm, in a namespace too large to list | also 1 GET for each key, in parallel |
//! | a payload of over 256 KiB compressed | also 1 GET, in parallel up to 4 MiB |
//! | cold | 2 PUTs for each key (and 1 or 2 GETs if it is unknown), the listings, and about 10 PUTs of packs and hints |
//! | a build with a lease | also 4 GETs, 1 PUT for each 2 s, and a DELETE |
//! | a waiting node | 5 GETs, a refused PUT, and its polls: 12.5 in the first 10 s, then 0.65 a second |
//!
//! | Documented requests a second | 10,000 nodes start that warm job at once | Nodes that can wait for one build |
//! |---|---|---|
//! | Amazon S3: 5,500 reads for a prefix | 15 s | 8,500 |
//! | Google: at first 5,000 reads for a bucket | 16 s | 7,700 |
//! | Azure: 500 for a blob | 20 s | 770 |

use std::thread;
use std::time::Duration;

use jitcache_client::Reply;
use jitcache_proto::v1::{GetRequest, get_request::Mode};
use jitcache_tests::need;

use crate::leases::after_waiting;
use crate::node::{Node, binary, entry, request};
use crate::site::Site;

const LOOK: [&str; 2] = ["GET records"; 2];

#[test]
fn requests_for_a_miss_a_hit_and_a_wait() {
    let site = need!(Site::s3());
    let [builder, reader, waiter] = [(); 3].map(|()| Node::new(&site, &[]));
    // Renewals and polls depend on the time that a build takes.
    let requests = || {
        let mut requests = site.relay().take_requests();
        requests.retain(|request| !["GET lease", "LIST", "GET hint"].contains(&&request[..]));
        requests
    };
    let lease = builder.lease(&request("a"));
    assert_eq!(requests()[..5], [&LOOK[..], &["PUT lease"], &LOOK].concat());

    let end = || {
        let mut seen = Vec::new();
        jitcache_tests::wait_until("it polls", || {
            seen.extend(site.relay().take_requests());
            seen.iter().any(|request| request == "GET lease")
        });
        assert_eq!(seen.iter().filter(|request| *request == "GET records").count(), 2);
        lease.put(entry("a"), &binary("a")).unwrap();
    };
    assert_eq!(after_waiting(&[waiter], end, |reply| matches!(reply, Reply::Hit(_))), [true]);
    builder.flush();
    let mut upload_and_fetch = requests();
    upload_and_fetch.retain(|request| request != "PUT lease" && request != "GET records");
    assert_eq!(upload_and_fetch, ["PUT zst", "PUT records", "DELETE", "GET zst"]);

    thread::scope(|scope| {
        for mode in [Mode::Normal, Mode::ReadOnly].repeat(8) {
            let reader = &reader;
            scope.spawn(move || reader.hit(&GetRequest { mode: mode.into(), ..request("a") }));
        }
    });
    assert_eq!(requests(), [&LOOK[..], &["GET zst"]].concat());
    reader.hit(&request("a"));
    assert_eq!(requests(), [""; 0]);
}

#[test]
#[ignore = "long suite"]
fn requests_of_waiting_nodes_over_time() {
    let site = need!(Site::s3());
    let [builder, waiters @ ..] = [(); 9].map(|()| Node::new(&site, &[]));
    let lease = builder.lease(&request("a"));
    let end = || {
        let polls = [10, 30].map(|seconds| {
            thread::sleep(Duration::from_secs(seconds));
            let requests = site.relay().take_requests();
            let count = |name| requests.iter().filter(|request| *request == name).count();
            let (polls, puts) = (count("GET lease") as f64 / 8.0, count("PUT lease"));
            println!("in {seconds} s: {polls} polls for each waiter, {puts} lease writes in all");
            polls
        });
        assert!(polls[0] < 20.0 && polls[1] < 25.0, "{polls:?}");
        lease.put(entry("a"), &binary("a")).unwrap();
    };
    assert_eq!(after_waiting(&waiters, end, |reply| matches!(reply, Reply::Hit(_))), [true; 8]);
}
