//! What a client shows and trusts over TCP. Secrets come from files that variables name.

use std::{fmt::Display, fs, sync::Arc};

use http::HeaderValue;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use crate::{Error, endpoint::variable};

const CA: &str = "JITCACHE_CA_FILE";
const CERTIFICATE: &str = "JITCACHE_CERT_FILE";
const KEY: &str = "JITCACHE_KEY_FILE";
const TOKEN: &str = "JITCACHE_TOKEN_FILE";

fn blame<E: Display>(variable: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Credentials { variable, cause: cause.to_string() }
}

/// The `authorization` header, if there is a token.
pub(crate) fn authorization() -> Result<Option<HeaderValue>, Error> {
    let Some(path) = variable(TOKEN) else { return Ok(None) };
    let token = fs::read_to_string(path).map_err(blame(TOKEN))?;
    let token = token.trim_start_matches('\u{feff}').trim();
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(blame(TOKEN))?;
    header.set_sensitive(true);
    Ok(Some(header))
}

pub(crate) fn tls() -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    let authorities = certificates(CA)?;
    roots.add_parsable_certificates(
        authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(std::io::Error::other)?
            .with_root_certificates(roots);
    let mut config = match (certificates(CERTIFICATE)?, variable(KEY)) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(blame(KEY))?;
            builder.with_client_auth_cert(chain, key).map_err(blame(KEY))?
        }
        _ => return Err(blame(CERTIFICATE)(format!("set it together with {KEY}"))),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

fn certificates(name: &'static str) -> Result<Option<Vec<CertificateDer<'static>>>, Error> {
    let Some(path) = variable(name) else { return Ok(None) };
    let found = CertificateDer::pem_file_iter(path).map_err(blame(name))?;
    let found: Vec<_> = found.collect::<Result<_, _>>().map_err(blame(name))?;
    if found.is_empty() {
        return Err(blame(name)("the file holds no PEM certificate"));
    }
    Ok(Some(found))
}
