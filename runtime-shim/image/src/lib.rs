//! Parsers for device binaries and SYCL executables.

#![forbid(unsafe_code)]

mod format;

pub use format::Format;
