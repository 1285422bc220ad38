//! Why some bytes cannot be read.

/// Why some bytes cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("not a device binary in a known format, nor a SYCL executable or library")]
    UnknownFormat,
    #[error("an ELF file with no SYCL images")]
    NoImages,
    #[error("an object file: its SYCL images are made when it is linked")]
    NotLinked,
    /// The named structure reaches past the bytes that hold it.
    #[error("{0} is cut short or out of bounds")]
    Truncated(&'static str),
    /// The named structure contradicts its format.
    #[error("{0} is damaged")]
    Damaged(&'static str),
    /// An ELF file's or an archive's own tables are unsound.
    #[error("damaged or cut short: {0}")]
    Container(String),
    #[error("version {version} of {what} is not supported")]
    Version { what: &'static str, version: u16 },
    #[error("only {found} of the file's {listed} SYCL images are of structure version 1, 2 or 3")]
    MissingImages { found: usize, listed: usize },
    /// The named limit would be passed.
    #[error("over the limit: {0}")]
    Limit(&'static str),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::Container(error.to_string())
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
