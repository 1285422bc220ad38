//! A daemon outlives the job that starts it, and serves others, so it drops its limits.

use std::fs;

use rustix::process::{
    Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit,
};

const IOPRIO_WHO_PROCESS: libc::c_int = 1;

/// Resets as much as this user may. The daemon fits into the rest, or reports it.
pub fn limits_and_priorities() {
    for resource in [
        Resource::As,
        Resource::Data,
        Resource::Cpu,
        Resource::Fsize,
        Resource::Nproc,
        Resource::Nice,
    ] {
        let limit = getrlimit(resource);
        let _ = setrlimit(resource, Rlimit { current: None, maximum: None })
            .or_else(|_| setrlimit(resource, Rlimit { current: limit.maximum, ..limit }));
    }
    // RocksDB's threads take their stacks' size from this.
    let stack = getrlimit(Resource::Stack);
    let usual = Some(stack.maximum.unwrap_or(u64::MAX).min(8 << 20));
    let _ = setrlimit(Resource::Stack, Rlimit { current: usual, ..stack });
    let nice = getpriority_process(None).unwrap_or(0);
    (0..nice).find(|lower| setpriority_process(None, *lower).is_ok());
    // SAFETY: both calls act on this process, and the parameter outlives its call.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_OTHER, &libc::sched_param { sched_priority: 0 });
        libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 0);
    }
    let _ = fs::write("/proc/self/oom_score_adj", "0");
}
