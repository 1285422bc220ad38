//! One client writes and another reads, with clients, daemons and nodes of either version.

use std::fs;

use jitcache_tests::{Run, need};

use super::site::Age::{self, New, Old};
use super::site::{KINDS, Kind, Site};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    OneDaemon,
    RemoteStore,
    Bundle,
}

/// A client and its daemon.
type Node = [Age; 2];

/// Nothing that the reader gets may be wrong. What an older peer cannot understand may miss.
fn exchange(way: Way, writer: Node, reader: Node) {
    let mut site = need!(Site::new());
    fs::create_dir(site.rig.path("remote")).unwrap();
    let url = format!("file://{}", site.rig.path("remote").display());
    let remote = ["--remote", &url, "--remote-patience", "2min"];
    let flags = if way == Way::RemoteStore { &remote[..] } else { &[] };
    let daemons_agree = way == Way::OneDaemon || writer[1] == Old || reader[1] == New;
    let is_understood = (writer[0] == Old && daemons_agree) || [writer, reader] == [[New; 2]; 2];

    site.new_node(writer[1], flags);
    for kind in KINDS {
        assert!(!site.hits(writer[0], kind));
    }
    if way == Way::Bundle {
        let keys = site.keys(writer[0]);
        site.jitcache(writer[0], &["export", "all.bundle"]).succeed();
        site.new_node(reader[1], flags);
        let import = site.jitcache(reader[0], &["import", "all.bundle"]).finish();
        if is_understood {
            import.success();
            assert_eq!(site.keys(reader[0]), keys);
        } else {
            assert!(import.status.success() || import.stderr.starts_with("jitcache"), "{import}");
        }
    } else if way == Way::RemoteStore {
        site.new_node(reader[1], flags);
    }

    // Between two clients of the release this is that release's own fault.
    if [writer[0], reader[0]] != [Old; 2] {
        site.swap_link_and_copy();
        assert!(!site.hits(reader[0], Kind::Source));
        site.swap_link_and_copy();
    }
    for kind in KINDS {
        let can_hit = kind != Kind::Source || writer[0] == reader[0];
        if can_hit && is_understood {
            assert!(site.hits(reader[0], kind), "{kind:?}\n{}", site.rig.daemon.explanations());
        } else if can_hit {
            site.hits(reader[0], kind);
        } else if reader[0] == New {
            assert!(!site.hits(New, kind), "the release's entry may be poisoned");
        }
    }
    assert_eq!(site.rig.daemon.stats().counters.unwrap().damaged, 0);
}

macro_rules! pairings {
    ($($(#[$attribute:meta])? $name:ident: $way:ident, $writer:expr, $reader:expr;)*) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            exchange(Way::$way, $writer, $reader);
        }
    )*};
}

pairings! {
    new_clients_of_an_old_daemon: OneDaemon, [New, Old], [New, Old];
    old_to_new_client_of_an_old_daemon: OneDaemon, [Old, Old], [New, Old];
    new_to_old_client_of_an_old_daemon: OneDaemon, [New, Old], [Old, Old];
    old_clients_of_a_new_daemon: OneDaemon, [Old, New], [Old, New];
    old_to_new_client_of_a_new_daemon: OneDaemon, [Old, New], [New, New];
    new_to_old_client_of_a_new_daemon: OneDaemon, [New, New], [Old, New];
    old_to_new_node: RemoteStore, [Old, Old], [New, New];
    new_to_old_node: RemoteStore, [New, New], [Old, Old];
    new_clients_through_an_old_node: RemoteStore, [New, New], [New, Old];
    old_bundle_to_new: Bundle, [Old, Old], [New, New];
    new_bundle_to_old: Bundle, [New, New], [Old, Old];
}

#[test]
#[ignore = "long suite"]
fn every_pairing_of_nodes() {
    let nodes = [[Old, Old], [Old, New], [New, Old], [New, New]];
    for way in [Way::RemoteStore, Way::Bundle] {
        for (writer, reader) in nodes.into_iter().flat_map(|writer| nodes.map(|it| (writer, it))) {
            println!("{way:?} from {writer:?} to {reader:?}");
            exchange(way, writer, reader);
        }
    }
}

#[test]
fn each_command_works_on_the_other_versions_daemon() {
    for (command, daemon) in [(Old, New), (New, Old)] {
        let mut site = need!(Site::new());
        site.new_node(daemon, &[]);
        site.hits(daemon, Kind::Source);
        let keys = site.keys(command);
        assert_eq!((keys.len(), &keys), (1, &site.keys(daemon)));
        assert_eq!(site.json(command, "stats")["misses"], 1);
        assert_eq!(site.json(command, "why")[0]["cause"], "new-code");
        for arguments in [&["show", &keys[0]][..], &["verify"], &["rm", &keys[0]], &["clear"]] {
            site.jitcache(command, arguments).succeed();
        }
        assert_eq!(site.rig.daemon.stats().entries, 0);
        site.jitcache(command, &["stop"]).succeed();
        site.rig.daemon.process.wait().success();
    }
}
