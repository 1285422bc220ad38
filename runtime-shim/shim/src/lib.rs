//! `libjitcache.so`: the hooks that serve unmodified programs, and the C API.
//!
//! Each backend is one module. It says how to describe, run, capture and load a build, and leaves
//! the rest to `jitcache_flow`.

mod backends;
mod commands;
mod copies;
mod cuda;
mod embedding;
mod entry;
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

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn disconnect() {
        _ = std::panic::catch_unwind(jitcache_flow::Cache::disconnect_global);
    }
    disconnect
};
