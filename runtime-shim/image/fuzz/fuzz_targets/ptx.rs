#![no_main]

use jitcache_image::Format;
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus { jitcache_image_fuzz::parse_as(&[Format::Ptx], bytes) });
