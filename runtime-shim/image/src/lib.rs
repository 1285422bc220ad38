//! Parsers for device binaries and SYCL executables.
