//! What the fuzz targets share.

use jitcache_image::{Binary, Format};
use libfuzzer_sys::Corpus;

/// Parses `bytes` if they are in one of `formats`, so that each target's corpus stays on its parser.
pub fn parse_as(formats: &[Format], bytes: &[u8]) -> Corpus {
    if !Format::identify(bytes).is_some_and(|format| formats.contains(&format)) {
        return Corpus::Reject;
    }
    if let Ok(binary) = Binary::parse(bytes) {
        assert_eq!(binary.format, Format::identify(bytes));
    }
    Corpus::Keep
}
