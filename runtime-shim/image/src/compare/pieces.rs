//! A binary as the hashes of its named pieces.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use memchr::memmem;

/// How two binaries compare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    Same,
    /// Names the first piece that differs.
    Differs(String),
    /// They differ only where two real builds may, and that may hide a difference in code.
    Unknown,
}

#[derive(Default)]
pub(super) struct Pieces {
    hashes: BTreeMap<String, DefaultHasher>,
    /// The name that the compiler gave the source, if the code may hold it. That of an OpenCL
    /// program is a counter or a temporary file.
    pub quoted_source: Option<Vec<u8>>,
    /// Whether the pieces themselves may differ between two real builds.
    pub is_unsteady: bool,
}

impl Pieces {
    /// Adds to the piece `name`.
    pub fn add(&mut self, name: &str, content: impl Hash) {
        content.hash(self.hashes.entry(name.to_owned()).or_default());
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        let hash = |pieces: &Self, name| pieces.hashes.get::<String>(name).map(Hasher::finish);
        let mut names = self.hashes.keys().chain(other.hashes.keys());
        let Some(name) = names.find(|name| hash(self, name) != hash(other, name)) else {
            return Comparison::Same;
        };
        let sources = self.quoted_source.as_ref().zip(other.quoted_source.as_ref());
        if self.is_unsteady || other.is_unsteady || sources.is_some_and(|it| it.0 != it.1) {
            return Comparison::Unknown;
        }
        Comparison::Differs(name.clone())
    }
}

/// A name without what NVIDIA's and AMD's compilers put into those of internal symbols: a random
/// number, the process id, and the lengths that depend on them.
pub(super) fn steady(name: &[u8]) -> Cow<'_, [u8]> {
    let marks =
        ["_INTERNAL_", "_GLOBAL__N_", "__nv_static_", "__hip_cuid_", ".intern.", ".static."];
    match marks.iter().any(|mark| memmem::find(name, mark.as_bytes()).is_some()) {
        true => {
            name.iter().copied().filter(|it| !matches!(it, b'0'..=b'9' | b'a'..=b'f')).collect()
        }
        false => name.into(),
    }
}
