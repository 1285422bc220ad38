//! An LLVM module, without its source's name, its metadata, and the offsets that follow from those.

use memchr::memmem;

use super::pieces::{Pieces, steady};
use crate::binary::bitcode::{Item, name, walk};
use crate::budget::Budget;
use crate::error::Result;

/// The records of variables, functions and aliases, which start with the place of their name.
const NAMED: [u64; 3] = [7, 8, 14];
const SOURCE_NAME: u64 = 16;

pub(super) fn pieces(bytes: &[u8], budget: &Budget) -> Result<Pieces> {
    let (mut pieces, mut places, mut source) = (Pieces::default(), Vec::new(), Vec::new());
    let strings = walk(bytes, budget, |item| match item {
        Item::Block(9 | 10, bytes) => pieces.add("the bitcode's attributes", bytes),
        Item::Block(11, bytes) => pieces.add("the bitcode's constants", bytes),
        Item::Block(12, bytes) => pieces.add("the bitcode's functions", bytes),
        Item::Block(17, bytes) => pieces.add("the bitcode's types", bytes),
        Item::Record([SOURCE_NAME, name @ ..], _) => source.extend(name.iter().map(|&it| it as u8)),
        Item::Record(&[code, offset, size, ref rest @ ..], _) if NAMED.contains(&code) => {
            pieces.add("the bitcode's symbols", (code, rest));
            places.push((offset, size));
        }
        _ => {}
    })?;
    for place in places {
        let name = name(strings, place, budget)?;
        pieces.add("the bitcode's symbols", steady(name));
        // Any string literal may be `__FILE__`.
        if name.starts_with(b".str") {
            pieces.quoted_source.get_or_insert_with(|| source.clone());
        }
    }
    // Instructions refer to debug information by number, and the numbers depend on paths.
    // hipRTC's random id has no fixed length, which moves other names.
    let has = |text: &str| memmem::find(bytes, text.as_bytes()).is_some();
    pieces.is_unsteady = has("Debug Info Version") || has("__hip_cuid_");
    Ok(pieces)
}
