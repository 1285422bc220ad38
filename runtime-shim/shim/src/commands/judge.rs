//! Whether two runs of a command made the same code.

use std::borrow::Cow;

use jitcache_flow::{Verdict, dependencies::replace};
use jitcache_image::fatbin;
use memchr::memmem;

use super::{line::nvcc_stem, module_id};

const FAT_BINARY: [u8; 6] = [0x50, 0xed, 0x55, 0xba, 1, 0];

pub fn of_results(cached: &[u8], fresh: &[u8]) -> Verdict {
    let both = [cached, fresh].map(|code| {
        nvcc_stem(code).map_or(code.to_vec(), |stem| replace(code, stem, &vec![b'x'; stem.len()]))
    });
    let [cached, fresh] = both.each_ref().map(|code| device_code(code));
    let has_random_names = cached.iter().any(|code| module_id::is_in(code))
        || (!cached.is_empty() && module_id::is_in(&both[0]));
    if both[0] == both[1] || !has_random_names && cached == fresh {
        return Verdict::of_code([[&both[0][..], &both[1]]]);
    }
    // The host's code holds such names as data, and cannot be compared.
    match Verdict::of_code(cached.iter().zip(&fresh).map(|(one, other)| [&**one, &**other])) {
        Verdict::Same => Verdict::Unjudged,
        other => other,
    }
}

/// The members of the fat binary in a file, if there is one.
pub fn device_code(file: &[u8]) -> Vec<Cow<'_, [u8]>> {
    let members =
        memmem::find_iter(file, &FAT_BINARY).find_map(|at| fatbin::members(&file[at..]).ok());
    members.iter().flatten().filter_map(|member| member.contents().ok()).collect()
}
