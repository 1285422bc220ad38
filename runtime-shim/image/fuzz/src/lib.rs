//! What the fuzz targets share.

use jitcache_image::{Binary, Comparison, Format, compare};
use libfuzzer_sys::Corpus;

/// Parses `bytes` if they are in one of `formats`, so that each target's corpus stays on its parser.
pub fn parse_as(formats: &[Format], bytes: &[u8]) -> Corpus {
    if !Format::identify(bytes).is_some_and(|format| formats.contains(&format)) {
        return Corpus::Reject;
    }
    if let Ok(binary) = Binary::parse(bytes) {
        assert_eq!(binary.format, Format::identify(bytes));
    }
    let mut other = bytes.to_vec();
    other[bytes.len() / 2] ^= 1;
    let [forth, back] = [compare(bytes, &other), compare(&other, bytes)];
    assert!(forth != Comparison::Same || !matches!(back, Comparison::Differs(_)));
    Corpus::Keep
}
