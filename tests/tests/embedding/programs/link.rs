//! The cached link of bitcode, with DPC++'s own `llvm-link` and device libraries.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jitcache_programs::{Error, LinkTarget, link_bitcode};
use jitcache_tests::images::{llvm_tool, site_packages};
use jitcache_tests::{Run, Sandbox, Workload, files_under, need, toolchain};

use super::cache_in;

const LIBSPIRV: &str = "clc/remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc";
/// A function of each library that the program does not use.
const UNUSED: [&str; 2] = ["_Z15__spirv_ocl_cosd", "__devicelib_memset"];

/// A program for NVPTX, and the libraries that DPC++ links it with.
fn inputs() -> Option<[PathBuf; 3]> {
    let prefix = toolchain::part("sycl")?;
    let program = Workload::sycl(&prefix, "images/math.cpp")
        .args(["-fsycl-targets=nvptx64-nvidia-cuda", "-nocudalib", "-fsycl-device-only", "-w"])
        .arg("-fno-builtin")
        .named("math.bc");
    let library = |name| prefix.join("lib").join(name);
    Some([program.build(), library("devicelib-nvptx64-nvidia-cuda.bc"), library(LIBSPIRV)])
}

/// The names that `bitcode` defines.
fn defined(sandbox: &Sandbox, bitcode: &[u8]) -> Vec<String> {
    let mut nm = sandbox.command(llvm_tool("llvm-nm").unwrap());
    nm.args(["--defined-only", "--just-symbol-name"]).arg(sandbox.write("linked.bc", bitcode));
    nm.succeed().stdout.lines().map(str::to_owned).collect()
}

#[test]
fn a_link_takes_only_what_is_needed_and_is_cached_on_its_contents() {
    let sandbox = Sandbox::new();
    let (_daemon, cache) = (sandbox.daemon(), cache_in(&sandbox));
    let (real, log) = (need!(llvm_tool("llvm-link")), sandbox.write("links", ""));
    let script = format!("#!/bin/sh\n[ $1 = --version ] || echo >>{log:?}\nexec {real:?} \"$@\"\n");
    // Another thread's fork could hold a file that we wrote open, and running it would then fail.
    let linker = sandbox.path("llvm-link");
    sandbox.command("cp").arg(sandbox.write("script", script)).arg(&linker).succeed();
    fs::set_permissions(&linker, fs::Permissions::from_mode(0o755)).unwrap();
    let link = |inputs: &[PathBuf]| {
        let linked = link_bitcode(&cache, &linker, LinkTarget::Nvptx, inputs).unwrap();
        (linked.bitcode, linked.cached, fs::read(&log).unwrap().len())
    };
    let [program, devicelib, libspirv] = need!(inputs());
    let with = |library: PathBuf| [program.clone(), library, libspirv.clone()];

    let (needed, cached, links) = link(&with(devicelib.clone()));
    assert_eq!((cached, links), (false, 1));
    let names = defined(&sandbox, &needed);
    assert!(names.iter().any(|name| name == "memcmp"), "{names:?}");
    assert!(!names.iter().any(|name| UNUSED.contains(&name.as_str())), "{names:?}");

    let content = fs::read(&devicelib).unwrap();
    let moved = sandbox.write("elsewhere/devicelib-copy.bc", &content);
    assert_eq!(link(&with(moved.clone())), (needed.clone(), true, 1));

    fs::copy(devicelib.with_file_name("libsycl-cmath-nvptx64-nvidia-cuda.bc"), &moved).unwrap();
    let (changed, cached, links) = link(&with(moved));
    assert_eq!((changed != needed, cached, links), (true, false, 2));

    let (whole, cached, links) = link(&with(sandbox.write("unrecognized.bc", &content)));
    assert_eq!((cached, links), (false, 3));
    let all = defined(&sandbox, &whole);
    assert!(UNUSED.iter().all(|unused| all.iter().any(|name| name == unused)), "{all:?}");
}

#[test]
fn libdevice_counts_for_nvptx_and_not_for_native_cpu() {
    let sandbox = Sandbox::new();
    let (cache, linker) = (cache_in(&sandbox), need!(llvm_tool("llvm-link")));
    let libdevice = need!(site_packages("compilers")).join("nvidia/cu13/nvvm/libdevice");
    let inputs = [need!(inputs())[0].clone(), libdevice.join("libdevice.10.bc")];
    let is_linked_whole = |target| {
        let linked = link_bitcode(&cache, &linker, target, &inputs).unwrap();
        defined(&sandbox, &linked.bitcode).contains(&"__nv_cosf".to_owned())
    };
    assert_eq!([LinkTarget::Nvptx, LinkTarget::NativeCpu].map(is_linked_whole), [false, true]);
}

#[test]
fn every_installed_library_for_nvptx_is_recognized() {
    let mut files = files_under(&need!(toolchain::part("sycl")).join("lib"));
    files.retain(|file| file.to_string_lossy().ends_with("nvptx64-nvidia-cuda.bc"));
    assert!(files.len() > 10);
    files.retain(|file| !LinkTarget::Nvptx.is_device_library(file));
    assert_eq!(files, [] as [PathBuf; 0]);
}

#[test]
fn a_failed_link_names_the_file() {
    let sandbox = Sandbox::new();
    let (cache, linker) = (cache_in(&sandbox), need!(llvm_tool("llvm-link")));
    let link = |input| link_bitcode(&cache, &linker, LinkTarget::Nvptx, &[input]).unwrap_err();
    let error = link(sandbox.write("text.bc", "no bitcode"));
    assert!(matches!(&error, Error::Compile(log) if log.contains("text.bc")), "{error}");
    assert!(link(sandbox.path("absent.bc")).to_string().contains("absent.bc: No such file"));
}
