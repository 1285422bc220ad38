//! The canonical key and variant id, as `entry.proto` defines them.

use std::fmt;

use crate::{
    Digest, Hasher,
    v1::{Dependency, Description, Entry, Part},
};

/// The version of the rules that turn a build into fields.
pub const KEY_FORMAT: u32 = KeyFormat::First as u32;

/// All formats have the same fields. A kind of build moves to a later one when its earlier entries
/// may hold wrong code. Those stay listed, and miss as `outdated`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyFormat {
    #[default]
    First = 1,
    /// Compiles of source, whose inputs were guessed before, and loads of PTX.
    Observed = 2,
    /// The frameworks' builds, which were shared unless a hazard was known.
    Verified = 3,
}

/// The names of the key's fields.
pub mod field {
    pub const BACKEND: &str = "backend";
    pub const DEVICE: &str = "device";
    pub const COMPILER: &str = "compiler";
    pub const INPUTS: &str = "inputs";
    pub const COMPILE_OPTIONS: &str = "compile_options";
    pub const LINK_OPTIONS: &str = "link_options";
    pub const CONSTANTS: &str = "constants";
    pub const ENVIRONMENT: &str = "environment";
}

/// Names a build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Digest);

/// Names one of a key's entries, by the files that its build looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variant(pub Digest);

impl Variant {
    pub fn of(dependencies: &[Dependency]) -> Self {
        let mut hasher = Hasher::default();
        for Dependency { root, path, state, digest } in dependencies {
            hasher.piece(root).piece(path).number(state.cast_unsigned()).piece(digest);
        }
        Self(hasher.finish())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Description {
    pub fn key(&self) -> Key {
        let mut hasher = Hasher::default();
        hasher.piece("jitcache key").number(self.key_format);
        for field in &self.fields {
            hasher.piece(&field.name).piece(&field.digest);
        }
        Key(hasher.finish())
    }

    /// The summary of the field called `name`, or "".
    pub fn summary(&self, name: &str) -> &str {
        self.fields.iter().find(|field| field.name == name).map_or("", |field| &field.summary)
    }
}

impl Entry {
    pub fn variant(&self) -> Variant {
        Variant::of(&self.dependencies)
    }

    /// Without the text that is only for people: options, variables' values and names. A node that
    /// asks for this key has those itself.
    #[must_use]
    pub fn redacted(mut self) -> Self {
        let fields = self.description.iter_mut().flat_map(|it| &mut it.fields);
        fields.for_each(|field| field.summary = String::new());
        Self { program: String::new(), ..self }
    }

    /// The payload's size.
    pub fn size(&self) -> u64 {
        Part::total(&self.parts)
    }
}

impl Part {
    /// The size of a payload made of `parts`.
    pub fn total(parts: &[Part]) -> u64 {
        parts.iter().fold(0, |sum, part| sum.saturating_add(part.size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Field;

    fn piece(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
    }

    #[test]
    fn the_key_is_what_the_contract_spells_out() {
        let field = Field { name: "n".into(), digest: vec![7; 32].into(), summary: "text".into() };
        let description = Description { key_format: 1, fields: vec![field] };
        let spelled = [piece(b"jitcache key"), vec![1, 0, 0, 0], piece(b"n"), piece(&[7; 32])];
        assert_eq!(description.key(), Key(Digest::of(&spelled.concat())));
    }

    #[test]
    fn the_variant_is_what_the_contract_spells_out() {
        let absent =
            Dependency { root: "base".into(), path: "a.h".into(), state: 2, ..Default::default() };
        let spelled = [piece(b"base"), piece(b"a.h"), vec![2, 0, 0, 0], piece(b"")];
        assert_eq!(Variant::of(&[absent]), Variant(Digest::of(&spelled.concat())));
    }
}
