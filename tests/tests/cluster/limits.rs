//! Limits on time, memory and disk, and stores that lack a feature or a right.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use jitcache_client::{Artifact, Reply};
use jitcache_tests::minio::Fault;
use jitcache_tests::{
    Daemon, Run, Sandbox, Workload, files_under, need, personal, product, wait_until,
};

use crate::credentials::{mock, mock_bucket};
use crate::machine::{Machine, keys, using, with};
use crate::node::{Node, entry, request};
use crate::site::Site;

const MIB: u64 = 1 << 20;

#[test]
fn a_download_that_is_slower_than_the_build_is_given_up() {
    let site = need!(Site::s3());
    let job = with(&using(&site), "JOB_SIZE", &(24 * MIB).to_string());
    need!(Machine::new()).builds(&job, "large:0:1:1");
    site.relay().inject(Fault::Throttle(MIB as u32));
    let (machine, job) = (need!(Machine::new()), with(&job, "JITCACHE_REMOTE_PATIENCE", "3s"));
    assert_eq!(machine.builds(&job, "large:0:1:1"), 1);
    let why = machine.jitcache(&["why"]).succeed().stdout;
    assert!(why.contains("takes longer than the build"), "{why}");
}

#[test]
fn prune_outlasts_errors_and_needs_no_bulk_delete() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    machine.builds(&using(&site), "kernel:0:2:1");
    site.relay().inject(Fault::Refuse("", 503));
    site.relay().take_requests();
    let (mut prune, mut tries) =
        (machine.ask(&using(&site), &["prune", "--max-size", "0"]).start(), 0);
    prune.wait_for("it has tried five times", |_| {
        tries += site.relay().take_requests().len();
        tries >= 5
    });
    site.relay().inject(Fault::Refuse("BULK DELETE", 501));
    prune.wait().success();
    assert_eq!(keys(&site), 0);
}

#[test]
fn an_upload_in_parts_that_is_denied_is_named_and_waits_for_the_right() {
    let (site, machine) = (need!(Site::s3()), need!(Machine::new()));
    let job = with(&using(&site), "JOB_SIZE", &(12 * MIB).to_string());
    site.relay().inject(Fault::Refuse("POST", 403));
    machine.job(&job, "large:0:1:1").succeed();
    let doctor = machine.ask(&job, &["doctor"]).finish();
    assert!(doctor.stdout.contains("storage.multipartUploads"), "{doctor}");
    assert_eq!(
        machine.ask(&job, &["stats", "--json"]).succeed().json()["remote"]["pending_uploads"],
        0
    );
    site.relay().inject(Fault::None);
    machine.ask(&job, &["run", "true"]).succeed();
    assert_eq!(keys(&site), 1);
}

#[test]
fn a_folder_that_hangs_in_a_large_upload_leaves_local_hits_alone() {
    let (site, machine) = (Site::file().unwrap(), Machine(Sandbox::new()));
    let (stall, stalled) = (machine.write("stall", ""), machine.path("stalled"));
    let library = Workload::c("cluster/stalled_store.c").shared("stalled_store.so").build();
    // On one CPU, a single thread answers all requests.
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let (_, cpus) = status.split_once("Cpus_allowed_list:\t").unwrap();
    let mut command = machine.command("taskset");
    command.args(["-c", cpus.split(['-', ',', '\n']).next().unwrap()]).arg(product::jitcached());
    command.args(machine.daemon_command().get_args()).args(["--remote", &site.url]);
    command.env("LD_PRELOAD", library).env("STALL", &stall).env("STALLED", &stalled);
    let _daemon = Daemon::start(command, machine.socket());
    let job = with(&Vec::new(), "JOB_SIZE", &(12 * MIB).to_string());
    machine.job(&job, "large:0:1:1").succeed();
    wait_until("the upload hangs", || stalled.exists());
    assert_eq!(machine.builds(&job, "large:0:1:1"), 0);
    fs::remove_file(stall).unwrap();
    wait_until("the upload has arrived", || keys(&site) == 1);
}

#[test]
fn a_bucket_that_keeps_versions_is_warned_of() {
    let (url, _) = mock(|request| match request.split(' ').next() {
        Some("PUT" | "DELETE") => (200, "etag: \"1\"\r\nx-amz-version-id: 7\r\n", String::new()),
        _ if request.contains("list-type=") => (200, "", "<ListBucketResult/>".into()),
        _ => (404, "", String::new()),
    });
    let (machine, job) =
        (need!(Machine::new()), with(&mock_bucket(&url), "JITCACHE_REMOTE_PATIENCE", "2min"));
    machine.builds(&job, "kernel:0:1:1");
    let doctor = machine.ask(&job, &["doctor"]).succeed();
    assert!(doctor.stdout.contains("keeps old versions"), "{doctor}");
}

#[test]
#[ignore = "long suite"]
fn the_smallest_memory_limit_that_is_accepted_is_enough_for_full_packs() {
    let (site, machines) = (Site::file().unwrap(), [need!(Machine::new()), need!(Machine::new())]);
    let limited = |machine: &Machine, mib: u64, program| {
        let mut command = machine.command("prlimit");
        command.arg(format!("--as={}", mib * MIB)).arg(program);
        command
    };
    let is_accepted = |mib: &u64| {
        !limited(&machines[0], *mib, product::jitcached()).finish().stderr.contains("ulimit -v")
    };
    let least = (256..1024).step_by(2).find(is_accepted).unwrap();
    let job = with(&with(&using(&site), "JOB_SIZE", "255000"), "JOB_NOISE", "1");
    let job = with(&job, "JITCACHE_REMOTE_REFRESH", "5m");
    for (machine, builds) in machines.iter().zip([400, 0]) {
        limited(machine, least, product::jitcache())
            .args(["run", "true"])
            .envs(job.clone())
            .succeed();
        assert_eq!(machine.builds(&job, "kernel:0:400:10"), builds);
        let status = fs::read_to_string(personal::daemons(machine)[0].join("status")).unwrap();
        let peak = status.split_whitespace().skip_while(|word| *word != "VmPeak:").nth(1).unwrap();
        let peak = peak.parse::<u64>().unwrap() / 1024;
        println!("it took {peak} of {least} MiB");
        assert!(peak <= least * 3 / 4);
    }
    assert!(keys(&site) == 400 && site.names(".pack").len() > 1);
}

fn size_of_folder(folder: &Path) -> u64 {
    files_under(folder).iter().map(|file| file.metadata().map_or(0, |it| it.len())).sum()
}

/// The most that `folder` takes while `work` runs.
fn peak_size(folder: &Path, work: impl FnOnce() + Send) -> u64 {
    thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(work), 0);
        while !worker.is_finished() {
            peak = size_of_folder(folder).max(peak);
            thread::sleep(Duration::from_millis(100));
        }
        worker.join().unwrap();
        peak
    })
}

#[test]
#[ignore = "long suite"]
fn the_stores_folder_stays_within_a_tenth_of_its_limit() {
    let machine = Machine(Sandbox::new());
    let _daemon = machine.daemon_with(&["--max-size", "128MiB"]);
    // Payloads that live in the index, and then files that push those out.
    for (size, builds) in [("32000", "small:0:9000:0"), ("1000000", "large:0:200:0")] {
        let job = with(&with(&Vec::new(), "JOB_SIZE", size), "JOB_NOISE", "1");
        let peak = peak_size(&machine.store(), || _ = machine.job(&job, builds).succeed());
        println!("with {builds}, the folder took {:.1} MiB at most", peak as f64 / MIB as f64);
        assert!(peak <= 128 * MIB * 11 / 10 + MIB);
    }
}

#[test]
#[ignore = "long suite"]
fn memory_is_flat_in_the_second_half_of_a_soak() {
    const QUARTER: Duration = Duration::from_secs(30 * 60 / 4);
    let site = Site::file().unwrap();
    let nodes = [(); 2].map(|()| Node::new(&site, &["--max-size", "128MiB"]));
    let (mut random, clients) =
        (fastrand::Rng::with_seed(jitcache_tests::seed()), nodes.each_ref().map(Node::client));
    let resident = |node: &Node| {
        let sizes = fs::read_to_string(format!("/proc/{}/statm", node.daemon.pid())).unwrap();
        sizes.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
    };
    let (mut lookups, mut disk) = (0_u32, 0);
    let means = [(); 4].map(|()| {
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < QUARTER {
            // Enough to fill the pool and the block cache in the first half.
            for _ in 0..45 {
                lookups += 1;
                // Half are new, and the others are of the last few thousand.
                let code =
                    if random.bool() { lookups } else { lookups - random.u32(..lookups.min(4000)) }
                        .to_string();
                if let Reply::Lease(lease) =
                    clients[random.usize(..2)].get(&request(&code)).unwrap()
                {
                    let mut binary = vec![0; 1 + random.usize(..1 << random.clone().u8(12..19))];
                    random.fill(&mut binary);
                    lease.put(entry(&code), &Artifact::new(binary)).unwrap();
                }
            }
            samples.push(nodes.iter().map(resident).max().unwrap());
            disk = size_of_folder(&nodes[0].store()).max(disk);
            thread::sleep(Duration::from_secs(1));
        }
        samples.iter().sum::<u64>() / samples.len() as u64
    });
    println!(
        "{lookups} lookups; memory by quarter: {:?} MiB; disk: {} MiB",
        means.map(|it| it / MIB),
        disk / MIB
    );
    assert!(means[3] <= means[2] + means[2] / 20 && disk <= 128 * MIB * 11 / 10);
    wait_until("the uploads have arrived", || {
        nodes.iter().all(|node| node.remote().pending_uploads == 0)
    });
}
