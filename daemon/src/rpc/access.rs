//! Who is calling: a local user by the socket's credentials, or the holder of a token or certificate.

use std::{
    collections::HashMap,
    fs, io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use http::{HeaderMap, header::AUTHORIZATION};
use jitcache_proto::Digest;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
};
use tokio::net::UnixStream;
use tokio_rustls::TlsAcceptor;
use tonic::Status;

use super::kubernetes::Reviewer;
use crate::{
    namespace::{Caller, Namespace, Rights},
    settings::{Credential, Proof, Settings, Tls},
};

/// Linux's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65536;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} {path:?}: {cause}")]
    File { what: &'static str, path: PathBuf, cause: String },
    #[error("a credential has a certificate-name, so [tls] needs a client-ca-file")]
    NoAuthority,
    #[error("[kubernetes] works only in a pod with a service account: {0:#}")]
    NoPod(anyhow::Error),
}

fn blame<E: ToString>(what: &'static str, path: &Path) -> impl Fn(E) -> Error {
    move |cause| Error::File { what, path: path.into(), cause: cause.to_string() }
}

pub struct Access {
    shared: bool,
    publishers: Option<u32>,
    /// By hash, so that the time of a lookup tells nothing about a token.
    tokens: HashMap<Digest, Caller>,
    certificates: Vec<(ServerName<'static>, Caller)>,
    kubernetes: Option<Arc<Reviewer>>,
    pub tls: Option<TlsAcceptor>,
}

impl Access {
    /// Reads the secrets that `settings` names.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        let (mut tokens, mut certificates) = (HashMap::new(), Vec::new());
        for Credential { proof, caller } in &settings.credentials {
            match proof {
                Proof::Certificate(name) => certificates.push((name.clone(), caller.clone())),
                Proof::TokenFile(path) => {
                    if tokens.insert(read_token(path)?, caller.clone()).is_some() {
                        return Err(blame("token-file", path)("another credential has this token"));
                    }
                }
            }
        }
        let authority = settings.tls.as_ref().and_then(|tls| tls.client_ca_file.as_ref());
        if authority.is_none() && !certificates.is_empty() {
            return Err(Error::NoAuthority);
        }
        Ok(Self {
            shared: settings.shared,
            publishers: settings.publishers.map(|group| group.0),
            tokens,
            certificates,
            kubernetes: settings
                .kubernetes
                .as_ref()
                .map(Reviewer::new)
                .transpose()
                .map_err(Error::NoPod)?,
            tls: settings.tls.as_ref().map(acceptor).transpose()?,
        })
    }

    /// The user at the other end, with the groups that it had when it connected.
    pub fn local(&self, stream: &UnixStream) -> Result<Caller, Status> {
        let peer = stream.peer_cred()?;
        let owner = peer.uid() == rustix::process::geteuid().as_raw();
        if !owner && !self.shared {
            return Err(Status::permission_denied("this daemon serves only its owner"));
        }
        let publish = match self.publishers {
            Some(group) => peer.gid() == group || supplementary_groups(stream)?.contains(&group),
            None => false,
        };
        // Root in a container can take any user id.
        let administer =
            (owner || peer.uid() == 0) && !(self.shared && is_in_another_container(peer.pid()));
        let rights = Rights { read: true, write: true, publish, administer };
        Ok(Caller { namespace: Namespace::user(peer.uid()), rights })
    }

    /// The first credential that names a certificate, which TLS has already checked.
    pub fn certified(&self, certificate: &CertificateDer<'_>) -> Option<Caller> {
        let certificate = ParsedCertificate::try_from(certificate).ok()?;
        let mut known = self.certificates.iter();
        let found = known.find(|(name, _)| verify_server_name(&certificate, name).is_ok());
        found.map(|(_, caller)| caller.clone())
    }

    /// The pod that a request comes from.
    pub async fn pod(&self, headers: &HeaderMap) -> Option<Caller> {
        let token =
            bearer(headers).filter(|it| !self.tokens.contains_key(&Digest::of(it.as_bytes())));
        self.kubernetes.as_ref()?.caller(token?).await
    }

    /// The caller of one request over TCP. A token of the settings' wins over the connection's
    /// certificate or pod.
    pub fn remote(
        &self,
        headers: &HeaderMap,
        certified: Option<&Caller>,
        pod: Option<&Caller>,
    ) -> Result<Caller, Status> {
        let caller = match headers.get(AUTHORIZATION) {
            None => certified,
            Some(_) => {
                bearer(headers).and_then(|it| self.tokens.get(&Digest::of(it.as_bytes())).or(pod))
            }
        };
        caller.cloned().ok_or_else(|| {
            Status::unauthenticated("the token or client certificate is missing or unknown")
        })
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whether its process ids are not ours. The service's unit hides other users' processes in /proc.
fn is_in_another_container(process: Option<i32>) -> bool {
    let Some(process) = process.and_then(Pid::from_raw) else { return true };
    let ids = |path: String| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.lines().find_map(|it| it.strip_prefix("NSpid:"))?.split_whitespace().count())
    };
    let handle = pidfd_open(process, PidfdFlags::empty());
    let theirs = match &handle {
        Ok(handle) => ids(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())),
        Err(_) => None,
    };
    // Linux before 5.5 tells only this way.
    theirs.or_else(|| ids(format!("/proc/{process}/status"))) != ids("/proc/self/status".into())
}

fn read_token(path: &Path) -> Result<Digest, Error> {
    let text = fs::read_to_string(path).map_err(blame("token-file", path))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(blame("token-file", path)("it must hold one word of printable ASCII"));
    }
    Ok(Digest::of(token.as_bytes()))
}

fn read_certificates(
    what: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.map_err(blame(what, path))?;
    if found.is_empty() { Err(blame(what, path)("it holds no PEM certificate")) } else { Ok(found) }
}

fn acceptor(tls: &Tls) -> Result<TlsAcceptor, Error> {
    let provider = Arc::new(crate::tls::provider());
    let verifier = match &tls.client_ca_file {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(read_certificates("client-ca-file", path)?);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            // A client without a certificate may have a token.
            verifier.allow_unauthenticated().build().map_err(blame("client-ca-file", path))?
        }
    };
    let chain = read_certificates("certificate-file", &tls.certificate_file)?;
    let key = fs::read(&tls.key_file).map_err(blame("key-file", &tls.key_file))?;
    // The parser's own errors quote the file.
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "it holds no PEM private key");
    let key = key.map_err(blame("key-file", &tls.key_file))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map_err(blame("key-file", &tls.key_file))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

/// From the kernel, so a user needs no entry in any database.
fn supplementary_groups(stream: &UnixStream) -> io::Result<Vec<libc::gid_t>> {
    let mut groups = Vec::<libc::gid_t>::with_capacity(MAX_GROUPS);
    let mut size = (MAX_GROUPS * size_of::<libc::gid_t>()) as libc::socklen_t;
    let (socket, buffer) = (stream.as_raw_fd(), groups.as_mut_ptr().cast());
    // SAFETY: the buffer is as large as `size` says, and on success `size` is what was written.
    unsafe {
        if libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut size) != 0 {
            return Err(io::Error::last_os_error());
        }
        groups.set_len(size as usize / size_of::<libc::gid_t>());
    }
    Ok(groups)
}
