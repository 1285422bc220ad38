use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=jitcache");
    let files = protox::compile(["jitcache/v1/cache.proto", "jitcache/v1/admin.proto"], ["."])?;
    let generated = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(generated.join("descriptors.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .compile_fds(files)?;
    Ok(())
}
