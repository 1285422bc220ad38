//! The limits and timings that both sides of the protocol rely on.

use std::time::Duration;

/// All of an entry's parts together.
pub const MAX_PAYLOAD: u64 = 2 << 30;
/// One gRPC message.
pub const MAX_MESSAGE: usize = 4 << 20;
/// An encoded `Entry`.
pub const MAX_ENTRY: usize = 1 << 20;
/// The size of the chunks that a payload is sent in.
pub const CHUNK: usize = 256 << 10;
/// Fields in a description.
pub const MAX_FIELDS: usize = 32;
/// A field's name, a format's name or a bypass reason.
pub const MAX_NAME: usize = 64;
/// A program's or a backend's name.
pub const MAX_LABEL: usize = 256;
/// A summary or a detail.
pub const MAX_TEXT: usize = 4096;
/// Variants of one key. The least recently used gives way.
pub const MAX_VARIANTS: usize = 16;
/// Stale variants in one request.
pub const MAX_STALE: usize = 64;

/// How often a busy daemon speaks on a stream.
pub const KEEP_ALIVE: Duration = Duration::from_millis(200);
/// How long a client in an application bears silence.
pub const MAX_SILENCE: Duration = Duration::from_millis(900);

/// The `statfs` types that the daemon refuses for its store, and that a launcher must steer clear of.
pub const NETWORK_FILE_SYSTEMS: &[u32] = &[
    0x0000_6969, // NFS
    0x0000_517b, // SMB
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00c3_6400, // CephFS
    0xaad7_aaea, // PanFS
    0x1803_1977, // WekaFS
    0x2003_0528, // OrangeFS
    0x5346_414f, // OpenAFS
    0x6b41_4653, // kAFS
    0x0116_1970, // GFS2
    0x7461_636f, // OCFS2
    0x0102_1997, // 9P
];

/// Whether `JITCACHE_TRUST_FILE_SYSTEM` vouches for a store on one of [`NETWORK_FILE_SYSTEMS`].
pub fn is_file_system_trusted() -> bool {
    let value = std::env::var("JITCACHE_TRUST_FILE_SYSTEM").unwrap_or_default();
    !["", "0", "false", "no", "off"].contains(&&*value.trim().to_ascii_lowercase())
}

/// The longest start of `text` that fits in `limit` bytes.
pub fn clip(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
