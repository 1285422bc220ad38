#![no_main]

use jitcache_image::Format::{AmdGpu, Cubin, OpenClExecutable, Zebin};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    jitcache_image_fuzz::parse_as(&[AmdGpu, Cubin, OpenClExecutable, Zebin], bytes)
});
