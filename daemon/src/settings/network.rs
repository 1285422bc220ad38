//! The file's tables for TCP listeners.

use std::{fmt, path::PathBuf};

use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer, de};

use crate::namespace::{Caller, Namespace, Rights};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tls {
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    /// The authorities whose client certificates are accepted.
    pub client_ca_file: Option<PathBuf>,
}

/// Pods are known by their service accounts' tokens, and each Kubernetes namespace is a tenant.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubernetes {
    /// The namespaces whose builds are served to all.
    #[serde(default)]
    pub publishers: Vec<String>,
}

/// How a client shows that it holds a credential.
#[derive(Debug)]
pub enum Proof {
    TokenFile(PathBuf),
    /// A name among a client certificate's subject alternative names.
    Certificate(ServerName<'static>),
}

#[derive(Debug)]
pub struct Credential {
    pub proof: Proof,
    pub caller: Caller,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    namespace: Name,
    rights: Vec<Right>,
    token_file: Option<PathBuf>,
    certificate_name: Option<CertificateName>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Right {
    Read,
    Write,
    Publish,
    Administer,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Name(Namespace);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let namespace = Namespace::network(&name).map(Self);
        namespace.ok_or("a namespace is 1 to 64 letters, digits, \"-\" and \"_\"")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct CertificateName(ServerName<'static>);

impl TryFrom<String> for CertificateName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.try_into().map(Self).map_err(|_| "a certificate's name is a DNS name or an IP address")
    }
}

impl TryFrom<Written> for Credential {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let proof = match (written.token_file, written.certificate_name) {
            (Some(path), None) => Proof::TokenFile(path),
            (None, Some(CertificateName(name))) => Proof::Certificate(name),
            _ => return Err("a credential has either a token-file or a certificate-name"),
        };
        let has = |right| written.rights.contains(&right);
        let rights = Rights {
            read: has(Right::Read),
            write: has(Right::Write),
            publish: has(Right::Publish),
            administer: has(Right::Administer),
        };
        Ok(Self { proof, caller: Caller { namespace: written.namespace.0, rights } })
    }
}

impl<'de> Deserialize<'de> for Credential {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Table)
    }
}

/// With `#[serde(try_from)]`, every credential's error would have the first one's line.
struct Table;

impl<'de> de::Visitor<'de> for Table {
    type Value = Credential;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a [[credential]] table")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Credential, A::Error> {
        let written = Written::deserialize(de::value::MapAccessDeserializer::new(table))?;
        written.try_into().map_err(de::Error::custom)
    }
}
