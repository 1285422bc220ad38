//! One field of the key.

use std::fmt::Write;

use jitcache_proto::{
    Digest, Hasher,
    limits::{MAX_TEXT, clip},
};

/// One field of the key: a sequence of labelled facts, and a line about each for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The hash of the facts so far. Each is chained to those before it.
    chain: Option<Digest>,
    pub(crate) summary: String,
}

impl Facts {
    /// A short value that people can read, such as a version.
    pub fn text(&mut self, label: &str, value: impl AsRef<[u8]>) -> &mut Self {
        let value = value.as_ref();
        self.add(label, value, &format!("{label} {}", String::from_utf8_lossy(value)))
    }

    /// A fact that is its own label.
    pub fn line(&mut self, line: &str) -> &mut Self {
        self.add("", line.as_bytes(), line)
    }

    /// Code or data, such as an image.
    pub fn content(&mut self, label: &str, content: impl AsRef<[u8]>) -> &mut Self {
        self.digest(label, Digest::of(content.as_ref()))
    }

    /// Something that is hashed already, such as a library.
    pub fn digest(&mut self, label: &str, digest: Digest) -> &mut Self {
        self.add(label, &digest.0, &format!("{label} #{}", digest.short()))
    }

    /// Options, verbatim: one whole string, or one element of a list.
    pub fn options(&mut self, options: impl AsRef<[u8]>) -> &mut Self {
        let words = String::from_utf8_lossy(options.as_ref());
        let lines = words.split_whitespace().collect::<Vec<_>>().join("\n");
        self.add("", options.as_ref(), &lines)
    }

    /// A specialization constant. Add them in the order of their ids.
    pub fn constant(&mut self, id: u32, value: &[u8]) -> &mut Self {
        let digits = value.iter().rev().fold(String::from("0x"), |mut digits, byte| {
            _ = write!(digits, "{byte:02x}");
            digits
        });
        self.text(&format!("constant {id} ="), digits)
    }

    pub(crate) fn add(&mut self, label: &str, value: &[u8], line: &str) -> &mut Self {
        let link = Hasher::default().piece(self.finish().0).piece(label).piece(value).finish();
        self.chain = Some(link);
        if !self.summary.is_empty() && !line.is_empty() && self.summary.len() < MAX_TEXT {
            self.summary.push('\n');
        }
        self.summary += clip(line, MAX_TEXT - self.summary.len());
        self
    }

    pub(crate) fn finish(&self) -> Digest {
        self.chain.unwrap_or(Digest([0; 32]))
    }
}
