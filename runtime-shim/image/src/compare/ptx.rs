//! PTX, without its comments and debug information.

use super::pieces::{Pieces, steady};

pub(super) fn pieces(ptx: &[u8]) -> Pieces {
    let (mut pieces, mut is_in_section) = (Pieces::default(), false);
    for line in ptx.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let starts = |start: &str| line.starts_with(start.as_bytes());
        // Only debug information is written as sections.
        is_in_section |= starts(".section");
        if !is_in_section && !["//", ".file", ".loc ", ".loc\t"].into_iter().any(starts) {
            let is_apart = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_$".contains(byte);
            pieces.add("the PTX", line.split_inclusive(is_apart).map(steady).collect::<Vec<_>>());
        }
        is_in_section &= !line.ends_with(b"}");
    }
    pieces
}
