//! A short run of the daemon's own simulation, with real daemons, jobs and MinIO.

use jitcache_tests::minio::Fault;
use jitcache_tests::{Run, Signal, need, personal, wait_until};
use rustix::process::{Pid, kill_process};

use crate::machine::{Machine, using, with};
use crate::site::Site;

struct Build {
    name: &'static str,
    node: usize,
    /// The stores of the jobs that used it, each with whether that job signed.
    shared: Vec<(usize, bool)>,
    /// The same for the jobs that replaced it, and whose uploads arrived.
    replaced: Vec<(usize, bool)>,
}

#[test]
#[ignore = "long suite"]
fn random_jobs_with_errors_and_kills_keep_to_their_settings() {
    let (site, mut random) = (need!(Site::s3()), fastrand::Rng::with_seed(jitcache_tests::seed()));
    let (nodes, [key, _]) = ([(); 3].map(|()| Machine::new().unwrap()), site.keys(1));
    let settings = |store: Option<usize>, signs: bool| {
        let job = store.map_or(Vec::new(), |it| {
            with(&using(&site), "JITCACHE_REMOTE", &format!("{}/{it}", site.url))
        });
        if signs { with(&job, "JITCACHE_SIGNING_KEY_FILE", &key) } else { job }
    };
    let (mut builds, letter) =
        (Vec::<Build>::new(), |number: usize| char::from(b'!' + number as u8));
    let (mut shared_hits, mut accepted) = (0, Vec::new());
    for _ in 0..90 {
        let (node, name) = (random.usize(..3), random.choice(["one", "two", "three"]).unwrap());
        let (store, signs) =
            (random.choice([None, Some(0), Some(0), Some(1)]).unwrap(), random.u8(..3) == 0);
        let [is_rebuild, is_failing, is_killed] = [6, 6, 8].map(|odds| random.u8(..odds) == 0);
        site.relay().inject(if is_failing { Fault::Refuse("PUT", 503) } else { Fault::None });
        let job = with(
            &settings(store, signs),
            "JITCACHE_MODE",
            if is_rebuild { "rebuild" } else { "normal" },
        );
        let number = usize::from(nodes[node].gets(&job, name, letter(builds.len())) as u8 - b'!');
        if number == builds.len() {
            let ours = store.filter(|_| is_rebuild && !is_failing).map(|store| (store, signs));
            builds.iter_mut().filter(|it| it.name == name).for_each(|it| it.replaced.extend(ours));
            builds.push(Build { name, node, shared: Vec::new(), replaced: Vec::new() });
        }
        let trusts = |writer: &(usize, bool)| Some(writer.0) == store && (writer.1 || !signs);
        let build = &mut builds[number];
        assert!(
            build.name == name && (build.node == node || build.shared.iter().any(trusts)),
            "build {number} is foreign"
        );
        assert!(!build.replaced.iter().any(trusts), "build {number} is back");
        shared_hits += usize::from(build.node != node);
        build.shared.extend(store.map(|store| (store, signs)));
        accepted.extend(store.map(|store| (node, store, signs)));
        if is_killed {
            let pid = personal::stats(&nodes[node])["pid"].as_i64().unwrap();
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
            wait_until("it is dead", || personal::daemons(&nodes[node]).is_empty());
        }
    }
    site.relay().inject(Fault::None);
    accepted.sort();
    accepted.dedup();
    for (node, store, signs) in accepted {
        assert_eq!(
            nodes[node].ask(&settings(Some(store), signs), &["run", "true"]).succeed().stderr,
            ""
        );
    }
    let contents = site.names(".zst");
    for name in &contents {
        let number = usize::from(zstd::decode_all(&site.read(name)[..]).unwrap()[8191] - b'!');
        assert!(
            builds[number].shared.iter().any(|it| name.starts_with(&format!("{}/", it.0))),
            "{name}"
        );
    }
    println!(
        "{} builds, {} uploads, {shared_hits} hits from other nodes",
        builds.len(),
        contents.len()
    );
    assert!(shared_hits > 0 && !contents.is_empty());
}
