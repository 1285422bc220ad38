//! The name of a Unix socket: taken only from the dead, and shown only when it can serve.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::{
    io::Errno,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};

/// `sun_path` holds 108 bytes, of which the last is a NUL.
const MAX_PATH: usize = 107;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another daemon is listening on {0:?}; stop it, or choose another --listen")]
    Held(PathBuf),
    #[error("{0:?} exists and is not a socket; choose another --listen")]
    NotASocket(PathBuf),
    #[error("{0:?} is too long for a socket: the limit is {MAX_PATH} bytes")]
    TooLong(PathBuf),
    #[error("cannot listen on {0:?}: {1}")]
    Io(PathBuf, io::Error),
}

/// Removes the socket's name when dropped.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Fails unless nothing is at `path`, or a socket that nobody listens on.
    fn check_free(path: &Path) -> Result<(), Error> {
        if path.as_os_str().len() > MAX_PATH {
            return Err(Error::TooLong(path.into()));
        }
        if path.symlink_metadata().is_ok_and(|file| !file.file_type().is_socket()) {
            return Err(Error::NotASocket(path.into()));
        }
        // Without blocking, since a frozen daemon's backlog may be full.
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let probe = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
        match probe.and_then(|probe| rustix::net::connect(probe, &SocketAddrUnix::new(path)?)) {
            Err(Errno::NOENT | Errno::CONNREFUSED) => Ok(()),
            Ok(()) | Err(Errno::AGAIN) => Err(Error::Held(path.into())),
            Err(error) => Err(Error::Io(path.into(), error.into())),
        }
    }

    /// Listens on `path`, for every user if `shared` and otherwise for the owner.
    pub fn bind(path: &Path, shared: bool) -> Result<(Self, UnixListener), Error> {
        let failed = |error| Error::Io(path.into(), error);
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let (folder_mode, mode) = if shared { (0o755, 0o666) } else { (0o700, 0o600) };
        let missing: Vec<_> = folder.ancestors().take_while(|f| *f != "" && !f.exists()).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
        for made in missing {
            fs::set_permissions(made, Permissions::from_mode(folder_mode)).map_err(failed)?;
        }

        // Two daemons that both find a dead socket must not both replace it.
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let turn = options.open(path.with_added_extension("lock")).map_err(failed)?;
        turn.lock().map_err(failed)?;
        Self::check_free(path)?;

        let publish = || {
            // By way of a descriptor, the temporary name fits wherever the real one does.
            let folder = File::open(folder)?;
            let name = format!("/proc/self/fd/{}/.{:x}", folder.as_raw_fd(), fastrand::u64(..));
            let listener = UnixListener::bind(&name)?;
            let name = tempfile::TempPath::try_from_path(name)?;
            fs::set_permissions(&name, Permissions::from_mode(mode))?;
            let inode = name.metadata()?.ino();
            name.persist(path)?;
            Ok((Self { path: path.into(), inode }, listener))
        };
        publish().map_err(failed)
    }

    /// If somebody deleted the name, another daemon may have it now.
    fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|file| file.ino() == self.inode)
    }
}

/// Returns once the daemon has socket files, and none of them is left. A logout does that.
pub async fn all_deleted(files: &[SocketFile]) {
    while files.is_empty() || files.iter().any(SocketFile::exists) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.exists() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
