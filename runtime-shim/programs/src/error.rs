//! The program manager's errors.

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The images or their structures cannot be read.
    #[error("{0}")]
    Image(String),
    /// Unified Runtime's `INVALID_SIZE`.
    #[error("there are no images to choose from")]
    NoCandidates,
    /// Unified Runtime's `INVALID_BINARY`.
    #[error("no image suits {device}")]
    NoImage { device: String },
    #[error("the image uses {what}, which {device} lacks")]
    Unsupported { device: String, what: &'static str },
    #[error("the context has no device {0}")]
    UnknownDevice(usize),
    #[error("no registered image has the kernel {0}")]
    UnknownKernel(String),
    #[error("no registered image exports {0}")]
    UnresolvedSymbol(String),
    #[error("no registered image has the device global {0}")]
    UnknownGlobal(String),
    #[error("images disagree on the size or the scope of the device global {0}")]
    ConflictingGlobal(String),
    #[error("the device global {0} has device_image_scope, and is in more than one program")]
    AmbiguousGlobal(String),
    #[error("{length} bytes at offset {offset} do not fit in {id}, which has {size}")]
    OutOfBounds { id: String, offset: usize, length: usize, size: usize },
    /// With the compiler's log. The request is not tried again.
    #[error("the build failed: {0}")]
    Compile(String),
    #[error("out of memory")]
    OutOfMemory,
    /// Any other failure of a driver or a tool.
    #[error("{0}")]
    Backend(String),
}

impl From<jitcache_image::Error> for Error {
    fn from(error: jitcache_image::Error) -> Self {
        Self::Image(error.to_string())
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
