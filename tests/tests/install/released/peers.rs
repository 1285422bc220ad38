//! Today's client beside a release's daemon, and a release's client beside today's daemon.

use jitcache_tests::released::SECOND;
use jitcache_tests::{Run, need};

use super::site::Age::{New, Old};
use super::site::{Kind, Site};

#[test]
fn a_daemon_of_another_protocol_is_named_left_alone_and_can_be_stopped() {
    let mut site = need!(Site::new(SECOND));
    site.new_node(Old, &[]);
    assert!(!site.hits(New, Kind::Spirv) && !site.hits(New, Kind::Spirv));
    assert_eq!(site.rig.daemon.stats().counters.unwrap().misses, 0);

    let mut run = site.jitcache(New, &["run", "--summary", "--"]);
    let run = run.args(site.command(New, Kind::Spirv).get_args().skip(2)).succeed();
    let doctor = site.jitcache(New, &["doctor"]).finish();
    assert_eq!(doctor.status.code(), Some(1));
    for said in [run.stderr, doctor.stdout] {
        assert!(said.contains("another release") && said.contains("jitcache stop"), "{said}");
    }
    site.jitcache(New, &["stop"]).succeed();
    site.rig.daemon.process.wait().success();
}

/// A package can be upgraded under running jobs.
#[test]
fn a_releases_program_goes_on_with_todays_daemon() {
    let site = need!(Site::new(SECOND));
    assert!(!site.hits(Old, Kind::Spirv) && site.hits(Old, Kind::Spirv));
}
