//! A build's inputs, kept so that it can be built again for another driver or device.
//!
//! `jitcache run --record` stores recipes as entries of the kind `RECORDING`, and `jitcache prewarm`
//! makes them from executables. Either way a child process hands one to the shim, whose backend
//! makes the calls that the application would, and so arrives at the application's keys.

use bytes::Bytes;
use prost::Message;

/// The version of this encoding.
const FORMAT: u32 = 1;

/// The calls of one build.
#[derive(Clone, PartialEq, Message)]
pub struct Recipe {
    #[prost(uint32, tag = "1")]
    format: u32,
    /// As in the key. The part before the slash names the API: `opencl/link`.
    #[prost(string, tag = "2")]
    pub backend: String,
    /// The path or name of the API's library. Empty for the one that the system has.
    #[prost(bytes = "vec", tag = "3")]
    pub library: Vec<u8>,
    /// The working folder, for a build that reads files.
    #[prost(bytes = "vec", tag = "4")]
    pub directory: Vec<u8>,
    /// The variables that changed the code. Whoever starts the replaying process sets them.
    #[prost(message, repeated, tag = "5")]
    pub environment: Vec<Variable>,
    /// The last step of the build.
    #[prost(message, required, tag = "6")]
    pub step: Step,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Variable {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

/// One call of a compiler or linker.
#[derive(Clone, PartialEq, Message)]
pub struct Step {
    /// Such as `build`, `compile` or `link`.
    #[prost(string, tag = "1")]
    pub action: String,
    #[prost(message, repeated, tag = "2")]
    pub inputs: Vec<Input>,
    /// The steps whose results this one links, in order.
    #[prost(message, repeated, tag = "3")]
    pub steps: Vec<Step>,
    /// One element for an API that takes one string, and none for a null pointer.
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub options: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "5")]
    pub constants: Vec<Constant>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Input {
    /// Such as `source`, `il`, `binary` or `header`. Each backend has its own.
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(bytes = "bytes", tag = "3")]
    pub content: Bytes,
}

/// A specialization constant.
#[derive(Clone, PartialEq, Message)]
pub struct Constant {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

/// Why bytes are no recipe.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the recording has format version {0}, and this jitcache reads version {FORMAT}")]
    Format(u32),
    #[error("the recording is damaged: {0}")]
    Damaged(#[from] prost::DecodeError),
}

/// What every version of a recipe starts with.
#[derive(Message)]
struct Preamble {
    #[prost(uint32, tag = "1")]
    format: u32,
}

impl Recipe {
    pub fn new(backend: impl Into<String>, step: Step) -> Self {
        Self { format: FORMAT, backend: backend.into(), step, ..Self::default() }
    }

    /// The part of the backend's name before the slash.
    pub fn api(&self) -> &str {
        self.backend.split_once('/').map_or(&self.backend, |(api, _)| api)
    }

    pub fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        match Preamble::decode(bytes.clone())?.format {
            FORMAT => Ok(Self::decode(bytes)?),
            other => Err(Error::Format(other)),
        }
    }
}

impl Input {
    pub fn new(kind: &str, content: impl Into<Bytes>) -> Self {
        Self { kind: kind.to_owned(), name: Vec::new(), content: content.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_another_is_refused() {
        let stored = b"\x08\x01\x12\x03a/b\x32\x0e\x0a\x01b\x12\x07\x0a\x02il\x1a\x01x\x22\x00";
        let step = Step {
            action: "b".into(),
            inputs: vec![Input::new("il", "x")],
            options: vec![vec![]],
            ..Step::default()
        };
        assert_eq!(Recipe::from_bytes(stored[..].into()).unwrap(), Recipe::new("a/b", step));
        let newer = Recipe::from_bytes(b"\x08\x02\x10\x07"[..].into()).unwrap_err();
        assert!(newer.to_string().contains("version 2"), "{newer}");
    }
}
