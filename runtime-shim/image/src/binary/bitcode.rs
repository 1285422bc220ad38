//! LLVM bitcode: the target triple and the kernels, which are records of the module's own block.
//! A nested block is decoded only on demand.

use super::code::{Code, text};
use crate::budget::Budget;
use crate::error::{Error, Result};

const TRUNCATED: Error = Error::Truncated("the LLVM bitcode");
const DAMAGED: Error = Error::Damaged("the LLVM bitcode");

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;

const MODULE_BLOCK: u64 = 8;
const STRINGS_BLOCK: u64 = 23;
const TRIPLE_RECORD: u64 = 2;
const FUNCTION_RECORD: u64 = 8;
/// The calling conventions `ptx_kernel`, `spir_kernel` and `amdgpu_kernel`.
const KERNEL_CONVENTIONS: [u64; 3] = [71, 76, 91];
/// How many values are kept of a module's own record. A triple is the longest that matters.
const KEPT_VALUES: usize = 256;

/// What a module's own block holds.
pub(crate) enum Item<'a, 'r> {
    /// Its code and first values, and its blob.
    Record(&'r [u64], &'a [u8]),
    Block(Block<'a>),
}

/// Calls `visit` with each item of the module, and returns the table of its names.
pub(crate) fn walk<'a>(
    bytes: &'a [u8],
    budget: &Budget,
    mut visit: impl FnMut(Item<'a, '_>),
) -> Result<&'a [u8]> {
    let (mut file, mut strings) = (Bits { bytes, at: 32 }, &[][..]);
    // Padding may follow the last block.
    while file.at / 8 + 8 < bytes.len() && file.fixed(2)? == ENTER_BLOCK {
        let block = file.block()?;
        match block.id {
            MODULE_BLOCK => block.items(KEPT_VALUES, budget, &mut visit)?,
            STRINGS_BLOCK => block.items(KEPT_VALUES, budget, |item| {
                if let Item::Record(_, blob) = item {
                    strings = blob;
                }
            })?,
            _ => {}
        }
    }
    Ok(strings)
}

/// A name in the table that [`walk`] returns.
pub(crate) fn name<'a>(
    strings: &'a [u8],
    (offset, size): (u64, u64),
    budget: &Budget,
) -> Result<&'a [u8]> {
    budget.read(size as usize)?;
    strings.get(offset as usize..).and_then(|rest| rest.get(..size as usize)).ok_or(TRUNCATED)
}

/// Whether any bitcode in `bytes` has inline assembly with `.incbin` or `.include`, in any case.
///
/// LLVM writes such a text without an abbreviation, as two chunks of six bits for each character.
/// So it can be found without decoding the blocks around it.
pub fn assembler_reads_files(bytes: &[u8]) -> bool {
    const CASE: u128 = 1 << 6;
    let chunks = |byte: u8| u128::from(byte & 31 | 32) | u128::from(byte >> 5) << 6;
    let pack = |each: &dyn Fn(u8) -> u128, text: &[u8]| {
        text.iter().rfold(0, |all, &it| all << 12 | each(it))
    };
    let mask = pack(&|byte| if byte == b'.' { 0xfff } else { 0xfff & !CASE }, b".incb");
    let wanted = [b".incb", b".incl"].map(|text| pack(&chunks, text) & mask);
    let mut window = 0;
    bytes.iter().any(|&byte| {
        window = window >> 8 | u128::from(byte) << 64;
        (5..13).any(|shift| wanted.contains(&(window >> shift & mask)))
    })
}

pub(super) fn read(bytes: &[u8], budget: &Budget) -> Result<Code> {
    let (mut target, mut names) = (None, Vec::new());
    let strings = walk(bytes, budget, |item| match item {
        Item::Record([TRIPLE_RECORD, triple @ ..], _) => {
            target = Some(triple.iter().map(|value| char::from(*value as u8)).collect());
        }
        Item::Record(&[FUNCTION_RECORD, offset, size, _, convention, is_declared_only, ..], _)
            if is_declared_only == 0 && KERNEL_CONVENTIONS.contains(&convention) =>
        {
            names.push((offset, size));
        }
        _ => {}
    })?;
    let kernels = names.into_iter().map(|place| name(strings, place, budget).map(text));
    Ok(Code { target: Some(target.ok_or(TRUNCATED)?), kernels: kernels.collect::<Result<_>>()? })
}

/// How an abbreviation encodes one value.
#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Char6,
    Blob,
}

pub(crate) struct Block<'a> {
    pub id: u64,
    id_width: u64,
    bits: Bits<'a>,
}

impl<'a> Block<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.bits.bytes
    }

    /// A record has its first `kept` values. Only the block's own abbreviations are known.
    pub fn items(
        mut self,
        kept: usize,
        budget: &Budget,
        mut visit: impl FnMut(Item<'a, '_>),
    ) -> Result<()> {
        const PLAIN: [Operand; 3] = [Operand::Variable(6), Operand::Array, Operand::Variable(6)];
        let mut abbreviations = Vec::new();
        let mut values = Vec::new();
        loop {
            let operands: &[Operand] = match self.bits.fixed(self.id_width)? {
                END_BLOCK => return Ok(()),
                ENTER_BLOCK => {
                    visit(Item::Block(self.bits.block()?));
                    continue;
                }
                DEFINE_ABBREVIATION => {
                    abbreviations.push(self.bits.abbreviation(budget)?);
                    continue;
                }
                PLAIN_RECORD => &PLAIN,
                id => abbreviations.get(id as usize - 4).ok_or(DAMAGED)?,
            };
            values.clear();
            let blob = self.bits.record(operands, &mut values, kept, budget)?;
            visit(Item::Record(&values, blob));
        }
    }
}

struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Bits<'a> {
    fn fixed(&mut self, width: u64) -> Result<u64> {
        if width > 32 {
            return Err(DAMAGED);
        }
        let end = self.at + width as usize;
        let bytes = self.bytes.get(self.at / 8..end.div_ceil(8)).ok_or(TRUNCATED)?;
        let value = bytes.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte));
        let value = value >> (self.at % 8) & ((1 << width) - 1);
        self.at = end;
        Ok(value)
    }

    /// Chunks of `width` bits, whose top bit says that another follows.
    fn variable(&mut self, width: u64) -> Result<u64> {
        match width {
            0 => return Ok(0),
            2..=32 => {}
            _ => return Err(DAMAGED),
        }
        let (more, mut value) = (1 << (width - 1), 0);
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        Err(DAMAGED)
    }

    /// `size` bytes that start and end on a word's boundary.
    fn aligned(&mut self, size: u64) -> Result<&'a [u8]> {
        let start = self.at.div_ceil(32) * 4;
        let bytes = self.bytes.get(start..).and_then(|rest| rest.get(..size as usize));
        let bytes = bytes.ok_or(TRUNCATED)?;
        self.at = (start + bytes.len()).next_multiple_of(4) * 8;
        Ok(bytes)
    }

    fn block(&mut self) -> Result<Block<'a>> {
        let (id, id_width) = (self.variable(8)?, self.variable(4)?);
        self.aligned(0)?;
        let words = self.fixed(32)?;
        Ok(Block { id, id_width, bits: Bits { bytes: self.aligned(words * 4)?, at: 0 } })
    }

    fn abbreviation(&mut self, budget: &Budget) -> Result<Vec<Operand>> {
        let count = self.variable(5)?;
        budget.read((count as usize).saturating_mul(size_of::<Operand>()))?;
        let operands = (0..count).map(|_| {
            if self.fixed(1)? == 1 {
                return Ok(Operand::Literal(self.variable(8)?));
            }
            match self.fixed(3)? {
                1 => Ok(Operand::Fixed(self.variable(5)?)),
                2 => Ok(Operand::Variable(self.variable(5)?)),
                3 => Ok(Operand::Array),
                4 => Ok(Operand::Char6),
                5 => Ok(Operand::Blob),
                _ => Err(DAMAGED),
            }
        });
        operands.collect()
    }

    fn record(
        &mut self,
        operands: &[Operand],
        values: &mut Vec<u64>,
        kept: usize,
        budget: &Budget,
    ) -> Result<&'a [u8]> {
        let mut operands = operands.iter().copied();
        while let Some(operand) = operands.next() {
            let (count, element) = match operand {
                Operand::Array => (self.variable(6)?, operands.next().ok_or(DAMAGED)?),
                Operand::Blob => return self.variable(6).and_then(|size| self.aligned(size)),
                scalar => (1, scalar),
            };
            // A literal takes no bits, so the block's end alone does not bound this loop.
            budget.read((count as usize).max(1))?;
            for _ in 0..count {
                let value = self.scalar(element)?;
                if values.len() < kept {
                    values.push(value);
                }
            }
        }
        Ok(&[])
    }

    fn scalar(&mut self, operand: Operand) -> Result<u64> {
        const CHAR6: &[u8; 64] =
            b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
        match operand {
            Operand::Literal(value) => Ok(value),
            Operand::Fixed(width) => self.fixed(width),
            Operand::Variable(width) => self.variable(width),
            Operand::Char6 => Ok(CHAR6[self.fixed(6)? as usize].into()),
            Operand::Array | Operand::Blob => Err(DAMAGED),
        }
    }
}
