use std::fmt;

use jitcache_proto::{
    limits::{MAX_TEXT, clip},
    v1,
};

/// Why a build is not cached.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {detail}")]
pub struct Bypass {
    reason: &'static str,
    detail: String,
}

impl Bypass {
    /// `reason` is the kind of cause, in lower case with hyphens, and is counted. `detail` names
    /// the option, path or extension, for people.
    pub fn new(reason: &'static str, detail: impl fmt::Display) -> Self {
        Self { reason, detail: clip(&detail.to_string(), MAX_TEXT).to_owned() }
    }

    /// Whether the daemon takes `text` as a reason.
    pub fn is_reason(text: &str) -> bool {
        v1::Bypass { reason: text.to_owned(), detail: String::new() }.validate().is_ok()
    }

    pub fn reason(&self) -> &'static str {
        self.reason
    }

    pub(crate) fn to_message(&self) -> v1::Bypass {
        v1::Bypass { reason: self.reason.to_owned(), detail: self.detail.clone() }
    }
}
