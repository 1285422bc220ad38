//! The C API. cbindgen writes `include/jitcache.h` from `abi.rs`: run `make header` after a change.

mod abi;
mod description;

use std::{cell::OnceCell, ffi::CStr};

use bytes::Bytes;
use jitcache_flow::{Bypass, Cache, Description};

use crate::guard::protect;

/// Why a call returns no binary.
#[derive(Clone, Copy)]
enum Failure {
    Build(&'static CStr),
    Argument(&'static CStr),
}

/// The binary, and whether it came from the cache. `build` runs once at most, even if we panic.
fn serve(
    backend: &str,
    describe: impl FnOnce() -> Result<Description, Bypass>,
    rejected: &[u8],
    build: impl Fn() -> Result<Bytes, Failure>,
) -> Result<(Bytes, bool), Failure> {
    let built = OnceCell::new();
    let once = || built.get_or_init(&build).clone();
    let cached = || {
        let cache = Cache::global();
        let description = describe().inspect_err(|bypass| cache.bypass(backend, bypass)).ok()?;
        let compiled = cache.replace_rejected(backend, &description, rejected, once);
        Some(compiled.map(|compiled| (compiled.binary, compiled.hit)))
    };
    protect(cached, || None).unwrap_or_else(|| Ok((once()?, false)))
}
