//! The headers that NVRTC carries and installs.

use std::fs;

use jitcache_tests::cuda::{Toolkit, kernel};
use jitcache_tests::{images::site_packages, need};

#[test]
fn bundled_headers_are_installed_by_a_real_compile_and_then_count_as_files() {
    let (toolkit, newest) = (need!(Toolkit::new(13)), need!(site_packages("cuda-newest")));
    let (mut rig, source) = (toolkit.rig(), format!("#include <cuda_fp16.h>\n{}", kernel("5")));
    rig.set("LD_LIBRARY_PATH", newest.join("nvidia/cu13/lib"));
    let (folder, nvrtc) = (rig.path("headers"), toolkit.unlinked("nvrtc"));
    let compile = || {
        let mut command = rig.cached(&nvrtc);
        command
            .args(["-L", "libnvrtc.so.13", "-o"])
            .arg(format!("--use-bundled-headers={}", folder.display()))
            .arg(&source);
        command
    };
    let expected = rig.miss(&mut compile());
    assert_eq!([rig.miss(&mut compile()), rig.hit(&mut compile())], [&*expected; 2]);
    rig.write("headers/cuda_fp16.h", "#define value edited\n");
    assert!(rig.miss(&mut compile()).contains(".entry edited"));
    fs::remove_dir_all(&folder).unwrap();
    assert_eq!(rig.miss(&mut compile()), expected);
}
