//! `libjitcache.so`: the hooks that serve unmodified programs, and the C API.
//!
//! Each backend is one module. It says how to describe, run, capture and load a build, and leaves
//! the rest to `jitcache_flow`.
//!
//! It lives in somebody else's process:
//!
//! | Hazard | Answer |
//! |---|---|
//! | a 32-bit or musl child | `LD_PRELOAD` holds `${PLATFORM}`. The first gets an empty library, and the second finds no file |
//! | a plug-in with a newer `libgcc_s` | the shim's unwinder is linked statically |
//! | a weak reference to an absent vendor's function | the stub makes it null again at start |
//! | an upgrade under a running program | the stub uses only a shim of its own version, and otherwise passes calls on |
//! | two copies of the shim | the first that was loaded does the work |
//! | `fork` at any instant | first-use state is made in a race, never waited for. A child finds every lock free. A fork waits while we are in the loader |
//! | a runtime's threads do not survive `fork` | the client has no runtime. It drives HTTP/2 on the calling thread, with `poll` |
//! | the host closes our socket, and reuses its number | the descriptor's inode is checked before each use |
//! | a forked child keeps a lease's socket open | the child closes it at once, and the daemon watches the holder's process |
//! | signals | writes use `MSG_NOSIGNAL`, and our threads block all signals. A file hook in a handler only spoils the observation |
//! | a build in a constructor | our threads never take the loader's lock |
//! | a small stack, a coroutine | with under 512 KiB left, a hook moves to a stack of its own |
//! | `pthread_cancel` | it waits until a hook returns. The C API's callback can be cancelled |
//! | a frozen daemon | a busy one sends keep-alives. After 900 ms of silence, or 3 s right after a TLS handshake, the process stops asking, and a thread waits for the daemon's return |
//! | a panic | every entry point catches it and calls the real function |
//! | `RTLD_NEXT`, stack traces | a hook is a trampoline, which jumps to the real function when it has nothing to do |
//! | one compiler calls another, or a call passes two hooks | only the outermost build on a thread is cached |
//! | `dlclose`, setuid | the shim is never unloaded, and does nothing under `AT_SECURE` |

mod backends;
mod commands;
mod copies;
mod cuda;
mod embedding;
mod entry;
mod exit;
mod guard;
mod hiprtc;
mod kit;
mod level_zero;
mod link;
mod opencl;
mod preload;
mod private;
mod python;
mod rtc;
