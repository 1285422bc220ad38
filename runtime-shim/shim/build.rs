use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    // Threads, exit handlers and dispatch tables point into the library, so `dlclose` must not
    // unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitcache.so");
    // That function takes the loader's lock, so a constructor that builds would wait for our threads
    // for ever. Without it the standard library uses a thread key.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");
    // Loading the system's libgcc_s would keep a plug-in from bringing a newer one. This script
    // stands in for it, and links the unwinder statically.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    println!("cargo::rustc-cdylib-link-arg=-L{}", out.display());
    fs::write(out.join("libgcc_s.so"), "INPUT(-l:libgcc_eh.a)\n")
}
