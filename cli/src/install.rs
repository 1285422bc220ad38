//! Finds the shim and the daemon that belong to this command.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use jitcache_flow::parts;
use jitcache_proto::Digest;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::folders;

pub const SHIM: &str = "libjitcache.so";

/// Empty, unless `cargo install` built this command.
const EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/embedded-shim"));

fn own_folder() -> anyhow::Result<PathBuf> {
    let mut path = env::current_exe().context("cannot find this program's own file")?;
    path.pop();
    Ok(path)
}

pub fn daemon() -> anyhow::Result<PathBuf> {
    let path = own_folder()?.join("jitcached");
    if !path.is_file() {
        bail!("{} is missing: install jitcached beside jitcache", path.display());
    }
    Ok(path)
}

/// The shim, by a path that LD_PRELOAD and OPENCL_LAYERS can hold.
pub fn shim() -> anyhow::Result<PathBuf> {
    if !EMBEDDED.is_empty() {
        return provide(env!("EMBEDDED_SHIM_HASH"), |path| {
            let mut file = File::create_new(path)?;
            file.write_all(EMBEDDED).and_then(|()| file.sync_all())
        });
    }
    let folder = own_folder()?;
    let library = folder.with_file_name("lib");
    let Some(path) = [&folder, &library].map(|f| f.join(SHIM)).into_iter().find(|p| p.is_file())
    else {
        bail!("{SHIM} is in neither {} nor {}", folder.display(), library.display());
    };
    if fits_a_list(&path) {
        return Ok(path);
    }
    let name = Digest::of(path.as_os_str().as_bytes()).short();
    provide(&name, |link| symlink(&path, link))
        .with_context(|| format!("LD_PRELOAD cannot name {}", path.display()))
}

/// What LD_PRELOAD names in order to load `shim` on first need: the installation's stub, or else one
/// in the user's own folder.
pub fn stub(shim: &Path) -> anyhow::Result<PathBuf> {
    let is_current = |shim: &Path| {
        jitcache_preload::files().all(|(name, content)| {
            fs::metadata(shim.with_file_name(name)).is_ok_and(|it| it.len() == content.len() as u64)
        })
    };
    let mut shim = shim.to_owned();
    if !is_current(&shim) {
        let files = jitcache_preload::files().map(|file| file.1);
        let name = Digest::of_chunks(files.chain([shim.as_os_str().as_bytes()])).short();
        shim = provide(&name, |link| symlink(&shim, link))?;
        if let Some(folder) = shim.parent().filter(|_| !is_current(&shim)) {
            write_stub(folder)?;
        }
    }
    Ok(shim.with_file_name(jitcache_preload::name_to_preload()))
}

/// Writes the stub's folder into the one that has the shim.
pub fn write_stub(folder: &Path) -> anyhow::Result<()> {
    jitcache_preload::files()
        .try_for_each(|(name, content)| parts::write(folder, &name, 0o644, content))
        .with_context(|| format!("cannot write into {}", folder.display()))
}

/// The dynamic loader splits at spaces and colons, expands `$LIB` and the like, and has no quoting.
pub fn fits_a_list(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// A shim in the user's own folder `name`. `create` puts it there the first time.
fn provide(name: &str, create: impl Fn(&Path) -> io::Result<()>) -> anyhow::Result<PathBuf> {
    let place = |base: PathBuf| -> io::Result<PathBuf> {
        folders::create_own(&base)?;
        if statvfs(&base)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let folder = base.join(name);
        let path = folder.join(SHIM);
        if !path.is_file() {
            folders::create_own(&folder)?;
            let unfinished = tempfile::Builder::new().make_in(&folder, &create)?;
            fs::rename(unfinished.path(), &path)?;
        }
        Ok(path)
    };
    folders::candidates("jitcache-shim")
        .filter(|base| fits_a_list(base))
        .find_map(|base| place(base).ok())
        .context("there is no writable folder for the shim: set TMPDIR to one")
}
