//! SPIR-V modules.

use super::code::{Code, text};
use crate::error::{Error, Result};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const OP_MEMORY_MODEL: u32 = 14;
const OP_ENTRY_POINT: u32 = 15;
const PHYSICAL_32: u32 = 1;
const PHYSICAL_64: u32 = 2;

pub(super) fn read(bytes: &[u8]) -> Result<Code> {
    const TRUNCATED: Error = Error::Truncated("the SPIR-V module");
    let decode = if bytes.starts_with(&MAGIC.to_le_bytes()) {
        u32::from_le_bytes
    } else {
        u32::from_be_bytes
    };
    let (words, []) = bytes.as_chunks() else { return Err(TRUNCATED) };
    let mut words = words.get(HEADER_WORDS..).ok_or(TRUNCATED)?;
    let mut code = Code::default();
    while let Some(first) = words.first().copied().map(decode) {
        let instruction = words.split_off(..(first >> 16) as usize).ok_or(TRUNCATED)?;
        match (first & 0xFFFF, instruction) {
            (_, []) => return Err(Error::Damaged("a SPIR-V instruction")),
            (OP_MEMORY_MODEL, [_, addressing, ..]) => {
                code.target = match decode(*addressing) {
                    PHYSICAL_32 => Some("spir".into()),
                    PHYSICAL_64 => Some("spir64".into()),
                    _ => None,
                };
            }
            (OP_ENTRY_POINT, [_, _, _, name @ ..]) => {
                let name: Vec<u8> =
                    name.iter().flat_map(|word| decode(*word).to_le_bytes()).collect();
                code.kernels.push(text(&name));
            }
            _ => {}
        }
    }
    Ok(code)
}
