//! The C API's lookup and ticket.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use jitcache_tests::{Rig, Run, Sandbox, Workload, product};

fn rig() -> Rig {
    let rig = Rig::new(Sandbox::new());
    let tool = rig.write("work/made/bin/tool", "a program");
    fs::set_permissions(tool, fs::Permissions::from_mode(0o750)).unwrap();
    rig.write("work/v.h", "1");
    rig
}

fn steps(rig: &Rig, action: &str, code: &str) -> Command {
    let include = product::checkout().join("runtime-shim/shim/include");
    let program =
        Workload::c("embedding/tickets.c").arg("-I").arg(include).args(["-ljitcache", "-pthread"]);
    let mut command =
        rig.command(program.library_folder(product::shim().parent().unwrap()).build());
    command.args([action, code]);
    command
}

#[test]
fn parts_and_files_come_back_while_the_observations_hold() {
    let rig = rig();
    let build = |code, setting| steps(&rig, "build", code).env("SETTING", setting).succeed().stdout;
    assert_eq!([build("a", "x"), build("b", "x")], ["built a\n", "hit a\n"]);
    let restored = rig.path("work/restored/bin/tool");
    assert_eq!(fs::read_to_string(&restored).unwrap(), "a program");
    assert_eq!(fs::metadata(restored).unwrap().permissions().mode() & 0o777, 0o750);

    assert_eq!(build("c", "y"), "built c\n");
    rig.write("work/v.h", "2");
    assert_eq!(build("d", "x"), "built d\n");
    rig.write("work/v.h", "1");
    assert_eq!([build("e", "x"), build("e", "y")], ["hit a\n", "hit c\n"]);
}

#[test]
fn an_audit_compares_the_stable_parts() {
    let rig = rig();
    steps(&rig, "build", "a").succeed();
    rig.write("work/made/bin/tool", "not stable");
    for (code, mismatches) in [("a", 0), ("b", 1)] {
        let audit = steps(&rig, "build", code).env("JITCACHE_MODE", "audit").succeed();
        assert_eq!(audit.stdout, format!("audit {code}\n"));
        assert_eq!(rig.daemon.stats().counters.unwrap().mismatches, mismatches);
    }
    assert_eq!(steps(&rig, "build", "c").succeed().stdout, "hit b\n");
}

#[test]
fn neither_a_forked_child_nor_a_partial_result_is_stored() {
    let rig = rig();
    for action in ["fork", "escape"] {
        steps(&rig, action, "").succeed();
        assert_eq!(rig.daemon.stats().entries, 0, "{action}");
    }
}

#[test]
fn waiters_go_on_at_the_deadline() {
    assert_eq!(steps(&rig(), "deadline", "a").succeed().stdout, "built a\n");
}

#[test]
fn without_a_daemon_a_ticket_is_inert() {
    let rig = rig();
    let mut command = steps(&rig, "build", "a");
    let output =
        command.env("JITCACHE_ENDPOINT", format!("unix:{}", rig.path("none").display())).succeed();
    assert_eq!((&*output.stdout, &*output.stderr), ("built a\n", ""));
}
