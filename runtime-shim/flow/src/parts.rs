//! Files as parts of an artifact, and back.
//!
//! A file's part is named `file MODE NAME`, with the mode in octal and the name relative to a folder
//! that the caller chooses.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::Path,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, mkdirat, open, openat, renameat, unlinkat},
    io::Errno,
    rand::{GetRandomFlags, getrandom},
};

use crate::Artifact;

const PERMISSIONS: u32 = 0o777;

/// The name and the content of the part for the file `name` in `folder`.
pub fn of_file(folder: &Path, name: &str) -> io::Result<(String, Vec<u8>)> {
    steps(name)?;
    let path = folder.join(name);
    let found = fs::metadata(&path)?;
    if !found.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", path.display())));
    }
    Ok((format!("file {:o} {name}", found.permissions().mode() & PERMISSIONS), fs::read(path)?))
}

/// The name and the mode of the file in the part called `part`, if it holds one.
pub fn file_in(part: &str) -> Option<(&str, u32)> {
    let (mode, name) = part.strip_prefix("file ")?.split_once(' ')?;
    Some((name, u32::from_str_radix(mode, 8).ok()? & PERMISSIONS))
}

/// Writes the files of `artifact` into `folder`, in their order. Nothing is written if a name leads
/// outside it.
pub fn restore(artifact: &Artifact, folder: &Path) -> io::Result<()> {
    let files = || artifact.parts().filter_map(|(part, content)| Some((file_in(part)?, content)));
    files().try_for_each(|((name, _), _)| steps(name).map(drop))?;
    files().try_for_each(|((name, mode), content)| write(folder, name, mode, content))
}

/// Makes a file appear whole, in place of any with its name. No link below `folder` is followed.
pub fn write(folder: &Path, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    let (folders, name) = steps(name)?;
    fs::create_dir_all(folder)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let enter = |parent: OwnedFd, step: &&str| match mkdirat(&parent, *step, PERMISSIONS.into()) {
        Ok(()) | Err(Errno::EXIST) => {
            openat(parent, *step, flags | OFlags::NOFOLLOW, Mode::empty())
        }
        Err(error) => Err(error),
    };
    let folder = folders.iter().try_fold(open(folder, flags, Mode::empty())?, enter)?;

    let mut random = [0; 8];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let unfinished = format!(".jitcache-{:x}", u64::from_ne_bytes(random));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    // The umask applies, as it would to the compiler's own output.
    let mut file = File::from(openat(&folder, &unfinished, flags, mode.into())?);
    file.write_all(content)
        .and_then(|()| Ok(renameat(&folder, &unfinished, &folder, name)?))
        .inspect_err(|_| _ = unlinkat(&folder, &unfinished, AtFlags::empty()))
}

/// The folders in a name, and its last step.
fn steps(name: &str) -> io::Result<(Vec<&str>, &str)> {
    let mut steps: Vec<_> = name.split('/').collect();
    let is_plain = !steps.iter().any(|step| matches!(*step, "" | "." | ".."));
    let last = steps.pop().filter(|_| is_plain).ok_or_else(|| {
        io::Error::new(ErrorKind::InvalidFilename, format!("{name:?} is no name inside a folder"))
    })?;
    Ok((steps, last))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_comes_back_with_its_mode() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        write(from.path(), "a b/run", 0o700, b"code").unwrap();
        let (name, content) = of_file(from.path(), "a b/run").unwrap();
        restore(&Artifact::new("x").with(name, content), to.path()).unwrap();
        let restored = to.path().join("a b/run");
        assert_eq!(fs::read(&restored).unwrap(), b"code");
        assert_eq!(fs::metadata(restored).unwrap().permissions().mode() & 0o7777, 0o700);
        assert_eq!(fs::read_dir(to.path().join("a b")).unwrap().count(), 1);
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let (inside, outside) = (root.path().join("in"), root.path().join("out"));
        [&inside, &outside].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        symlink(&outside, inside.join("link")).unwrap();
        for name in ["../out/f", &format!("{}/f", outside.display()), "link/f", "", "a/"] {
            let artifact = Artifact::new("x").with(format!("file 644 {name}"), "bad");
            assert!(restore(&artifact, &inside).is_err(), "{name}");
        }
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    }
}
