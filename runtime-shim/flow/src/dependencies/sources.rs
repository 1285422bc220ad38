//! What a compiler with a preprocessor is given.

use std::{borrow::Cow, path::PathBuf};

use jitcache_proto::KeyFormat;
use memchr::memmem;

use super::roots::Root;

/// The text that a compiler with a preprocessor is given, and where it looks for more.
#[derive(Clone, Default)]
pub struct Sources<'a> {
    /// The source, and the headers that are passed in memory.
    pub texts: Vec<&'a [u8]>,
    /// The options as they stand in the key, and any that the environment adds.
    pub options: Vec<Cow<'a, [u8]>>,
    /// The names of the headers that are passed in memory.
    pub header_names: Vec<&'a [u8]>,
    /// Folders in which the caller knows that nothing is an input.
    pub ignored: Vec<PathBuf>,
    /// Folders that the key leaves out.
    pub roots: Vec<Root<'a>>,
}

impl Sources<'_> {
    /// Entries of format 2 lack the size that `__has_embed` learns, and what PoCL's assembler reads.
    pub(crate) fn key_format(&self) -> KeyFormat {
        let has =
            |word: &str| self.all_text().any(|it| memmem::find(it, word.as_bytes()).is_some());
        let is_suspect = ["__has_embed", ".incbin", ".include"].into_iter().any(has);
        if is_suspect { KeyFormat::Verified } else { KeyFormat::Observed }
    }

    pub(super) fn all_text(&self) -> impl Iterator<Item = &[u8]> {
        self.texts.iter().copied().chain(self.options.iter().map(|options| &options[..]))
    }
}
