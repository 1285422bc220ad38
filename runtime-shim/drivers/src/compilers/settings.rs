//! Reading variables as the drivers do.

use std::{
    env,
    path::{Path, PathBuf},
};

pub(super) fn starts(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A variable that is set and not empty.
pub(super) fn set(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn in_user_cache(name: impl AsRef<Path>) -> PathBuf {
    let cache = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    cache.unwrap_or_else(|| "/tmp".into()).join(name)
}

pub(super) fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a setting's value turns it on.
pub fn means_on(value: &[u8]) -> bool {
    let off = ["", "0", "false", "no", "off"];
    !off.iter().any(|off| value.trim_ascii().eq_ignore_ascii_case(off.as_bytes()))
}

/// What turns off the caches of compilers, and of the runtimes above them, so that an audit sees
/// real builds. None of these is an input.
pub const CACHES_OFF: [(&str, &str); 7] = [
    ("CUDA_CACHE_DISABLE", "1"),
    ("POCL_KERNEL_CACHE", "0"),
    ("NEO_CACHE_PERSISTENT", "0"),
    ("MESA_SHADER_CACHE_DISABLE", "true"),
    ("SYCL_CACHE_PERSISTENT", "0"),
    ("PYOPENCL_NO_CACHE", "1"),
    ("USE_PYTORCH_KERNEL_CACHE", "0"),
];
