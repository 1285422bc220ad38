//! The driver's JIT options: two arrays, whose values are numbers, buffers and results.

use std::{ffi::CString, slice};

use jitcache_drivers::ffi::list;
use jitcache_flow::{Artifact, Bypass, Facts, Reason};

use crate::cuda::settings::refuse_option;

const THREADS_PER_BLOCK: u32 = 1;
const WALL_TIME: u32 = 2;
pub const INFO_LOG: &str = "info log";
/// Each log's name in an entry, and the options for its buffer and for that buffer's size.
const LOGS: [(&str, u32, u32); 2] = [(INFO_LOG, 3, 4), ("error log", 5, 6)];
/// It has no value.
const TARGET_FROM_CONTEXT: u32 = 8;
const TARGET: u32 = 9;
pub const FALLBACK_STRATEGY: u32 = 10;

/// The options that an application has passed.
#[derive(Default)]
pub struct Options {
    /// All but the outputs and the buffers, in order.
    pub numbers: Vec<(u32, u32)>,
    logs: Vec<Log>,
    has_outputs: bool,
}

struct Log {
    name: &'static str,
    size_option: u32,
    buffer: usize,
    capacity: usize,
    /// The address of the value that gave the capacity, where the driver puts the length.
    length: usize,
}

impl Options {
    /// Call this before the driver, which overwrites the buffers' sizes.
    ///
    /// # Safety
    /// These are the arrays of a call. They, and the buffers in them, outlive each use of the logs.
    pub unsafe fn new(count: u32, keys: *const u32, values: *mut usize) -> Result<Self, Bypass> {
        let refusal = |what: &dyn std::fmt::Display| Reason::JitOption.because(what);
        // SAFETY: the caller's promise.
        let both = unsafe { list(keys, count).zip(list(values.cast_const(), count)) };
        let (keys, given) = both.ok_or_else(|| refusal(&"a null array"))?;
        let mut options = Self::default();
        for (&key, &value) in keys.iter().zip(given) {
            options.has_outputs |= (THREADS_PER_BLOCK..=6).contains(&key);
            match key {
                WALL_TIME | 3..=6 => {}
                TARGET_FROM_CONTEXT => options.numbers.push((key, 0)),
                // A value is 32 bits wide, and the rest of its slot may be anything.
                0..=16 | 20..=24 | 29..=34 => options.numbers.push((key, value as u32)),
                // These are lists of symbols and addresses, or newer than we are.
                _ => return Err(refusal(&format_args!("CUjit_option {key}"))),
            }
        }
        for (name, buffer, size_option) in LOGS {
            let at = |option| keys.iter().rposition(|&key| key == option);
            let Some((buffer, size)) = at(buffer).zip(at(size_option)) else { continue };
            let (buffer, capacity) = (given[buffer], given[size] as u32 as usize);
            if buffer != 0 && capacity != 0 {
                let length = values.wrapping_add(size) as usize;
                options.logs.push(Log { name, size_option, buffer, capacity, length });
            }
        }
        Ok(options)
    }

    /// The numbers, for a call that is put off and so can have no outputs.
    pub fn without_outputs(self) -> Result<Vec<(u32, u32)>, Bypass> {
        let refusal = || Reason::JitOption.because("an output option for a single input");
        (!self.has_outputs).then_some(self.numbers).ok_or_else(refusal)
    }

    /// The numbers, and the room that cuts each log short.
    pub fn with_capacities(&self) -> Vec<(u32, u32)> {
        let capacities = self.logs.iter().map(|log| (log.size_option, log.capacity as u32));
        self.numbers.iter().copied().chain(capacities).collect()
    }

    /// What the driver has written to the buffers.
    pub fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        let read = |log: &Log| {
            // SAFETY: the promise made to `new`. The driver has written as much as it says.
            let text = unsafe {
                let length = (*(log.length as *const u32) as usize).min(log.capacity);
                slice::from_raw_parts(log.buffer as *const u8, length)
            };
            (log.name, text.to_vec())
        };
        self.logs.iter().map(read).collect()
    }

    /// Fills the buffers with an entry's logs, or empties them.
    pub fn write_logs(&self, artifact: Option<&Artifact>) {
        for log in &self.logs {
            let text = artifact.and_then(|it| it.part(log.name)).map_or(&[][..], |it| &it[..]);
            let length = text.len().min(log.capacity);
            let buffer = log.buffer as *mut u8;
            // SAFETY: the promise made to `new`, and nothing is written past the capacity.
            unsafe {
                buffer.copy_from_nonoverlapping(text.as_ptr(), length);
                *buffer.add(length.min(log.capacity - 1)) = 0;
                *(log.length as *mut usize) = length;
            }
        }
    }
}

/// The options that the driver would give its compiler: `embedded`, which a fat binary holds, then
/// those for the JIT options. Each of these is shown to give the driver's own cubin in the GPU tests.
pub fn for_compiler(
    embedded: &str,
    numbers: &[(u32, u32)],
    capability: u32,
) -> Result<Vec<CString>, Bypass> {
    let refusal = |what: &dyn std::fmt::Display| Reason::JitOption.because(what);
    if embedded.contains(['"', '\'', '\\']) {
        return Err(refusal(&embedded));
    }
    refuse_option(embedded.as_bytes())?;
    let mut words: Vec<_> = embedded.split_ascii_whitespace().map(str::to_owned).collect();
    for (at, &(key, value)) in numbers.iter().enumerate() {
        if numbers[..at].iter().any(|earlier| earlier.0 == key) {
            return Err(refusal(&format_args!("CUjit_option {key}, twice")));
        }
        words.push(match (key, value) {
            (TARGET_FROM_CONTEXT, _) | (11..=14 | 33, 0) => continue,
            (TARGET, _) if value == capability => continue,
            (0, 1..) => format!("--maxrregcount={value}"),
            (7, 0..=4) => format!("--opt-level={value}"),
            (11, 1) => "--device-debug".to_owned(),
            (12, 1) => "--verbose".to_owned(),
            (13, 1) => "--generate-line-info".to_owned(),
            (14, 1) => "--def-load-cache=cg".to_owned(),
            (14, 2) => "--def-load-cache=ca".to_owned(),
            (30, 0 | 1) => format!("--position-independent-code={}", value == 1),
            (31, 1..) => format!("--minnctapersm={value}"),
            (32, 1..) => format!("--maxntid={value}"),
            (33, 1) => "--override-directive-values".to_owned(),
            (34, 1..) => format!("--split-compile={value}"),
            _ => return Err(refusal(&format_args!("CUjit_option {key} = {value}"))),
        });
    }
    // The driver compiles for exactly its GPU, which from compute capability 9.0 on has a suffix.
    words.push(format!("--gpu-name=sm_{capability}{}", if capability >= 90 { "a" } else { "" }));
    words.into_iter().map(|word| CString::new(word).map_err(|it| refusal(&it))).collect()
}

pub fn describe(options: &[(u32, u32)], facts: &mut Facts) {
    for (key, value) in options {
        facts.options(format!("CUjit_option({key})={value}"));
    }
}

/// Options of our own making, with the buffers that they point to.
pub struct Arrays {
    keys: Vec<u32>,
    values: Vec<usize>,
    buffers: Vec<Vec<u8>>,
}

impl Arrays {
    /// A log's size gets a buffer to go with it.
    pub fn new(numbers: &[(u32, u32)]) -> Self {
        let mut arrays = Self { keys: Vec::new(), values: Vec::new(), buffers: Vec::new() };
        for &(key, value) in numbers {
            arrays.push(key, value as usize);
            if let Some(&(_, buffer_option, _)) = LOGS.iter().find(|log| log.2 == key) {
                let mut buffer = vec![0; value as usize];
                arrays.push(buffer_option, buffer.as_mut_ptr() as usize);
                arrays.buffers.push(buffer);
            }
        }
        arrays
    }

    fn push(&mut self, key: u32, value: usize) {
        self.keys.push(key);
        self.values.push(value);
    }

    /// The count and the two arrays.
    pub fn raw(&mut self) -> (u32, *mut u32, *mut usize) {
        (self.keys.len() as u32, self.keys.as_mut_ptr(), self.values.as_mut_ptr())
    }
}
