//! The report of a large site's year.

use std::thread;

use jitcache_client::Connection;
use jitcache_proto::v1::{Bypass, ReportBypassRequest, UsageRequest};
use jitcache_tests::{Daemon, Run, Sandbox, Workload};
use rustix::{
    process::{Resource, Rlimit, Uid, getrlimit, setrlimit},
    thread::set_thread_uid,
};

use crate::{
    measure::{median, wall},
    report::Report,
};

const USERS: u32 = 1000;
const DAYS: usize = 365;

fn connect(daemon: &Daemon, user: u32) -> Connection {
    let connect = || set_thread_uid(Uid::from_raw(user)).map(|()| daemon.connect());
    thread::scope(|scope| scope.spawn(connect).join().unwrap()).expect("root can act as others")
}

/// Every user runs two programs on every day.
pub fn year(report: &mut Report) {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let sandbox = Sandbox::new();
    let mut command = sandbox.daemon_command();
    command.env("LD_PRELOAD", Workload::c("daemon/calendar.c").shared("calendar.so").build());
    command.arg("--shared").env("DAYS_AGO", sandbox.path("days"));
    let daemon = Daemon::start(command, sandbox.socket());
    let mut users = Vec::from_iter((0..USERS).map(|user| (user, connect(&daemon, 60_000 + user))));
    let bypass = Some(Bypass { reason: "bench".into(), detail: String::new(), micros: 0 });
    for ago in (0..DAYS).rev() {
        sandbox.write("days", " ".repeat(ago));
        for (user, connection) in &mut users {
            for program in [format!("train-{user}.py"), "solver".into()] {
                let (bypass, backend) = (bypass.clone(), "triton/kernel".into());
                let request = ReportBypassRequest { bypass, backend, program, run: String::new() };
                connection.call(connection.cache().report_bypass(request)).unwrap();
            }
        }
        // A report writes the day's counts down.
        let (first, request) = (&mut users[0].1, UsageRequest { since: u64::MAX, by: 0 });
        first.call(first.admin().usage(request)).unwrap();
    }
    drop((users, daemon));

    let _daemon = sandbox.daemon_with(&["--shared"]);
    let usage = |by| sandbox.jitcache(&["usage", "--since", "366d", "--json", "--by", by]);
    let times = ["user", "program", "backend", "day"]
        .map(|by| median(&[(); 5].map(|()| wall(&mut usage(by)))));
    let counted = &usage("backend").succeed().json()[0]["bypasses"];
    assert_eq!(*counted, 2 * DAYS * USERS as usize);
    let case = "`jitcache usage` of a year of 1,000 users, slowest grouping";
    report.bound(case, times.into_iter().fold(0.0, f64::max) * 1e3, 1e3, "ms");
}
