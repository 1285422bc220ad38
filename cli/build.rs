//! `cargo install` installs no shared library, so a command that it builds carries its shim.
//! Every command carries the Python package.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-env-changed=JITCACHE_EMBED_SHIM");
    let out = PathBuf::from(variable("OUT_DIR"));
    list_python_package(&out)?;
    // Cargo leaves this file in the checkouts that it makes for itself.
    let fetched_by_cargo = Path::new("../.cargo-ok").exists();
    let asked = env::var_os("JITCACHE_EMBED_SHIM").is_some_and(|value| value == "1");
    let shim = if fetched_by_cargo || asked { fs::read(build_shim(&out))? } else { Vec::new() };
    let mut hasher = DefaultHasher::new();
    hasher.write(&shim);
    println!("cargo::rustc-env=EMBEDDED_SHIM_HASH={:016x}", hasher.finish());
    fs::write(out.join("embedded-shim"), shim)
}

fn build_shim(out: &Path) -> PathBuf {
    for sources in ["Cargo.lock", "client", "proto", "runtime-shim"] {
        println!("cargo::rerun-if-changed=../{sources}");
    }
    let (target, profile, folder) = (variable("TARGET"), variable("PROFILE"), out.join("shim"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--locked", "--package", "jitcache-shim", "--target", &target]);
    // The outer cargo holds the lock on its own folder.
    cargo.arg("--target-dir").arg(&folder).env("CARGO_BUILD_BUILD_DIR", &folder);
    cargo.args((profile == "release").then_some("--release"));
    assert!(cargo.status().expect("cargo starts").success(), "the shim did not build");
    folder.join(target).join(profile).join("libjitcache.so")
}

fn list_python_package(out: &Path) -> std::io::Result<()> {
    let root = Path::new("../runtime-shim/python").canonicalize()?;
    println!("cargo::rerun-if-changed={}", root.display());
    let (mut folders, mut files) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            match entry?.path() {
                path if path.is_dir() => folders.push(path),
                path if path.extension().is_some_and(|it| it == "py") => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    let (mut hasher, mut list) = (DefaultHasher::new(), String::new());
    for path in &files {
        let name = path.strip_prefix(&root).expect("it was found there");
        (name, fs::read(path)?).hash(&mut hasher);
        list += &format!("({name:?}, include_str!({path:?})),");
    }
    println!("cargo::rustc-env=PYTHON_PACKAGE_HASH={:016x}", hasher.finish());
    fs::write(out.join("python-package.rs"), format!("&[{list}]"))
}
