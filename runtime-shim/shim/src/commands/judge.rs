//! Whether two runs of a command made the same code.

use std::borrow::Cow;

use jitcache_flow::{Artifact, Verdict, dependencies::replace};
use jitcache_image::fatbin;
use memchr::memmem;

use super::line::nvcc_stem;

const FAT_BINARY: [u8; 6] = [0x50, 0xed, 0x55, 0xba, 1, 0];

/// Whether there are names that hold a hash of the source's path, and perhaps a random number.
pub fn has_module_id(code: &[u8]) -> bool {
    let marks = ["_INTERNAL_", "_GLOBAL__N_", "__nv_static_", "__nv_module_id"];
    marks.iter().any(|mark| memmem::find(code, mark.as_bytes()).is_some())
}

pub fn of_results(cached: &Artifact, fresh: &Artifact) -> Verdict {
    let both = [cached, fresh].map(|artifact| {
        let code = &artifact.binary()[..];
        nvcc_stem(code).map_or(code.to_vec(), |stem| replace(code, stem, &vec![b'x'; stem.len()]))
    });
    let [cached, fresh] = both.each_ref().map(|code| device_code(code));
    let has_random_names = cached.iter().any(|code| has_module_id(code))
        || (!cached.is_empty() && has_module_id(&both[0]));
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
fn device_code(file: &[u8]) -> Vec<Cow<'_, [u8]>> {
    let members =
        memmem::find_iter(file, &FAT_BINARY).find_map(|at| fatbin::members(&file[at..]).ok());
    members.iter().flatten().filter_map(|member| member.contents().ok()).collect()
}
