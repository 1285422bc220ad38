//! Nothing from the store is served before it is checked.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jitcache_tests::{Daemon, Run, Sandbox};

use crate::node::{Node, binary, entry, key, request};
use crate::site::Site;

on_each_store!(
    a_bad_object_is_a_miss_with_a_reason_and_its_build_repairs_it,
    only_trusted_signatures_count,
    a_shared_daemon_needs_a_key_or_trusted_writers,
    a_damaged_version_or_a_lost_payload_is_mended,
    a_record_of_an_unknown_format_is_left_untouched,
);

fn only(site: &Site, code: &str, ending: &str) -> String {
    let mut names = site.names(ending);
    names.retain(|name| name.contains(&key(code)));
    assert_eq!(names.len(), 1, "{names:?}");
    names.remove(0)
}

#[track_caller]
fn assert_refused(node: &Node, code: &str, reason: &str) {
    let refused = node.remote().refused;
    node.share(code);
    assert!(node.why().contains(": remote ") && node.why().contains(reason), "{}", node.why());
    assert_eq!(node.remote().refused, refused + 1);
}

fn a_bad_object_is_a_miss_with_a_reason_and_its_build_repairs_it(site: Site) {
    let [signing, _] = site.keys(1);
    for (round, flags) in [&[][..], &["--signing-key-file", &signing]].into_iter().enumerate() {
        let [builder, victim, next] = [(); 3].map(|()| Node::new(&site, flags));
        let donor = format!("donor {round}");
        builder.share(&donor);
        let swap = |ending| site.read(&only(&site, &donor, ending));
        let flip = |mut bytes: Vec<u8>| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            Some(bytes)
        };
        let cut = |bytes: Vec<u8>| Some(bytes[..bytes.len() / 2].to_vec());
        let bomb = zstd::encode_all(&vec![0; 4 << 20][..], 3).unwrap();
        type Change<'a> = &'a dyn Fn(Vec<u8>) -> Option<Vec<u8>>;
        let cases: [(&str, Change, &str); 11] = [
            (".records", &flip, "record is altered"),
            (".records", &cut, "record is altered or cut short"),
            (".records", &|_| Some(Vec::new()), "record is altered or cut short"),
            (".records", &|_| Some(vec![b'j'; 4 << 20]), "record is altered"),
            (".records", &|_| Some(swap(".records")), "made for another key"),
            (".zst", &flip, "content is altered"),
            (".zst", &cut, "content is altered or cut short"),
            (".zst", &|_| Some(swap(".zst")), "content is altered"),
            (".zst", &|_| Some(bomb.clone()), "content is altered"),
            (".zst", &|bytes| Some(bytes.repeat(1000)), "larger than its record says"),
            (".zst", &|_| None, "content is missing"),
        ];
        for (index, (ending, change, reason)) in cases.into_iter().enumerate() {
            let code = format!("case {round}{index}");
            builder.share(&code);
            let name = only(&site, &code, ending);
            match change(site.read(&name)) {
                Some(bytes) => site.write(&name, bytes),
                None => site.delete(&name),
            }
            assert_refused(&victim, &code, reason);
            assert_eq!(next.hit(&request(&code)), binary(&code));
        }
    }
}

fn only_trusted_signatures_count(site: Site) {
    let [[ours, our_public], [theirs, _], [_, spare]] = [1, 2, 3].map(|seed| site.keys(seed));
    let both = [spare, our_public].map(|file| fs::read(file).unwrap()).concat();
    let trusted = site.sandbox.write("trusted.pem", both).display().to_string();
    Node::new(&site, &[]).share("unsigned");
    Node::new(&site, &["--signing-key-file", &theirs]).share("foreign");
    let signer = Node::new(&site, &["--signing-key-file", &ours]);
    ["good", "forged", "moved"].into_iter().for_each(|code| signer.share(code));

    let forged = only(&site, "forged", ".records");
    let mut record = site.read(&forged);
    *record.iter_mut().nth_back(40).unwrap() ^= 1;
    site.write(&forged, record);
    for name in [".records", ".zst"].map(|ending| only(&site, "moved", ending)) {
        let own = name.split('/').nth(1).unwrap();
        site.write(&name.replace(own, "published"), site.read(&name));
        site.delete(&name);
    }

    let mut sandbox = site.admit(Sandbox::new());
    sandbox.set("JITCACHE_TRUSTED_KEYS_FILE", &trusted);
    let personal = Node::within(sandbox, &["--remote", &site.url]);
    let flags = ["--shared", "--trust-remote-writers", "--trusted-keys-file", &trusted];
    for node in [personal, Node::new(&site, &flags)] {
        assert_eq!(node.hit(&request("good")), binary("good"));
        assert_refused(&node, "unsigned", "is not signed");
        assert_refused(&node, "foreign", "a key that is not trusted");
        assert_refused(&node, "forged", "has a wrong signature");
        assert_refused(&node, "moved", "made for another namespace");
        assert!(node.remote().read_only);
    }
}

fn a_shared_daemon_needs_a_key_or_trusted_writers(site: Site) {
    let group = rustix::process::getegid().as_raw().to_string();
    Node::new(&site, &["--shared", "--publishers", &group]).share("a");
    assert!(only(&site, "a", ".records").starts_with("v1/published/"));
    let trusting = Node::new(&site, &["--shared", "--trust-remote-writers"]);
    assert_eq!(trusting.hit(&request("a")), binary("a"));
    let wary = Node::new(&site, &["--shared"]);
    assert_refused(&wary, "a", "trusts no key");
    assert!(wary.daemon.stats().problems[0].remedy.contains("--trust-remote-writers"));
}

fn a_record_of_an_unknown_format_is_left_untouched(site: Site) {
    Node::new(&site, &[]).share("a");
    let (name, future) = (only(&site, "a", ".records"), b"jitcache records 2\nnew");
    site.write(&name, *future);
    let node = Node::new(&site, &[]);
    assert_refused(&node, "a", "unknown format 2");
    node.client().put(entry("a"), &binary("b")).unwrap();
    assert_eq!(node.flush(), 0);
    let pruned = node.jitcache(&["prune", "--max-size", "0", "--json"]).succeed().json();
    assert_eq!((&pruned["unknown"], &pruned["removed_objects"]), (&1.into(), &0.into()));
    assert_eq!(site.read(&name), future);
}

fn a_damaged_version_or_a_lost_payload_is_mended(site: Site) {
    let builder = Node::new(&site, &[]);
    ["version", "lost"].into_iter().for_each(|code| builder.share(code));
    let name = only(&site, "version", ".records");
    let mut record = site.read(&name);
    record["jitcache records ".len()] ^= 2;
    site.write(&name, record);
    assert_refused(&Node::new(&site, &[]), "version", "record is altered");

    site.delete(&only(&site, "lost", ".zst"));
    builder.jitcache(&["export", "all.bundle"]).succeed();
    builder.jitcache(&["import", "all.bundle"]).succeed();
    let reader = Node::new(&site, &[]);
    ["version", "lost"].into_iter().for_each(|it| assert_eq!(reader.hit(&request(it)), binary(it)));
}

#[test]
fn a_folder_that_was_prepared_for_its_group_is_open_to_it_and_never_to_others() {
    for (folder_mode, umask, expected) in [(0o2770, "077", 0o660), (0o2750, "000", 0o640)] {
        let (site, sandbox) = (Site::file().unwrap(), Sandbox::new());
        fs::set_permissions(site.folder(), fs::Permissions::from_mode(folder_mode)).unwrap();
        let (inner, mut command) = (sandbox.daemon_command(), sandbox.command("sh"));
        command.args(["-c", "umask $0 && exec \"$@\"", umask]).arg(inner.get_program());
        command.args(inner.get_args()).args(["--remote", &site.url]);
        let node = Node { daemon: Daemon::start(command, sandbox.socket()), sandbox };
        node.share("a");
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        let object = site.folder().join(only(&site, "a", ".records"));
        assert_eq!([mode(&object), mode(object.parent().unwrap())], [expected, expected | 0o110]);
    }
}

#[test]
fn a_wrong_setting_is_named_and_no_secret_is() {
    let (site, sandbox) = (Site::file().unwrap(), Sandbox::new());
    let [private, public] = site.keys(1);
    for (flags, expected) in [
        (&["--remote", "/shared/cache"][..], "file:///PATH"),
        (&["--remote", "s3://me:hunter2@bucket"], "AWS_ACCESS_KEY_ID"),
        (&["--remote", &site.url, "--signing-key-file", &public], "\"PRIVATE KEY\""),
        (&["--remote", &site.url, "--trusted-keys-file", &private], "\"PUBLIC KEY\""),
        (&["--remote", &site.url, "--trusted-keys-file", "absent"], "No such file"),
    ] {
        let output = sandbox.daemon_command().args(flags).finish();
        assert!(!output.status.success() && output.stderr.contains(expected), "{output}");
        assert!(!output.stderr.contains("hunter2"));
    }
}
