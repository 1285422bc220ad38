//! One program for unlike OpenCL devices.

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Signal, Stall, need};

fn rig(runtime: &Runtime) -> (Rig, String) {
    let mut rig = runtime.rig();
    rig.set("POCL_DEVICES", "basic pthread").write("work/value.h", "#define VALUE 5\n");
    (rig, format!("#include \"value.h\"\n{}", kernel("VALUE")))
}

#[test]
fn one_run_stores_the_entry_of_every_kind_with_its_headers() {
    let runtime = need!(Runtime::pocl());
    let ((rig, source), compute) = (rig(&runtime), runtime.program("compute"));
    let on = |device| {
        let mut command = rig.cached(&compute);
        command.args(["-d", device, "-o", "-I.", &source]);
        command
    };
    assert_eq!(rig.miss(&mut on("-1")), "5");
    assert_eq!(["-1", "0", "1"].map(|device| rig.hit(&mut on(device))), ["5"; 3]);
    rig.write("work/value.h", "#define VALUE 6\n");
    // Here one kind hits and the other misses.
    assert_eq!([rig.miss(&mut on("1")), rig.miss(&mut on("-1"))], ["6"; 2]);
    assert_eq!(["-1", "0"].map(|device| rig.hit(&mut on(device))), ["6"; 2]);
}

/// When the builder dies, its lease goes to one waiter. The other must not hold the second kind's.
#[test]
#[ignore = "long suite"]
fn processes_that_list_the_devices_in_either_order_never_wait_for_each_other() {
    let runtime = need!(Runtime::pocl());
    for first in ["0", "1"] {
        let ((rig, source), compute) = (rig(&runtime), runtime.program("compute"));
        let on = |device, order| {
            let mut command = rig.cached(&compute);
            command.args(["-d", device, "-o", "-I.", &source]).env("POCL_DEVICES", order);
            command
        };
        let builder = rig.stall(Stall::BeforeCompiling, &mut on(first, "basic pthread"));
        let waiters = ["basic pthread", "pthread basic"].map(|it| rig.queue(&mut on("-1", it)));
        builder.process.signal(Signal::KILL);
        for mut waiter in waiters {
            assert_eq!(waiter.wait().success().stdout, "5\n");
        }
        assert_eq!(rig.take_calls().compiles(), 2, "{}", rig.daemon.explanations());
    }
}
