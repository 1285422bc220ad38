//! What a build leaves behind.

use bytes::Bytes;
use jitcache_proto::{Digest, limits::CHUNK, v1::Part};

use crate::Error;

/// A binary, and named parts for whatever else a caller can read after a real build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    /// The binary comes first.
    parts: Vec<(String, Bytes)>,
}

impl Artifact {
    pub fn new(binary: impl Into<Bytes>) -> Self {
        Self { parts: vec![("binary".to_owned(), binary.into())] }
    }

    /// Adds a part, such as the build log, in place of any with that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, content: impl Into<Bytes>) -> Self {
        self.set(name, content);
        self
    }

    /// As [`Self::with`], in place.
    pub fn set(&mut self, name: impl Into<String>, content: impl Into<Bytes>) {
        let (name, content) = (name.into(), content.into());
        match self.parts[1..].iter_mut().find(|part| part.0 == name) {
            Some(part) => part.1 = content,
            None => self.parts.push((name, content)),
        }
    }

    /// The binary of a hit is read-only, and aligned as `malloc` aligns.
    pub fn binary(&self) -> &Bytes {
        &self.parts[0].1
    }

    pub fn part(&self, name: &str) -> Option<&Bytes> {
        self.parts[1..].iter().find(|part| part.0 == name).map(|part| &part.1)
    }

    /// The names and contents of the parts after the binary, in the order in which they were added.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.parts[1..].iter().map(|(name, content)| (&name[..], content))
    }

    /// The size of all parts together.
    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.1.len() as u64).sum()
    }

    /// Cuts an entry's payload into its parts.
    pub fn from_payload(layout: Vec<Part>, mut payload: Bytes) -> Result<Self, Error> {
        if layout.is_empty() || Part::total(&layout) != payload.len() as u64 {
            return Err(Error::Protocol("a payload's size differs from its parts'"));
        }
        let cut = |part: Part| (part.name, payload.split_to(part.size as usize));
        Ok(Self { parts: layout.into_iter().map(cut).collect() })
    }

    pub(crate) fn layout(&self) -> Vec<Part> {
        let part = |(name, content): &(String, Bytes)| Part {
            name: name.clone(),
            size: content.len() as u64,
        };
        self.parts.iter().map(part).collect()
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of_chunks(self.parts.iter().map(|part| &part.1[..]))
    }

    pub(crate) fn chunks(&self) -> Vec<Bytes> {
        let contents = self.parts.iter().map(|part| &part.1);
        contents.flat_map(|all| all.chunks(CHUNK).map(|chunk| all.slice_ref(chunk))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_artifact_survives_the_trip_through_a_payload() {
        let artifact = Artifact::new(vec![1; CHUNK + 1]).with("empty", "").with("log", "warning");
        let payload = Bytes::from(artifact.chunks().concat());
        assert_eq!(artifact.digest(), Digest::of(&payload));
        assert_eq!(Artifact::from_payload(artifact.layout(), payload.clone()).unwrap(), artifact);
        assert!(Artifact::from_payload(artifact.layout(), payload.slice(1..)).is_err());
    }
}
