//! The real compiler as a child, whose streams and signals pass through its parent.

use std::{
    ffi::c_int,
    fs::File,
    io::{self, PipeReader, Read, Write},
    mem::{self, ManuallyDrop, MaybeUninit},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{fs::MetadataExt, process::ExitStatusExt},
    },
    process::{self, ExitStatus},
    ptr,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

/// What was written to standard output and to standard error.
pub type Streams = [Vec<u8>; 2];

const FORWARDED: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// How long the streams may stay open once the child has ended.
const LINGER_MILLIS: c_int = 200;

static CHILD: AtomicI32 = AtomicI32::new(0);

fn stream(number: c_int) -> ManuallyDrop<File> {
    // SAFETY: it is never closed, and a number that is not open only gives errors.
    ManuallyDrop::new(unsafe { File::from_raw_fd(number) })
}

/// Whether both lead to one place, where their order shows.
pub fn has_one_stream() -> bool {
    let identity = |number| stream(number).metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(1) == identity(2)
}

pub fn pass_on(number: c_int, text: &[u8]) {
    _ = stream(number).write_all(text);
}

/// Ends the process, whose `main` has not run, without its exit handlers.
pub fn exit(status: c_int) -> ! {
    // SAFETY: no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends the process as the child ended.
pub fn imitate(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: no preconditions. The child has left its own core file.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    exit(status.code().unwrap_or(1))
}

pub struct Child {
    id: libc::pid_t,
    pipes: [PipeReader; 2],
}

impl Child {
    /// `None` in the child, which finds its signals as the process was given them.
    pub fn fork() -> io::Result<Option<Self>> {
        extern "C" fn forward(signal: c_int) {
            // SAFETY: it is our child, which has not been waited for.
            _ = Some(CHILD.load(Relaxed))
                .filter(|&it| it != 0)
                .map(|it| unsafe { libc::kill(it, signal) });
        }
        // A pipe must not take the number of a stream that is closed.
        (0..3).try_for_each(|number| stream(number).metadata().map(drop))?;
        let (is_one, parent) = (has_one_stream(), process::id().cast_signed());
        let ((out, to_out), (error, to_error)) = (io::pipe()?, io::pipe()?);
        // SAFETY: each set is filled before it is read, and the descriptors are open.
        unsafe {
            let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            // Were it ignored, the child's status would be lost.
            let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let id = libc::fork();
            let failure = io::Error::last_os_error();
            if id > 0 {
                CHILD.store(id, Relaxed);
                for signal in FORWARDED {
                    libc::signal(signal, forward as extern "C" fn(c_int) as usize);
                }
            } else {
                libc::signal(libc::SIGCHLD, on_child);
            }
            if id == 0 {
                libc::dup2(to_out.as_raw_fd(), 1);
                libc::dup2(if is_one { &to_out } else { &to_error }.as_raw_fd(), 2);
                // That signal cannot be forwarded.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                if libc::getppid() != parent {
                    exit(1);
                }
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            if id < 0 {
                Err(failure)
            } else {
                Ok((id > 0).then_some(Self { id, pipes: [out, error] }))
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.id.cast_unsigned()
    }

    /// Passes the streams on until they end, and waits for the child. `idle` is called now and then.
    pub fn supervise(mut self, idle: impl FnMut()) -> (ExitStatus, io::Result<Streams>) {
        let mut streams = Streams::default();
        let copied = self.copy(&mut streams, idle);
        // SAFETY: the places are ours. The child's id stays its own until `waitpid`.
        let status = unsafe {
            let (mut about, mut status) = (mem::zeroed(), libc::W_EXITCODE(1, 0));
            let wait =
                |about| libc::waitid(libc::P_PID, self.id(), about, libc::WEXITED | libc::WNOWAIT);
            while wait(&raw mut about) != 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
            CHILD.store(0, Relaxed);
            libc::waitpid(self.id, &mut status, 0);
            status
        };
        (ExitStatus::from_raw(status), copied.map(|()| streams))
    }

    fn has_ended(&self) -> bool {
        // SAFETY: the place is ours, and the call leaves its id 0 while the child runs.
        unsafe {
            let (mut about, flags) = (mem::zeroed(), libc::WEXITED | libc::WNOWAIT | libc::WNOHANG);
            libc::waitid(libc::P_PID, self.id(), &mut about, flags) == 0 && about.si_pid() != 0
        }
    }

    fn copy(&mut self, streams: &mut Streams, mut idle: impl FnMut()) -> io::Result<()> {
        let watch = |pipe: &PipeReader| libc::pollfd {
            fd: pipe.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let (mut watched, mut buffer) = (self.pipes.each_ref().map(watch), vec![0; 1 << 16]);
        while watched.iter().any(|it| it.fd >= 0) {
            let has_ended = self.has_ended();
            // SAFETY: the list has two elements. An interrupted call is made again.
            match unsafe { libc::poll(watched.as_mut_ptr(), 2, LINGER_MILLIS) } {
                0 if has_ended => return Err(io::Error::other("it leaves a process behind")),
                0 => idle(),
                ..0 => continue,
                _ => {}
            }
            for index in (0..2).filter(|&it| watched[it].revents != 0).collect::<Vec<_>>() {
                let count = self.pipes[index].read(&mut buffer)?;
                pass_on(index as c_int + 1, &buffer[..count]);
                streams[index].extend(&buffer[..count]);
                if count == 0 {
                    watched[index].fd = -1;
                }
            }
        }
        Ok(())
    }
}
