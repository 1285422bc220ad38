fn main() {
    // Threads, exit handlers and dispatch tables point into the library, so `dlclose` must not
    // unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libjitcache.so");
}
