//! Real hosts, each with a build through NVRTC: uncached, cold and warm.

use std::path::PathBuf;

use jitcache_tests::builder::Compiler;
use jitcache_tests::{Run, Workload, need, source, toolchain};

use crate::{assert_alike, rig};

/// `prepare` runs without the shim, and `line` three times. Both are lines for bash, which can name
/// `$LIBRARY` and `$PROGRAM` that build, and `$SOURCES`.
fn run(needed: &str, prepare: &str, line: &str, status: i32) {
    let compiler = need!(Compiler::nvrtc());
    let mut rig = rig(&compiler);
    let path = std::env::var("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|it| it.join(needed)).find(|it| it.exists());
    need!(toolchain::file(found.unwrap_or_else(|| PathBuf::from(needed)), "hosts"));
    let library = compiler.workload("gauntlet/build.c").shared("libbuild.so").build();
    let program = Workload::c("gauntlet/program.c").arg(&library).build();
    rig.set("PATH", format!("/usr/bin:{path}")).set("SOURCES", source("gauntlet"));
    rig.set("LIBRARY", library).set("PROGRAM", program);
    rig.command("bash").args(["-ec", prepare]).env_remove("LD_PRELOAD").succeed();

    let [(plain, real), (cold, first), (warm, second)] = [false, true, true].map(|is_cached| {
        let mut bash = if is_cached { rig.cached("bash") } else { rig.command("bash") };
        (bash.args(["-c", line]).finish(), rig.take_calls().compiles())
    });
    assert!(plain.stdout.contains("value 5") && plain.status.code() == Some(status), "{plain}");
    assert_alike(&plain, &cold);
    assert_alike(&plain, &warm);
    assert!(
        real > 0 && (first, second) == (1, 0),
        "{real} {first} {second}\n{}",
        rig.daemon.explanations()
    );
}

macro_rules! hosts {
    ($($name:ident: $needed:literal, $prepare:literal, $line:literal, $status:literal;)*) => {$(
        #[test]
        #[ignore = "long suite"]
        fn $name() {
            run($needed, $prepare, $line, $status);
        }
    )*};
}

hosts! {
    bash: "bash", "",
        "trap 'echo trapped' USR1; kill -USR1 $$; cat <($PROGRAM) absent; ($PROGRAM) & wait $!", 3;
    python_with_a_fork_pool: "python3", "", "python3 $SOURCES/pools.py fork $LIBRARY", 5;
    python_with_a_spawn_pool: "python3", "", "python3 $SOURCES/pools.py spawn $LIBRARY", 5;
    jvm: "javac", "javac -d . $SOURCES/Host.java", "java -cp . Host $LIBRARY", 3;
    node: "node", "", "node $SOURCES/host.js $LIBRARY", 3;
    go_with_cgo: "go", "CGO_LDFLAGS=$LIBRARY go build -o host $SOURCES/host.go", "./host", 3;
    open_mpi: "mpirun", "mpicc $SOURCES/ranks.c $LIBRARY -o ranks",
        "mpirun --allow-run-as-root --oversubscribe --host localhost:3 --mca btl self,vader \
         --mca pml ob1 --mca oob_tcp_if_include lo -n 3 ./ranks", 0;
    gdb: "gdb", "",
        "set -o pipefail; gdb -nx -batch -return-child-result -ex 'set print thread-events off' \
         -ex 'break main' -ex run -ex continue $PROGRAM | sed 's/process [0-9]*/process/'", 3;
    strace: "strace", "", "strace -f -o trace $PROGRAM; s=$?; grep -c '\"a complaint' trace; exit $s", 3;
    // The compiler loses blocks of its own, so only those that the shim allocated are shown.
    valgrind: "valgrind", "",
        "valgrind -q --error-exitcode=9 --undef-value-errors=no --leak-check=full --num-callers=2 \
         --errors-for-leak-kinds=none --suppressions=$SOURCES/loader.supp --log-file=log $PROGRAM; \
         s=$?; grep -B2 libjitcache log; exit $s", 3;
    address_sanitizer: "cc", "cc -fsanitize=address $SOURCES/program.c $LIBRARY -o program",
        "LD_PRELOAD=\"$(cc -print-file-name=libasan.so) $LD_PRELOAD\" ./program", 3;
    thread_sanitizer: "cc", "cc -fsanitize=thread $SOURCES/program.c $LIBRARY -o program",
        "setarch -R ./program", 3;
    jemalloc: "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2", "",
        "LD_PRELOAD=\"libjemalloc.so.2 $LD_PRELOAD\" $PROGRAM; \
         LD_PRELOAD=\"$LD_PRELOAD libjemalloc.so.2\" $PROGRAM", 3;
    fakeroot: "fakeroot", "",
        "fakeroot sh -c 'touch file; chown 7 file; stat -c %u file; $PROGRAM'", 3;
    parallel_make: "make", "", "make -j4 -f $SOURCES/parallel.make", 0;
}
