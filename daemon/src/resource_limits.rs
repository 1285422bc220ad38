//! What the job that started the daemon has left on it, and how the daemon works within that.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::ensure;
use bytesize::ByteSize;
use jitcache_proto::v1::Problem;
use rustix::process::{Resource, getpriority_process, getrlimit};
use tokio::runtime::Builder;

/// The address space that the daemon needs beyond its program and libraries.
const NEEDED: u64 = 256 << 20;
const REMEDY: &str = "`jitcache stop`, then run `jitcache stats` from a shell without that";

static IS_LIMITED: AtomicBool = AtomicBool::new(false);

/// What a cache or a pool of threads gets of its `usual` size.
pub fn share_of(usual: usize) -> usize {
    if IS_LIMITED.load(Relaxed) { usual / 4 } else { usual }
}

/// Returns freed memory to the system. Left alone, each of glibc's arenas keeps its own peak.
pub fn release_memory() {
    // SAFETY: it has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

/// Fits the runtime and the allocator into a limit on memory. Call it before any thread starts.
pub fn fit(runtime: &mut Builder) -> anyhow::Result<()> {
    // SAFETY: this only asks.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    for (resource, flag, field) in [(Resource::As, 'v', 0), (Resource::Data, 'd', 5)] {
        let Some(limit) = getrlimit(resource).current else { continue };
        let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = sizes.split(' ').nth(field).and_then(|pages| pages.parse::<u64>().ok());
        let needed = pages.unwrap_or(0) * page + NEEDED;
        ensure!(
            limit >= needed,
            "`ulimit -{flag}` allows {}, and the daemon needs {}; raise the limit, or start the \
             daemon outside this job",
            ByteSize(limit),
            ByteSize(needed)
        );
        IS_LIMITED.store(true, Relaxed);
    }
    if IS_LIMITED.load(Relaxed) {
        runtime.worker_threads(2).max_blocking_threads(16).thread_stack_size(1 << 20);
        // Each further arena would reserve 64 MiB.
        // SAFETY: there is no other thread yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    Ok(())
}

/// What could not be reset, and will be felt.
pub fn warnings() -> Vec<Problem> {
    let nice = getpriority_process(None).ok().filter(|nice| *nice > 0).map(|nice| {
        format!("the daemon has the nice value {nice}, so a busy machine can make it look frozen")
    });
    let time = getrlimit(Resource::Cpu)
        .current
        .map(|seconds| format!("`ulimit -t` ends the daemon after {seconds} s of processor time"));
    let size = getrlimit(Resource::Fsize).current.map(|bytes| {
        format!("`ulimit -f` keeps the daemon from writing files of over {}", ByteSize(bytes))
    });
    let causes = [nice, time, size].into_iter().flatten();
    causes.map(|cause| Problem { cause, remedy: REMEDY.into() }).collect()
}
