//! What a `file://` store needs beyond `object_store`. These functions block.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::{
    fs::Mode,
    process::{getegid, umask},
};

const GROUP_WRITES: u32 = 0o020;
const SET_GROUP: u32 = 0o2000;

/// Makes the folder, closed to other users, unless somebody has prepared it. New objects are open
/// to its group if that may write it, and otherwise to nobody, whatever the umask was.
///
/// The umask is the whole process's. The local store lies in private folders, and does not mind.
pub fn prepare(folder: &Path) -> io::Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let found = made.and_then(|()| folder.metadata());
    let found =
        found.map_err(|error| io::Error::other(format!("cannot make {folder:?}: {error}")))?;
    let passes_group = found.mode() & SET_GROUP != 0 || found.gid() == getegid().as_raw();
    let mask = match (passes_group, found.mode() & GROUP_WRITES != 0) {
        (true, true) => 0o007,
        (true, false) => 0o027,
        (false, _) => 0o077,
    };
    umask(Mode::from_raw_mode(mask));
    Ok(())
}

/// The files `NAME#N` that writes go to before they get their name. No listing shows them.
pub fn staged(folder: &Path, found: &mut Vec<(PathBuf, u64, SystemTime)>) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = file.file_name();
        let number = name.to_str().and_then(|name| name.rsplit_once('#')?.1.parse::<u64>().ok());
        if file.file_type().is_ok_and(|kind| kind.is_dir()) {
            staged(&file.path(), found);
        } else if number.is_some()
            && let Ok(metadata) = file.metadata()
            && let Ok(modified) = metadata.modified()
        {
            found.push((file.path(), metadata.len(), modified));
        }
    }
}
