//! Cubins and PTX.

use object::elf::STT_FUNC;

use super::code::{Code, text};
use crate::budget::Budget;
use crate::elf::Elf;
use crate::error::Result;
use crate::fatbin::{Architecture, Scope};
use crate::reader::Reader;

/// In a symbol's `st_other`.
const ENTRY_POINT: u8 = 0x10;

pub(super) fn read_cubin(elf: &Elf<'_>, budget: &Budget) -> Result<Code> {
    // The flags were rearranged in version 8 of the ABI.
    let (number, exact) = match elf.abi_version {
        ..8 => (elf.flags & 0xFF, elf.flags & 0x800 != 0),
        _ => (elf.flags >> 8 & 0xFF, elf.flags & 0x8 != 0 || has_exact_attribute(elf)?),
    };
    let scope = if exact { Scope::Exact } else { Scope::Portable };
    let kernels = elf.symbols(budget)?.into_iter().filter(|symbol| {
        symbol.defined && symbol.kind == STT_FUNC && symbol.other & ENTRY_POINT != 0
    });
    Ok(Code {
        target: Some(format!("sm_{}", Architecture { number, scope })),
        kernels: kernels.map(|symbol| symbol.name.to_owned()).collect(),
    })
}

/// CUDA 13 keeps the `a` of `sm_90a` in an attribute.
fn has_exact_attribute(elf: &Elf<'_>) -> Result<bool> {
    const SIZED_VALUE: u8 = 4;
    const EXACT_TARGET: u8 = 9;
    let mut attributes = Reader::new(elf.section(".nv.compat").unwrap_or(&[]), "a cubin attribute");
    while !attributes.is_empty() {
        match (attributes.array()?, attributes.u16()?) {
            ([SIZED_VALUE, _], size) => _ = attributes.take(size)?,
            ([_, EXACT_TARGET], value) => return Ok(value != 0),
            _ => {}
        }
    }
    Ok(false)
}

pub(super) fn read_ptx(mut ptx: &[u8]) -> Code {
    let mut code = Code::default();
    while let Some(word) = next_word(&mut ptx) {
        match word {
            b".target" if code.target.is_none() => code.target = next_word(&mut ptx).map(text),
            b".entry" => code.kernels.extend(next_word(&mut ptx).map(text)),
            _ => {}
        }
    }
    // A kernel can be declared before it is defined.
    code.kernels.sort_unstable();
    code.kernels.dedup();
    code
}

/// The next directive, name or number outside of comments and strings.
fn next_word<'a>(ptx: &mut &'a [u8]) -> Option<&'a [u8]> {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte);
    loop {
        let (rest, end): (_, &[u8]) = match *ptx {
            [] => return None,
            [b'/', b'/', rest @ ..] => (rest, b"\n"),
            [b'/', b'*', rest @ ..] => (rest, b"*/"),
            [b'"', rest @ ..] => (rest, b"\""),
            [first, ..] if in_word(first) => {
                return ptx.split_off(..ptx.iter().take_while(|byte| in_word(byte)).count());
            }
            [_, rest @ ..] => {
                *ptx = rest;
                continue;
            }
        };
        *ptx = memchr::memmem::find(rest, end).map_or(&[], |at| &rest[at + end.len()..]);
    }
}
