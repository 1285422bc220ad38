#![no_main]

use jitcache_image::{Format, Report, sycl::Image};
use libfuzzer_sys::{Corpus, fuzz_target};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if Format::identify(bytes).is_some() {
        return Corpus::Reject;
    }
    let _ = Report::of(bytes);
    let _ = jitcache_image::sycl::library_folders(bytes);
    let _ = Image { binary: bytes, ..Image::default() }.bundle_ids();
    Corpus::Keep
});
