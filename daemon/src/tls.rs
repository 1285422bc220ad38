//! The cryptography of every TLS connection.

use rustls::crypto::CryptoProvider;

pub fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the client's provider, which lacks post-quantum key exchange")]
    rustls::crypto::ring::default_provider()
}

/// For the libraries that take the process's default.
pub fn install_provider() {
    let _ = provider().install_default();
}
