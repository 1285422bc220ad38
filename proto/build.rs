use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=jitcache");
    let sources = ["cache", "admin", "record"].map(|name| format!("jitcache/v1/{name}.proto"));
    let files = protox::compile(sources, ["."])?;
    let generated = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(generated.join("descriptors.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .compile_fds(files)?;
    Ok(())
}
