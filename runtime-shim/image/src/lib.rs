//! Parsers for device binaries and SYCL executables.
//!
//! Any bytes give a result or an [`Error`], in time and memory that are bounded by their length.

#![forbid(unsafe_code)]

mod binary;
mod budget;
mod compare;
mod compression;
mod elf;
mod error;
pub mod fatbin;
mod format;
mod reader;
mod report;
pub mod sycl;

pub use binary::{Binary, Member, bitcode::assembler_reads_files};
pub use compare::{Comparison, compare};
pub use compression::Compression;
pub use error::Error;
pub use format::Format;
pub use report::{ImageReport, Report};
