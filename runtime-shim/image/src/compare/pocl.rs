//! The files in PoCL's binary. Each is a length and a name, then a length and its content.
//!
//! What lies between them differs from one version to the next, so they are found by their content.

use std::collections::BTreeMap;

const MAX_NAME: usize = 512;

/// The program's bitcode and each kernel's libraries, by name.
pub(super) fn files(binary: &[u8]) -> BTreeMap<&str, &[u8]> {
    let (mut files, mut done) = (BTreeMap::new(), 0);
    for at in memchr::memchr2_iter(0x7f, b'B', binary) {
        let is_code =
            [b"\x7fELF", b"BC\xc0\xde"].iter().any(|magic| binary[at..].starts_with(*magic));
        if let Some((name, content)) = (at >= done && is_code).then(|| file(binary, at)).flatten() {
            files.insert(name, content);
            done = at + content.len();
        }
    }
    files
}

fn file(binary: &[u8], start: usize) -> Option<(&str, &[u8])> {
    let (before, size) = binary[..start].split_last_chunk()?;
    let content = binary[start..].get(..u32::from_le_bytes(*size) as usize)?;
    let name = (1..MAX_NAME.min(before.len())).find_map(|length| {
        let (rest, name) = before.split_at(before.len() - length);
        rest.ends_with(&(length as u32).to_le_bytes()).then_some(name)
    })?;
    Some((str::from_utf8(name).ok()?, content))
}
