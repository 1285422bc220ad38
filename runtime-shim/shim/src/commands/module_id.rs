//! The names that nvcc makes for what is private to one source, such as an unnamed namespace.
//!
//! Each holds the module id: the CRC-32 of the source's real path, its file's name, and the first
//! external name in it. Where there is none, the last part is random.
//!
//! A hit on PTX or a cubin gets its caller's own id. An object keeps the first copy's, but only in
//! names that no link sees and in those of the C++ library's constants.

use std::{os::unix::ffi::OsStrExt, path::Path};

use memchr::memmem;

/// The starts of such names.
const MARKS: [&str; 5] =
    ["_INTERNAL_", UNNAMED, "__nv_static_", "__fatbinwrap_", "__cudaRegisterLinkedBinary_"];
const UNNAMED: &str = "_GLOBAL__N__";

pub fn is_in(code: &[u8]) -> bool {
    MARKS.iter().any(|mark| memmem::find(code, mark.as_bytes()).is_some())
}

/// Whether `code` names an unnamed namespace, other than those in which the toolkit's C++ library
/// keeps constants such as `cuda::std::ignore`. Two objects may have those in common.
pub fn has_unnamed_namespace(code: &[u8]) -> bool {
    memmem::find_iter(code, UNNAMED).any(|at| !is_within_library(&code[at.saturating_sub(64)..at]))
}

/// Whether a link can tell two objects apart by this symbol's id.
pub fn is_distinctive(symbol: &[u8]) -> bool {
    let is_librarys =
        memmem::find(symbol, UNNAMED.as_bytes()).is_some() && !has_unnamed_namespace(symbol);
    is_in(symbol) && !is_librarys
}

/// `start` is a mangled name up to the length of a namespace's own. Each name follows its length.
fn is_within_library(start: &[u8]) -> bool {
    let is_nested = |mut rest: &[u8]| loop {
        let (digits, names) =
            rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
        let length = str::from_utf8(digits).ok().and_then(|it| it.parse::<usize>().ok());
        match length.and_then(|length| names.get(length..)) {
            Some(next) => rest = next,
            None => break length.is_some() && names.is_empty(),
        }
    };
    ["4cuda3std", "3cub", "6thrust"]
        .iter()
        .any(|top| memmem::rfind(start, top.as_bytes()).is_some_and(|at| is_nested(&start[at..])))
}

/// How the id of `source` starts.
pub fn start_for(source: &Path) -> Vec<u8> {
    let real = source.canonicalize().unwrap_or_default();
    let name = real.file_name().unwrap_or_default();
    format!("_{:08x}_{}_", crc32fast::hash(real.as_os_str().as_bytes()), name.len()).into_bytes()
}

/// Whether the id that starts so ends in a checksum and a process's number.
pub fn is_random(code: &[u8], start: &[u8], source: &Path) -> bool {
    let length = source.canonicalize().unwrap_or_default().file_name().unwrap_or_default().len();
    let last = memmem::find(code, start).and_then(|at| code.get(at + start.len() + length..));
    last.and_then(<[u8]>::first_chunk::<11>).is_some_and(|last| match last {
        [b'_', checksum @ .., b'_', b'0'..=b'9'] => checksum.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_librarys_own_unnamed_namespaces_are_common() {
        for (symbol, expected) in [
            ("_ZN4cuda3std3__433_GLOBAL__N__0d71855a_4_t_cu__Z1fv6ignoreE", false),
            ("_ZN33_GLOBAL__N__0d71855a_4_t_cu__Z1fv3ownEv", true),
            ("_ZN2cv4cuda33_GLOBAL__N__0d71855a_4_t_cu__Z1fv3ownEv", true),
            ("_ZN3cub4sortIN33_GLOBAL__N__0d71855a_4_t_cu__Z1fv3KeyEEEvv", true),
            ("__fatbinwrap_0d71855a_4_t_cu__Z1fv", true),
            ("_Z1fv", false),
        ] {
            assert_eq!(super::is_distinctive(symbol.as_bytes()), expected, "{symbol}");
        }
    }
}
