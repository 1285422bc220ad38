//! Files and objects are no more open, and hold no more, than they must.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jitcache_tests::{Run, files_under, need};

use crate::machine::{Machine, using};
use crate::site::Site;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn holds(folder: &Path, bytes: &[u8]) -> bool {
    // The index's files come and go.
    files_under(folder)
        .iter()
        .any(|it| memchr::memmem::find(&fs::read(it).unwrap_or_default(), bytes).is_some())
}

#[test]
fn an_export_keeps_its_files_mode() {
    let machine = need!(Machine::new());
    for before in [0o600, 0o640] {
        let bundle = machine.write("all.bundle", "");
        fs::set_permissions(&bundle, Permissions::from_mode(before)).unwrap();
        machine.jitcache(&["export"]).arg(&bundle).succeed();
        assert_eq!(mode(&bundle), before);
    }
}

#[test]
fn a_plain_folders_objects_are_private_even_under_a_default_acl() {
    for has_acl in [false, true] {
        let (site, machine) = (Site::file().unwrap(), need!(Machine::new()));
        fs::set_permissions(site.folder(), Permissions::from_mode(0o755)).unwrap();
        if has_acl {
            // The kernel's form of `setfacl -d -m u::rwx,g::rwx,o::rx`.
            let entry = |(tag, rights)| [tag, 0, rights, 0, 255, 255, 255, 255];
            let acl = [&[2, 0, 0, 0], [(1, 7), (4, 7), (32, 5)].map(entry).as_flattened()].concat();
            let flags = rustix::fs::XattrFlags::empty();
            let set = rustix::fs::setxattr(site.folder(), "system.posix_acl_default", &acl, flags);
            need!(set.ok().or_else(|| jitcache_tests::toolchain::missing("/tmp has no ACLs")));
        }
        machine.builds(&using(&site), "kernel:0:1:1");
        let files = files_under(&site.folder());
        assert_eq!(
            Vec::from_iter(files.iter().map(|it| [mode(it), mode(it.parent().unwrap())])),
            [[0o600, 0o700]; 2]
        );
    }
}

#[test]
fn no_option_or_name_reaches_the_store_and_a_download_has_them_all() {
    let (site, [builder, reader]) =
        (Site::file().unwrap(), [need!(Machine::new()), need!(Machine::new())]);
    let shown = [builder, reader].map(|machine| {
        machine.builds(&using(&site), "kernel:0:1:1");
        let key = machine.jitcache(&["ls", "--json"]).succeed().json()[0]["key"].clone();
        machine.jitcache(&["show", "--json", key.as_str().unwrap()]).succeed().json()[0].clone()
    });
    for field in ["program", "fields", "build_micros"] {
        assert_eq!(shown[0][field], shown[1][field]);
    }
    for text in [shown[0]["program"].as_str().unwrap(), "job/build", "sleep"] {
        assert!(!holds(&site.folder(), text.as_bytes()), "{text}");
    }
}

#[test]
fn cleared_entries_leave_the_disk() {
    let machine = need!(Machine::new());
    let store = machine.path("home/.cache/jitcache");
    // After a restart they are in a table, and before it in the log.
    for restarts in [false, true] {
        machine.builds(&Vec::new(), "kernel:0:50:0");
        if restarts {
            machine.jitcache(&["stop"]).succeed();
        }
        machine.jitcache(&["export", "all.bundle"]).succeed();
        // The half of a binary that does not compress stands in a bundle as it is.
        let sample = fs::read(machine.path("work/all.bundle")).unwrap()[2000..2016].to_vec();
        assert!(holds(&store, &sample));
        machine.jitcache(&["clear"]).succeed();
        assert!(!holds(&store, &sample));
    }
}
