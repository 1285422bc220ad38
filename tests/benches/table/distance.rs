//! A remote store at a distance: MinIO behind a relay that delays each request. Every job is a whole
//! `jitcache run` on a new node, with default settings. Its builds sleep.

use std::{fs, thread, time::Duration};

use jitcache_proto::Digest;
use jitcache_tests::{
    Process, Run, Sandbox, Signal,
    minio::{self, Fault, Relay, job},
    personal,
    released::Version,
    wait_until,
};

use crate::{
    measure::{Samples, interleave, seconds},
    report::{Report, Target},
};

pub struct Site {
    server: Process,
    relay: Relay,
    url: String,
    _sandbox: Sandbox,
}

/// A job's time, and its real builds.
struct Ran {
    seconds: f64,
    builds: Vec<String>,
}

impl Site {
    pub fn at(delay: u64) -> Self {
        let sandbox = Sandbox::new();
        let (server, address) = minio::start(&sandbox).expect("MinIO");
        let relay = Relay::to(address);
        relay.inject(Fault::Delay(Duration::from_millis(delay)));
        Self { server, relay, url: "s3://bucket/site".into(), _sandbox: sandbox }
    }

    pub fn node(&self) -> Sandbox {
        let mut node = personal::sandbox().expect("no system daemon");
        minio::admit(node.set("JITCACHE_REMOTE", &self.url), self.relay.address);
        node
    }

    fn run(&self, builds: &str) -> Ran {
        run(&self.node(), builds)
    }

    /// The real builds of eight nodes.
    fn run_eight(&self, apart: Duration, builds: &str) -> Vec<String> {
        thread::scope(|scope| {
            let nodes = [0, 1, 2, 3, 4, 5, 6, 7].map(|number| {
                scope.spawn(move || (thread::sleep(apart * number), self.run(builds)).1)
            });
            nodes.into_iter().flat_map(|node| node.join().unwrap().builds).collect()
        })
    }
}

fn run(node: &Sandbox, builds: &str) -> Ran {
    let (mut command, mut lines) = (job::cached(&Version::today(), node, builds), Vec::new());
    let seconds = seconds(|| lines = command.output().unwrap().stdout);
    Ran { seconds, builds: String::from_utf8(lines).unwrap().lines().map(Into::into).collect() }
}

fn uncached(builds: &str) -> f64 {
    let node = Sandbox::new();
    crate::measure::wall(&mut job::uncached(&node, builds))
}

/// One node after another.
pub fn near_and_far(report: &mut Report) {
    for (case, builds, delay) in
        [("100 builds of 0.15 s", "a:0:100:150", 100), ("2,000 builds of 10 ms", "a:0:2000:10", 30)]
    {
        let mut next = Vec::new();
        let cold = || {
            let site = Site::at(delay);
            let (cold, warm) = (site.run(builds), site.run(builds));
            assert_eq!(warm.builds, [""; 0], "the next node compiled");
            next.push(warm.seconds);
            cold.seconds
        };
        let (samples, case) =
            (interleave(3, cold, || uncached(builds)), format!("{case}, store at {delay} ms"));
        report.row(&format!("{case}, cold"), "no cache", Target::AtMost(1.15), samples);
        report.cost(&format!("{case}, next node"), next);
    }
    let site = Site::at(100);
    site.run("a:0:20:500");
    let turns = Vec::from_iter((10..20).map(|it| format!("b:{it}:1:500 a:{it}:1:500")));
    let missed = site.run(&turns.join(" ")).builds.iter().filter(|it| it.starts_with('a')).count();
    report.bound(
        "A job that shares half its builds, at 100 ms",
        missed as f64,
        0.0,
        "shared ones built",
    );
}

/// Nodes side by side.
pub fn crowd(report: &mut Report) {
    let builds = Site::at(100).run_eight(Duration::ZERO, "a:0:10:3000").len();
    report.bound("8 cold nodes, 10 builds of 3 s, at 100 ms", builds as f64, 12.0, "compiles");
    let builds = Site::at(100).run_eight(Duration::from_secs(2), "a:0:200:10 long:0:1:20000");
    let long = builds.iter().filter(|it| it.starts_with("long")).count();
    let case = "8 cold nodes 2 s apart, 200 builds of 10 ms and one of 20 s, at 100 ms";
    report.bound(case, long as f64, 2.0, "long compiles");

    let site = Site::at(100);
    let victim = site.node();
    let mut holder = job::cached(&Version::today(), &victim, "together a:0:8:60000").start();
    holder.wait_for("it builds all", |holder| holder.stdout().lines().count() == 8);
    drop((victim, holder));
    let lost = site.run("a:0:8:500").seconds - uncached("a:0:8:500");
    report.bound("A node dies holding 8 leases, at 100 ms", lost * 1e3, 10_000.0, "ms lost");
}

/// A store in trouble, and a very large one.
pub fn trouble(report: &mut Report) {
    let (builds, mut site) = ("a:0:50:100", Site::at(30));
    let plain = uncached(builds);
    let mut cost =
        |case, ran: Ran| report.bound(case, (ran.seconds - plain) * 1e3, 2000.0, "ms lost");
    site.relay.inject(Fault::Refuse("", 503));
    cost("A failing store, 50 builds of 0.1 s", site.run(builds));
    site.relay.inject(Fault::None);
    site.server.signal(Signal::STOP);
    let node = site.node();
    cost("A frozen store", run(&node, builds));
    thread::sleep(Duration::from_secs(30));
    site.server.signal(Signal::CONT);
    let back = seconds(|| {
        wait_until("the store is used again", || {
            let remote = &personal::stats(&node)["remote"];
            remote["paused"] == false && remote["pending_uploads"] == 0
        });
    });
    site.server.signal(Signal::KILL);
    site.server.wait();
    cost("A stopped store", site.run(builds));
    report.bound("A store that was frozen for 30 s", back, 30.0, "s until it is used again");
}

/// A `file://` store whose one namespace has a million keys.
pub fn million(report: &mut Report) {
    let (site, builds) = (Sandbox::new(), "a:0:100:10");
    let node = |folder: &str| {
        let mut node = personal::sandbox().expect("no system daemon");
        node.set("JITCACHE_REMOTE", format!("file://{}", site.path(folder).display()));
        node
    };
    ["small", "large"].into_iter().for_each(|folder| drop(run(&node(folder), builds)));
    let namespace = site.path(format!("large/v1/uid-{}", rustix::process::geteuid().as_raw()));
    let mut original = site.path("none");
    for number in 0..1_000_000_u32 {
        let key = Digest::of(&number.to_le_bytes());
        let name = namespace.join(format!("{key:.2}/{key}.records"));
        // Links take no inodes.
        if number % 50_000 == 0 || fs::hard_link(&original, &name).is_err() {
            original = site.write(name, "");
        }
    }
    let mut peak = 0.0_f64;
    let mut start = |folder| {
        let node = node(folder);
        let ran = run(&node, builds);
        assert_eq!(ran.builds, [""; 0]);
        let status = fs::read_to_string(personal::daemons(&node)[0].join("status")).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        peak = peak.max(words.nth(1).unwrap().parse::<f64>().unwrap() / 1024.0);
        ran.seconds
    };
    let (ours, peer) = (0..9).map(|_| (start("large"), start("small"))).unzip();
    let case = "A new node's 100 hits, from a million remote keys";
    report.row(case, "from 100 keys", Target::None, Samples { ours, peer });
    report.bound("The daemon, with a million remote keys", peak, 256.0, "MiB");
}
