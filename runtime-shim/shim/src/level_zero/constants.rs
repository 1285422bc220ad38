//! Level Zero passes a specialization constant without its size, which only the SPIR-V tells.

use std::collections::HashMap;

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const OP_TYPE_BOOL: u32 = 20;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_SPEC_CONSTANT_TRUE: u32 = 48;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_FUNCTION: u32 = 54;
const OP_DECORATE: u32 = 71;
const SPEC_ID: u32 = 1;

/// The largest constant, in bytes.
pub const MAX_SIZE: usize = 8;

/// The size of each constant in bytes, by id. `None` for a module that leaves any in doubt.
pub fn sizes(spirv: &[u8]) -> Option<HashMap<u32, usize>> {
    let words = spirv.as_chunks().0;
    let word = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    let mut words = words.get(HEADER_WORDS..).filter(|_| word(&words[0]) == MAGIC)?;
    // The sizes of types and of constants, which share one space of result ids.
    let (mut known, mut decorated) = (HashMap::new(), Vec::new());
    while let Some(first) = words.first().map(word) {
        let operands = words.split_off(..(first >> 16) as usize)?.get(1..)?;
        let operand = |index: usize| operands.get(index).map(word);
        match first & 0xFFFF {
            OP_DECORATE if operand(1)? == SPEC_ID => decorated.push((operand(2)?, operand(0)?)),
            OP_TYPE_BOOL => _ = known.insert(operand(0)?, 1),
            OP_TYPE_INT | OP_TYPE_FLOAT => _ = known.insert(operand(0)?, operand(1)? as usize / 8),
            OP_SPEC_CONSTANT_TRUE..=OP_SPEC_CONSTANT => {
                known.insert(operand(1)?, *known.get(&operand(0)?)?);
            }
            OP_FUNCTION => break,
            _ => {}
        }
    }
    let mut sizes = HashMap::new();
    for (id, result) in decorated {
        let size = *known.get(&result).filter(|size| (1..=MAX_SIZE).contains(size))?;
        (*sizes.entry(id).or_insert(size) == size).then_some(())?;
    }
    Some(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(instructions: &[&[u32]]) -> Vec<u8> {
        let mut words = vec![MAGIC, 0x1_0000, 0, 100, 0];
        for instruction in instructions {
            words.push((instruction.len() as u32) << 16 | instruction[0]);
            words.extend(&instruction[1..]);
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    fn two_constants(second_id: u32) -> Vec<u8> {
        module(&[
            &[OP_DECORATE, 20, SPEC_ID, 7],
            &[OP_DECORATE, 21, SPEC_ID, second_id],
            &[OP_TYPE_FLOAT, 10, 16],
            &[OP_TYPE_BOOL, 11],
            &[OP_SPEC_CONSTANT, 10, 20, 0],
            &[OP_SPEC_CONSTANT_TRUE, 11, 21],
        ])
    }

    #[test]
    fn a_constant_has_the_size_of_its_type() {
        assert_eq!(sizes(&two_constants(8)), Some([(7, 2), (8, 1)].into()));
    }

    #[test]
    fn two_sizes_for_one_id_are_no_answer() {
        assert_eq!(sizes(&two_constants(7)), None);
    }

    #[test]
    fn a_damaged_module_gives_no_size_that_would_overrun_a_value() {
        let whole = two_constants(8);
        assert_eq!(sizes(&whole[..whole.len() - 4]), None);
        for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 0xFF)]) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            assert!(sizes(&damaged).unwrap_or_default().values().all(|&size| size <= MAX_SIZE));
            assert!(sizes(&whole[..at]).is_none_or(|sizes| sizes.is_empty()));
        }
    }
}
