//! How a request to the store fails.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("the remote store is paused: {0}")]
    Paused(String),
    #[error("the remote entry was refused: {0}")]
    Refused(String),
    #[error("the remote entry has the unknown format {0}, and was left untouched")]
    Format(String),
    #[error(
        "the store refuses uploads in parts, which large entries need; on Google's store, grant \
         storage.multipartUploads.create and .abort: {0}"
    )]
    NoMultipart(String),
    /// It starts with the variable's name.
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn altered_content() -> Self {
        Self::Refused("its content is altered or cut short".into())
    }

    pub fn unreadable_settings() -> Self {
        Self::Setting(
            "JITCACHE_REMOTE: the files with its credentials take too long to read".into(),
        )
    }

    /// Whether the store answered, with an object that cannot be used.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Format(_))
    }
}

pub type Result<T> = std::result::Result<T, Error>;
