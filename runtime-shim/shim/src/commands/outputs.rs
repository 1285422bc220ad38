//! Writes a file as the compiler would have.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

use jitcache_flow::{Bypass, Reason, parts};

use super::line::Line;

/// Refuses an output that is a device, a pipe, a link or a source. The compiler knows what to do.
pub fn refuse_unusual(line: &Line) -> Result<(), Bypass> {
    let identity = |found: Metadata| (found.dev(), found.ino());
    let is_given = |found: Metadata| {
        let output = identity(found);
        line.given.iter().any(|path| path.metadata().is_ok_and(|it| identity(it) == output))
    };
    let is_unusual =
        |path: &&Path| path.symlink_metadata().is_ok_and(|it| !it.is_file() || is_given(it));
    line.outputs.iter().map(Path::new).find(is_unusual).map_or(Ok(()), |path| {
        Err(Reason::SideEffect.because(format_args!("{} is no file of its own", path.display())))
    })
}

/// Writes the output with this index.
pub fn write(line: &Line, index: usize, content: &[u8]) -> io::Result<()> {
    let path = &line.outputs[index];
    let mode = if index == 0 && line.is_link() { 0o777 } else { 0o666 };
    // An assembler or a linker removes a file that is not empty, and Clang any. Others write into it.
    let is_removed = |old: &Metadata| {
        let is_clang = line.program.to_string_lossy().contains("clang");
        index == 0 && line.makes_host_code() && (old.len() > 0 || is_clang)
    };
    if path.metadata().is_ok_and(|old| !is_removed(&old) && !is_like_new(&old, mode)) {
        return fs::write(path, content);
    }
    // The compiler would make no folder.
    let folder = path.parent().map(|it| Path::new(".").join(it)).filter(|it| it.is_dir());
    let name = path.file_name().and_then(|name| name.to_str());
    let (folder, name) = folder.zip(name).ok_or(io::ErrorKind::InvalidInput)?;
    parts::write(&folder, name, mode, content)
}

/// Whether a new file in its place comes to the same as writing into it. That appears whole.
fn is_like_new(old: &Metadata, mode: u32) -> bool {
    // SAFETY: no preconditions. The process has one thread, and the mask is put back.
    let (mask, owner) = unsafe {
        let mask = libc::umask(0);
        libc::umask(mask);
        (mask, (libc::geteuid(), libc::getegid()))
    };
    old.nlink() == 1 && old.mode() & 0o7777 == mode & !mask && (old.uid(), old.gid()) == owner
}
