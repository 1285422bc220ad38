//! An LLVM module, without the names of its source and its types, its metadata, and the offsets that
//! follow from those.

use memchr::memmem;

use super::pieces::{Pieces, steady};
use crate::binary::bitcode::{Item, name, walk};
use crate::budget::Budget;
use crate::error::Result;

/// The records of variables, functions and aliases, which start with the place of their name.
const NAMED: [u64; 3] = [7, 8, 14];
const SOURCE_NAME: u64 = 16;
/// LLVM adds a number to one that an earlier build of the process has used.
const TYPE_NAME: u64 = 19;
/// How many members of a structure are compared, which bounds the memory that it takes.
const MAX_MEMBERS: usize = 1 << 20;

pub(super) fn pieces(bytes: &[u8], budget: &Budget) -> Result<Pieces> {
    let (mut pieces, mut places, mut source) = (Pieces::default(), Vec::new(), Vec::new());
    let mut types = Vec::new();
    let strings = walk(bytes, budget, |item| match item {
        Item::Block(block) => match block.id {
            9 | 10 => pieces.add("the bitcode's attributes", block.bytes()),
            11 => pieces.add("the bitcode's constants", block.bytes()),
            12 => pieces.add("the bitcode's functions", block.bytes()),
            17 => types.push(block),
            _ => {}
        },
        Item::Record([SOURCE_NAME, name @ ..], _) => source.extend(name.iter().map(|&it| it as u8)),
        Item::Record(&[code, offset, size, ref rest @ ..], _) if NAMED.contains(&code) => {
            pieces.add("the bitcode's symbols", (code, rest));
            places.push((offset, size));
        }
        _ => {}
    })?;
    for block in types {
        block.items(MAX_MEMBERS, budget, |item| match item {
            Item::Record([TYPE_NAME, ..], _) | Item::Block(_) => {}
            Item::Record(values, _) => pieces.add("the bitcode's types", values),
        })?;
    }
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
