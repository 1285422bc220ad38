//! An overload that conda-forge's RocksDB links to, and that the `rocksdb` crate's snappy lacks.

use std::ffi::{c_int, c_void};

/// `snappy::CompressionOptions`.
#[repr(C)]
struct Options {
    level: c_int,
}

unsafe extern "C" {
    #[link_name = "_ZN6snappy8CompressEPNS_6SourceEPNS_4SinkENS_18CompressionOptionsE"]
    fn compress_with(source: *mut c_void, sink: *mut c_void, options: Options) -> usize;
}

/// `snappy::Compress(Source*, Sink*)`.
#[unsafe(export_name = "_ZN6snappy8CompressEPNS_6SourceEPNS_4SinkE")]
unsafe extern "C" fn compress(source: *mut c_void, sink: *mut c_void) -> usize {
    // SAFETY: both overloads ask the same of `source` and `sink`, and 1 is the default level.
    unsafe { compress_with(source, sink, Options { level: 1 }) }
}
