//! A job's settings are its own, whichever job started the daemon.

use jitcache_tests::minio::job;
use jitcache_tests::{Run, Sandbox, need, product, wait_until};

use crate::machine::{Machine, keys, using, with};
use crate::site::Site;

fn sites() -> [Site; 2] {
    [(); 2].map(|()| Site::file().unwrap())
}

#[test]
fn each_jobs_builds_go_to_its_own_store_or_none() {
    let (machine, [a, b]) = (need!(Machine::new()), sites());
    machine.builds(&using(&a), "first:0:1:1");
    machine.builds(&using(&b), "second:0:2:1");
    machine.builds(&Vec::new(), "private:0:4:1");
    machine.builds(&with(&using(&a), "JITCACHE_REMOTE_READ_ONLY", "1"), "reader:0:8:1");
    let together = [(&a, "one:0:16:5"), (&b, "other:0:32:5")];
    for mut job in together.map(|(site, builds)| machine.job(&using(site), builds).start()) {
        job.wait().success();
    }
    machine.jitcache(&["stop"]).succeed();
    assert_eq!([keys(&a), keys(&b)], [1 + 16, 2 + 32]);
}

#[test]
fn a_program_under_env_has_the_settings_that_it_is_given_later() {
    let (machine, [a, b]) = (need!(Machine::new()), sites());
    let shell = machine.ask(&using(&a), &["env", "--json"]).succeed().json();
    let shell = shell.as_object().unwrap().iter().map(|(name, it)| (name, it.as_str().unwrap()));
    let mut program = machine.command(job::program());
    program.arg(product::shim()).arg("kernel:0:3:1").envs(shell).envs(using(&b)).succeed();
    machine.jitcache(&["stop"]).succeed();
    assert_eq!([keys(&a), keys(&b)], [0, 3]);
}

/// As the user's systemd unit starts it.
#[test]
fn a_daemon_that_no_job_started_takes_a_jobs_store() {
    let (machine, site) = (Machine(Sandbox::new()), Site::file().unwrap());
    let mut daemon = machine.daemon();
    machine.builds(&using(&site), "kernel:0:2:1");
    daemon.terminate();
    assert_eq!(keys(&site), 2);
}

#[test]
fn a_download_serves_only_jobs_that_would_have_accepted_it() {
    let [a, b] = sites();
    let [_, trusted] = a.keys(1);
    let wary = with(&using(&a), "JITCACHE_TRUSTED_KEYS_FILE", &trusted);
    let (stranger, machine) = (need!(Machine::new()), need!(Machine::new()));
    for (name, job) in [("keys", wary), ("elsewhere", using(&b)), ("nowhere", Vec::new())] {
        stranger.gets(&using(&a), name, 'x');
        assert_eq!(machine.gets(&using(&a), name, 'y'), 'x');
        assert_eq!(machine.gets(&job, name, 'y'), 'y', "{name}");
    }
    assert_eq!(machine.jitcache(&["why", "--json"]).succeed().json()[0]["cause"], "untrusted");
}

#[test]
fn an_unsigned_import_serves_no_job_with_trusted_keys() {
    let (maker, machine, site) =
        (need!(Machine::new()), need!(Machine::new()), Site::file().unwrap());
    let ([private, public], bundle) = (site.keys(1), maker.path("all.bundle"));
    let wary = with(&Vec::new(), "JITCACHE_TRUSTED_KEYS_FILE", &public);
    maker.gets(&Vec::new(), "kernel", 'x');
    for (flags, expected) in [(&[][..], 'y'), (&["--signing-key-file", &private], 'x')] {
        maker.jitcache(&["export"]).arg(&bundle).args(flags).succeed();
        machine.jitcache(&["import"]).arg(&bundle).succeed();
        let export = machine.ask(&wary, &["export", "/dev/null", "--json"]).succeed();
        assert_eq!(export.json()["entries"], u8::from(expected == 'x'));
        assert_eq!(export.stderr.contains("left out 1 entry"), expected == 'y', "{export}");
        assert_eq!(machine.gets(&wary, "kernel", 'y'), expected);
    }
}

#[test]
fn a_pending_upload_keeps_its_store_and_its_key_across_a_restart() {
    let (machine, [mut a, b]) = (need!(Machine::new()), sites());
    let [private, public] = b.keys(1);
    let signed = with(&using(&a), "JITCACHE_SIGNING_KEY_FILE", &private);
    a.stop();
    machine.job(&signed, "kernel:0:3:1").succeed();
    machine.jitcache(&["stop"]).succeed();
    a.start();
    machine.builds(&using(&b), "other:0:1:1");
    machine.ask(&using(&a), &["run", "true"]).succeed();
    assert_eq!([keys(&a), keys(&b)], [0, 1]);
    machine.ask(&signed, &["run", "true"]).succeed();
    let wary = with(&using(&a), "JITCACHE_TRUSTED_KEYS_FILE", &public);
    assert_eq!(need!(Machine::new()).builds(&wary, "kernel:0:3:1"), 0);
}

#[test]
fn a_store_gets_the_hits_that_were_built_before_it_was_set() {
    let (machine, site) = (need!(Machine::new()), Site::file().unwrap());
    assert_eq!(machine.builds(&Vec::new(), "used:0:20:1 unused:0:5:1"), 25);
    assert_eq!(
        machine.builds(&with(&using(&site), "JITCACHE_MODE", "read-only"), "unused:0:5:1"),
        0
    );
    assert_eq!(machine.builds(&using(&site), "used:0:20:1"), 0);
    assert_eq!(keys(&site), 20);
}

#[test]
fn a_shared_daemon_follows_what_is_stricter_and_says_what_it_cannot() {
    let (machine, [a, b]) = (Machine(Sandbox::new()), sites());
    let [private, public] = a.keys(1);
    need!(Machine::new()).gets(&using(&a), "unsigned", 'x');
    let mut daemon = machine.daemon_with(&[
        "--shared",
        "--trust-remote-writers",
        "--remote-patience=2min",
        "--remote",
        &a.url,
    ]);
    let plain = Vec::new();
    assert_eq!(machine.gets(&plain, "unsigned", 'y'), 'x');
    assert_eq!(
        machine.gets(&with(&plain, "JITCACHE_TRUSTED_KEYS_FILE", &public), "unsigned", 'y'),
        'y'
    );
    machine.builds(&with(&plain, "JITCACHE_REMOTE_READ_ONLY", "1"), "reader:0:2:1");
    for (job, name) in [
        (using(&b), "JITCACHE_REMOTE"),
        (with(&plain, "JITCACHE_SIGNING_KEY_FILE", &private), "JITCACHE_SIGNING_KEY_FILE"),
    ] {
        let run = machine.job(&job, &format!("{name}:0:4:1")).succeed();
        let doctor =
            machine.ask(&job, &["doctor"]).env("OCL_ICD_VENDORS", machine.path("work")).finish();
        assert!(run.stderr.contains(name) && !doctor.status.success(), "{run}\n{doctor}");
    }
    machine.builds(&using(&a), "same:0:8:1");
    wait_until("the uploads have arrived", || daemon.stats().remote.unwrap().pending_uploads == 0);
    daemon.terminate();
    assert_eq!([keys(&a), keys(&b)], [1 + 8, 0]);
}

#[test]
fn a_bad_setting_is_named_and_local_caching_goes_on() {
    let machine = need!(Machine::new());
    let mut store = with(&Vec::new(), "JITCACHE_REMOTE", "s3://bucket");
    for (name, value) in [
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
    ] {
        store = with(&store, name, value);
    }
    for (name, value) in [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_SESSION_TOKEN", "two\nlines"),
        ("JITCACHE_REMOTE", "/shared/cache"),
        ("JITCACHE_TRUSTED_KEYS_FILE", "absent.pem"),
    ] {
        let job = with(&store, name, value);
        for builds in [1, 0] {
            let run = machine.job(&job, &format!("{name}:0:1:1")).succeed();
            assert!(run.stderr.contains(name) && run.stdout.lines().count() == builds, "{run}");
        }
        let doctor = machine.ask(&job, &["doctor"]).finish();
        assert!(
            doctor.stdout.lines().any(|it| it.starts_with("ERROR") && it.contains(name)),
            "{doctor}"
        );
    }
}
