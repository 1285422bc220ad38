//! The `jitcache.v1` gRPC contract, the canonical key and the limits.

#![forbid(unsafe_code)]

mod digest;
mod invalid;
pub mod job;
mod key;
pub mod limits;
pub mod seal;
mod validate;
pub mod written;

pub use digest::{Digest, Hasher};
pub use invalid::Invalid;
pub use key::{KEY_FORMAT, Key, KeyFormat, Variant, field};

/// Peers with different numbers do not work together. Raise it when one would misread the other.
pub const PROTOCOL: u32 = 2;

/// What the builds of `jitcache doctor` are called. They stay out of a remote store.
pub const PROBE_PROGRAM: &str = "jitcache-doctor";

/// The metadata by which a Put says that it is an import. `cache.proto` has its meaning.
pub const LAST_USED: &str = "jitcache-last-used";

/// The generated messages, clients and servers. The `.proto` files document them.
#[allow(clippy::large_enum_variant, clippy::doc_overindented_list_items)]
pub mod v1 {
    tonic::include_proto!("jitcache.v1");
}

/// The encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
