//! Writing to a `file://` store, with modes that neither a umask nor a default ACL widens.
//! `object_store` does the reading. These functions block.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::{
        fd::IntoRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

const SET_GROUP: u32 = 0o2000;
const GROUP: u32 = 0o070;

/// An object that has not got its name yet. It holds no descriptor, since closing one can block.
#[derive(Clone)]
pub struct Staged {
    path: PathBuf,
    target: PathBuf,
}

impl Staged {
    /// Makes `root`, closed to other users, unless somebody has prepared it.
    pub fn create(root: &Path, target: PathBuf) -> io::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(root);
        let found = made.and_then(|()| root.metadata());
        let found =
            found.map_err(|error| io::Error::other(format!("cannot make {root:?}: {error}")))?;
        let mode = folder_mode(found.mode(), found.gid() == rustix::process::getegid().as_raw());
        make_folders(target.parent().unwrap_or(root), mode)?;
        let mut path = target.clone().into_os_string();
        path.push(format!("#{}", fastrand::u64(1..)));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        // Some file systems have no modes.
        let _ = file.set_permissions(Permissions::from_mode(mode & 0o660));
        Ok(Self { path: path.into(), target })
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(bytes)?;
        // NFS reports a full disk only now.
        // SAFETY: the descriptor is ours alone.
        if unsafe { libc::close(file.into_raw_fd()) } == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Gives it its name and returns its entity tag, unless the name is taken and must be `new`.
    pub fn publish(&self, new: bool) -> io::Result<Option<String>> {
        let file = self.path.metadata()?;
        let micros =
            file.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
        let tag = format!("{:x}-{micros:x}-{:x}", file.ino(), file.len());
        if !new {
            return fs::rename(&self.path, &self.target).map(|()| Some(tag));
        }
        let linked = fs::hard_link(&self.path, &self.target);
        self.discard();
        match linked {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            linked => linked.map(|()| Some(tag)),
        }
    }

    /// `prune` collects what this leaves.
    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The group gets its rights to the store's own folder only if that was opened to it on purpose. A
/// plain `mkdir` lets everybody read, or the group write too.
fn folder_mode(root: u32, is_our_group: bool) -> u32 {
    let is_shared = root & SET_GROUP != 0 || (is_our_group && root & 0o777 == 0o770);
    0o700 | if is_shared { root & (SET_GROUP | GROUP) } else { 0 }
}

fn make_folders(folder: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|it| !it.exists()).collect();
    for folder in missing.into_iter().rev() {
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
            Ok(()) => _ = fs::set_permissions(folder, Permissions::from_mode(mode)),
        }
    }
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

#[cfg(test)]
mod tests {
    use object_store::{ObjectStoreExt, local::LocalFileSystem};

    use super::*;

    #[test]
    fn only_a_folder_that_was_prepared_for_its_group_is_open_to_it() {
        for (root, expected) in [
            (0o755, 0o700),
            (0o775, 0o700),
            (0o750, 0o700),
            (0o1777, 0o700),
            (0o770, 0o770),
            (0o2775, 0o2770),
            (0o2750, 0o2750),
        ] {
            assert_eq!(folder_mode(root, true), expected, "{root:o}");
        }
        assert_eq!(folder_mode(0o770, false), 0o700);
    }

    #[tokio::test]
    async fn a_written_objects_tag_is_the_one_that_a_reader_gets() {
        let root = tempfile::tempdir().unwrap();
        let staged = Staged::create(root.path(), root.path().join("a/b")).unwrap();
        staged.append(b"content").unwrap();
        let tag = staged.publish(true).unwrap().unwrap();
        let store = LocalFileSystem::new_with_prefix(&root).unwrap();
        assert_eq!(store.head(&"a/b".into()).await.unwrap().e_tag.unwrap().trim_matches('"'), tag);
    }
}
