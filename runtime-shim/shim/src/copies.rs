//! Several copies of the shim in one process act as one: the first that was loaded.

use std::{env, ffi::CStr, path::PathBuf};

use jitcache_arch::Address;
use jitcache_flow::{
    identity::loaded::{self, Object},
    process::OnceBox,
};

fn is_shim(object: &Object<'_>) -> bool {
    object.soname() == Some(c"libjitcache.so")
}

/// Whether `address` lies in any copy of the shim or of its stub.
pub fn is_ours(address: Address) -> bool {
    let is_named = |name: &CStr| name.to_bytes().starts_with(b"libjitcache");
    let mut is_ours = false;
    loaded::each(|it| {
        is_ours |= it.range().contains(&(address as usize)) && it.soname().is_some_and(is_named)
    });
    is_ours
}

/// The copy that does the work, unless it is this one.
pub fn leader() -> Option<&'static PathBuf> {
    static LEADER: OnceBox<Option<PathBuf>> = OnceBox::new();
    let find = || {
        let mut first = None;
        loaded::each(|it| {
            if first.is_none() && is_shim(it) {
                let is_this = it.range().contains(&(leader as Address as usize));
                first = Some((!is_this).then(|| it.path().to_owned()));
            }
        });
        first.flatten()
    };
    LEADER.get_or_init(|| Box::new(find())).as_ref()
}

/// Whether `LD_PRELOAD` has brought this copy in, before any other and without the stub.
pub fn is_preloaded_alone() -> bool {
    let listed = env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut listed = listed.as_encoded_bytes().split(|byte| b" :".contains(byte));
    if !listed.any(|name| name.ends_with(b"libjitcache.so")) {
        return false;
    }
    let mut has_stub = false;
    loaded::each(|it| has_stub |= it.soname() == Some(c"libjitcache-preload.so"));
    !has_stub && leader().is_none()
}
