//! AMD code objects.

use super::code::{Code, text};
use crate::budget::Budget;
use crate::elf::Elf;
use crate::error::Result;

const NOTE_METADATA: u32 = 32;

pub(super) fn read(elf: &Elf<'_>, budget: &Budget) -> Result<Code> {
    let symbols = elf.symbols(budget)?;
    let descriptors = symbols.iter().filter_map(|symbol| symbol.name.strip_suffix(".kd"));
    let metadata = elf.notes(".note").find(|(kind, _)| *kind == NOTE_METADATA);
    Ok(Code {
        target: metadata.and_then(|(_, metadata)| target(metadata)),
        kernels: descriptors.map(str::to_owned).collect(),
    })
}

/// The header's flags have only a number for the GPU. The metadata, in MessagePack, has its name
/// and features: `amdgcn-amd-amdhsa--gfx90a:xnack-`.
fn target(metadata: &[u8]) -> Option<String> {
    const KEY: &[u8] = b"\xADamdhsa.target";
    let value = match &metadata[memchr::memmem::rfind(metadata, KEY)? + KEY.len()..] {
        [tag @ 0xA0..=0xBF, rest @ ..] => rest.get(..usize::from(tag & 0x1F))?,
        [0xD9, length, rest @ ..] => rest.get(..usize::from(*length))?,
        _ => return None,
    };
    text(value).split_once("--").map(|(_, processor)| processor.to_owned())
}
