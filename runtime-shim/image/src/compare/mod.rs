//! Whether two builds made the same code.
//!
//! Two real builds of one input differ in paths, temporary names and counters. So each format is cut
//! into named pieces that leave those out.
//!
//! | Binary | Compared | Unjudged if it differs |
//! |---|---|---|
//! | cubin, ZEBIN, AMD code object, the ELF inside Intel's CPU and PoCL binaries | loaded sections, their relocations and symbols, launch tables | code that holds its source's temporary name |
//! | PTX | all but comments and debug information | |
//! | LLVM bitcode | types, constants, symbols and instructions | with debug information or a HIP id; in OpenCL, with a string literal |
//! | SPIR-V | every byte | with debug information |
//! | the cubin of a PTX load | every byte | |
//! | a command's object | all but nvcc's temporary names | with internal names, unless its device code differs |
//! | all others | every byte | always |

mod bitcode;
mod elf;
mod pieces;
mod pocl;
mod ptx;

use memchr::memmem;

pub use self::pieces::Comparison;
use crate::binary::MAX_DEPTH;
use crate::budget::Budget;
use crate::elf::Elf;
use crate::error::Result;
use crate::format::Format;

/// The ELF types of Intel's OpenCL objects, libraries and executables, whose sections are binaries.
const INTEL_CONTAINERS: std::ops::RangeInclusive<u16> = 0xFF01..=0xFF04;

/// Compares the instructions and data of two binaries. Equal bytes are always [`Comparison::Same`],
/// and others that cannot be read are [`Comparison::Unknown`].
pub fn compare(first: &[u8], second: &[u8]) -> Comparison {
    let budget = Budget::for_input(if first.len() > second.len() { first } else { second });
    within([first, second], &budget, 0).unwrap_or(Comparison::Unknown)
}

fn within(both: [&[u8]; 2], budget: &Budget, depth: u8) -> Result<Comparison> {
    let [first, second] = both;
    budget.read(first.len().min(second.len()))?;
    if first == second {
        return Ok(Comparison::Same);
    }
    if depth > MAX_DEPTH {
        return Ok(Comparison::Unknown);
    }
    Ok(match both.map(Format::identify) {
        [Some(one), Some(other)] if one != other => {
            Comparison::Differs(format!("{one} and {other}"))
        }
        [Some(Format::Ptx), Some(_)] => ptx::pieces(first).compare(&ptx::pieces(second)),
        [Some(Format::LlvmBitcode), Some(_)] => {
            bitcode::pieces(first, budget)?.compare(&bitcode::pieces(second, budget)?)
        }
        [Some(Format::Spirv), Some(_)] if !both.iter().any(|it| has_debug_information(it)) => {
            Comparison::Differs("the SPIR-V".to_owned())
        }
        // PoCL adds a library for each size of work-group that has run, so only common ones count.
        [Some(Format::Pocl), Some(_)] => members(both.map(pocl::files), budget, depth)?,
        _ if both.iter().all(|it| it.starts_with(b"\x7fELF")) => {
            let both = [Elf::parse(first, budget)?, Elf::parse(second, budget)?];
            match INTEL_CONTAINERS.contains(&both[0].file_type.0) {
                true => members(both.each_ref().map(intel_members), budget, depth)?,
                false => elf::pieces(&both[0], budget)?.compare(&elf::pieces(&both[1], budget)?),
            }
        }
        _ => Comparison::Unknown,
    })
}

fn has_debug_information(spirv: &[u8]) -> bool {
    ["DebugInfo", "SPIRV.debug"].iter().any(|set| memmem::find(spirv, set.as_bytes()).is_some())
}

type Members<'a> = std::collections::BTreeMap<&'a str, &'a [u8]>;

/// Compares the members that both have. Where there is machine code, it outweighs the intermediate
/// code beside it, whose debug information names paths.
fn members([first, second]: [Members<'_>; 2], budget: &Budget, depth: u8) -> Result<Comparison> {
    let (mut has_same_code, mut rest) = (None, None);
    for (name, (one, other)) in
        first.iter().filter_map(|(name, one)| Some((name, (one, second.get(name)?))))
    {
        let verdict = if one.starts_with(b"\x7fELF") { &mut has_same_code } else { &mut rest };
        match within([one, other], budget, depth + 1)? {
            Comparison::Differs(what) => {
                return Ok(Comparison::Differs(format!("{what} in {name}")));
            }
            found => *verdict = Some(verdict.unwrap_or(true) && found == Comparison::Same),
        }
    }
    Ok(if has_same_code.or(rest) == Some(true) { Comparison::Same } else { Comparison::Unknown })
}

fn intel_members<'a>(elf: &Elf<'a>) -> Members<'a> {
    let is_beside =
        |name: &str| ["", ".shstrtab", "BuildOptions"].contains(&name) || name.ends_with("Debug");
    elf.sections.iter().filter(|it| !is_beside(it.name)).map(|it| (it.name, it.data)).collect()
}
