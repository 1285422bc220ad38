//! Starting a program so that it cannot tell that it was not started directly.

use std::{
    ffi::c_int,
    fs::File,
    io,
    mem::{MaybeUninit, zeroed},
    os::{
        fd::AsRawFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitCode, ExitStatus},
    ptr::null_mut,
    sync::OnceLock,
};

use rustix::{
    process::{self, Resource, Rlimit, Signal},
    thread::{CpuSet, sched_setaffinity},
};

/// What Rust's start-up code or this command changes, as our caller had it.
struct Inherited {
    closed_streams: [bool; 3],
    actions: [(c_int, libc::sighandler_t); 2],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Before `main`, Rust ignores SIGPIPE and opens /dev/null on closed standard streams.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember_inherited;

extern "C" fn remember_inherited() {
    let _ = INHERITED.set(Inherited {
        // SAFETY: F_GETFD only asks.
        closed_streams: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        // With SIGCHLD ignored, no child could be waited for.
        actions: [libc::SIGPIPE, libc::SIGCHLD].map(|signal| (signal, reset(signal))),
    });
}

/// Gives `signal` its default action, and returns the one that it had.
fn reset(signal: c_int) -> libc::sighandler_t {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) }
}

fn restore_inherited() -> io::Result<()> {
    let Some(inherited) = INHERITED.get() else { return Ok(()) };
    for (signal, action) in inherited.actions {
        // SAFETY: a process starts with no handlers, so this is SIG_DFL or SIG_IGN.
        unsafe { libc::signal(signal, action) };
    }
    for (fd, _) in (0..).zip(inherited.closed_streams).filter(|(_, closed)| *closed) {
        // SAFETY: only a flag changes, so the descriptor stays valid until exec.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Becomes `command`. Returns only when it cannot be started.
pub fn exec(mut command: Command) -> io::Error {
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(restore_inherited) }.exec()
}

/// Runs `command` as a child, and passes it the signals that are sent to this process.
pub fn supervise(mut command: Command) -> io::Result<ExitStatus> {
    let blocked = Blocked::all();
    let (mask, parent) = (blocked.before, process::getpid());
    let prepare = move || {
        // SIGKILL cannot be forwarded.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid().is_some_and(|now| now != parent) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        restore_inherited()?;
        set_mask(libc::SIG_SETMASK, &mask);
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
    release_streams();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = blocked.next() {
            relay(&signal, child.id().cast_signed());
        }
    }
}

/// A pipe's other end must see the program close it, so this process keeps no copy.
fn release_streams() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for fd in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: both descriptors are open, and stay so.
        unsafe { libc::dup2(null.as_raw_fd(), fd) };
    }
}

fn relay(info: &libc::siginfo_t, child: libc::pid_t) {
    let signal = info.si_signo;
    // SAFETY: a code up to SI_USER means that a process sent it, and then si_pid is filled in.
    let sent = info.si_code <= libc::SI_USER && unsafe { info.si_pid() } != child;
    // A terminal signals the whole foreground group, the child included, except that it tells only
    // the session's leader of a hang-up. An alarm is one that our caller set for the program.
    let ours_alone = match signal {
        libc::SIGHUP | libc::SIGCONT => leads_session(),
        libc::SIGALRM => true,
        _ => false,
    };
    if sent || (info.si_code == libc::SI_KERNEL && ours_alone) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(child, signal) };
    }
    // A shell learns that a job has stopped from its own child.
    if matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) {
        take(signal);
    }
}

/// Through libc, because a leader outside our container has process id 0, which rustix forbids.
fn leads_session() -> bool {
    // SAFETY: both only ask.
    unsafe { libc::getsid(0) == libc::getpid() }
}

/// Ends this process the way that `status` says another did.
pub fn imitate(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // Our core file would replace the program's.
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    reset(signal);
    take(signal);
    // The first process of a container outlives its own signals.
    ExitCode::from(128 + signal as u8)
}

/// Lets `signal` act on this process, blocked or not.
fn take(signal: c_int) {
    let mut only = no_signals();
    // SAFETY: the set is valid.
    unsafe { libc::sigaddset(&mut only, signal) };
    let before = set_mask(libc::SIG_UNBLOCK, &only);
    // SAFETY: no handler of ours runs.
    unsafe { libc::raise(signal) };
    set_mask(libc::SIG_SETMASK, &before);
}

/// Cuts `command` off from this process's session, working folder, descriptors and signal settings.
pub fn detach(command: &mut Command) -> io::Result<()> {
    let mut open = Vec::new();
    for entry in std::fs::read_dir("/proc/self/fd")? {
        open.extend(entry?.file_name().to_str().and_then(|name| name.parse::<c_int>().ok()));
    }
    let last_signal = libc::SIGRTMAX();
    let mut every_cpu = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| every_cpu.set(cpu));
    let prepare = move || {
        process::setsid()?;
        // The caller may be a rank that is bound to one busy core.
        let _ = sched_setaffinity(None, &every_cpu);
        for &fd in open.iter().filter(|&&fd| fd > libc::STDERR_FILENO) {
            // SAFETY: only a flag changes.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        for signal in 1..=last_signal {
            reset(signal);
        }
        set_mask(libc::SIG_SETMASK, &no_signals());
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.current_dir("/").pre_exec(prepare) };
    Ok(())
}

/// While it lives, signals wait to be fetched.
struct Blocked {
    all: libc::sigset_t,
    before: libc::sigset_t,
}

impl Blocked {
    fn all() -> Self {
        let mut all = no_signals();
        // SAFETY: the set is valid.
        unsafe { libc::sigfillset(&mut all) };
        Self { before: set_mask(libc::SIG_BLOCK, &all), all }
    }

    /// None when the wait was cut short, as it is by a stop.
    fn next(&self) -> Option<libc::siginfo_t> {
        let mut info = MaybeUninit::uninit();
        // SAFETY: the set is valid, and success fills `info` in.
        unsafe { (libc::sigwaitinfo(&self.all, info.as_mut_ptr()) > 0).then(|| info.assume_init()) }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // What is still pending was meant for the program.
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the time are valid, and no information is asked for.
        while unsafe { libc::sigtimedwait(&self.all, null_mut(), &now) } > 0 {}
        set_mask(libc::SIG_SETMASK, &self.before);
    }
}

fn no_signals() -> libc::sigset_t {
    // SAFETY: on Linux the empty set is all zeros.
    unsafe { zeroed() }
}

/// Returns the mask that was in force.
fn set_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = no_signals();
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}
