//! An empty shared library of 32 bits. Few linkers can make one for the other word size.

use jitcache_arch::{NARROW_FLAGS, NARROW_MACHINE};

const SEGMENTS: u32 = 52;
const DYNAMIC: u32 = SEGMENTS + 3 * 32;
const HASHES: u32 = DYNAMIC + 6 * 8;
const SYMBOLS: u32 = HASHES + 16;
const STRINGS: u32 = SYMBOLS + 16;
const SIZE: u32 = STRINGS + 4;
const WRITABLE: u32 = 6;

#[rustfmt::skip]
const WORDS: [u32; SIZE as usize / 4] = [
    // The header of a little-endian shared object with three segments and no sections.
    u32::from_le_bytes(*b"\x7fELF"), 0x01_01_01, 0, 0, 3 | NARROW_MACHINE << 16, 1, 0, SEGMENTS, 0,
    NARROW_FLAGS, SEGMENTS | 32 << 16, 3, 0,
    // All of the file, its dynamic section, and a stack that need not be executable.
    1, 0, 0, 0, SIZE, SIZE, WRITABLE, 1 << 16,
    2, DYNAMIC, DYNAMIC, DYNAMIC, HASHES - DYNAMIC, HASHES - DYNAMIC, WRITABLE, 4,
    0x6474_e551, 0, 0, 0, 0, 0, WRITABLE, 16,
    // Where the three tables are, and the sizes of the strings and of a symbol.
    4, HASHES, 5, STRINGS, 6, SYMBOLS, 10, 4, 11, 16, 0, 0,
    // One empty bucket, the null symbol, and the empty string.
    1, 1, 0, 0,
    0, 0, 0, 0,
    0,
];

// SAFETY: words are bytes. Both processors are little-endian.
pub static LIBRARY: [u8; SIZE as usize] = unsafe { std::mem::transmute(WORDS) };
