//! What the readers of the formats share.

/// What one format's reader finds.
#[derive(Default)]
pub(super) struct Code {
    pub target: Option<String>,
    pub kernels: Vec<String>,
}

/// The text before the first NUL.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]).into_owned()
}
