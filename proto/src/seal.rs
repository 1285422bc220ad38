//! Hashes and signs the records of `record.proto`, and checks them.

use std::{
    env,
    ffi::OsStr,
    fmt, fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use ed25519_dalek::{
    Signature, Signer, VerifyingKey,
    pkcs8::{DecodePrivateKey, DecodePublicKey},
};
use prost::Message;

use crate::{
    Digest, Hasher, Invalid,
    v1::{Entry, Hint, Kind, Record, RecordUse, Revocation, SealedRecord},
};

/// Why a record is not accepted. It reads as the end of "the record ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("is altered or cut short")]
    Altered,
    #[error("is not signed")]
    Unsigned,
    #[error("has a wrong signature")]
    Forged,
    #[error("is signed by a key that is not trusted")]
    Untrusted,
    #[error("was made for another namespace or purpose")]
    Misplaced,
    #[error("is malformed: {0}")]
    Invalid(#[from] Invalid),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the key file {path:?}: {cause}")]
pub struct KeyError {
    path: PathBuf,
    cause: String,
}

/// The file that `JITCACHE_SIGNING_KEY_FILE` names.
pub fn signing_key_file() -> Option<PathBuf> {
    named_file("JITCACHE_SIGNING_KEY_FILE")
}

/// The file that `JITCACHE_TRUSTED_KEYS_FILE` names.
pub fn trusted_keys_file() -> Option<PathBuf> {
    named_file("JITCACHE_TRUSTED_KEYS_FILE")
}

fn named_file(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable)?;
    let path = OsStr::from_bytes(value.as_bytes().trim_ascii_end());
    (!path.is_empty()).then(|| path.into())
}

/// The keys in a file's PEM blocks called `label`. There is at least one.
fn read_keys<T>(
    path: &Path,
    label: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, KeyError> {
    let fail = |cause| KeyError { path: path.into(), cause };
    let text = fs::read_to_string(path).map_err(|error| fail(error.to_string()))?;
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} {label}-----"));
    let key = |block: &str| {
        let lines: Vec<_> = block.split_once(&end)?.0.split_whitespace().collect();
        parse(&format!("{begin}\n{}\n{end}\n", lines.join("\n")))
    };
    let keys: Option<Vec<_>> = text.split(&begin).skip(1).map(key).collect();
    keys.filter(|keys| !keys.is_empty())
        .ok_or_else(|| fail(format!("it must hold Ed25519 keys, as PEM blocks \"{label}\"")))
}

/// An Ed25519 private key.
#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    /// Reads a file as `openssl genpkey -algorithm ed25519` writes it.
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        let parse = |pem: &str| ed25519_dalek::SigningKey::from_pkcs8_pem(pem).ok();
        Ok(Self(read_keys(path, "PRIVATE KEY", parse)?.remove(0)))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self.0.as_bytes())
    }

    pub fn public(&self) -> Bytes {
        Bytes::copy_from_slice(self.0.verifying_key().as_bytes())
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").finish_non_exhaustive()
    }
}

/// The signers whose records are accepted. Without any, every sound record is.
#[derive(Clone, Debug, Default)]
pub struct TrustedKeys(Vec<VerifyingKey>);

impl TrustedKeys {
    /// Reads any number of keys as `openssl pkey -pubout` writes them.
    pub fn read(path: &Path) -> Result<Self, KeyError> {
        read_keys(path, "PUBLIC KEY", |pem| VerifyingKey::from_public_key_pem(pem).ok()).map(Self)
    }

    pub fn from_bytes(keys: &[Bytes]) -> Option<Self> {
        keys.iter().map(|key| key[..].try_into().ok()).collect::<Option<_>>().map(Self)
    }

    pub fn to_bytes(&self) -> Vec<Bytes> {
        self.0.iter().map(|key| Bytes::copy_from_slice(key.as_bytes())).collect()
    }

    /// Whether a sound record with this signer, or with none if that is empty, is accepted.
    pub fn admit(&self, signer: &[u8]) -> bool {
        self.0.is_empty() || self.0.iter().any(|key| key.as_bytes() == signer)
    }

    pub fn add(&mut self, own: &SigningKey) {
        self.0.push(own.0.verifying_key());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

const RECORD: &str = "jitcache record 1";
const REVOCATION: &str = "jitcache revocation 1";
const HINT: &str = "jitcache hint 1";

fn digest(purpose: &str, record: &[u8]) -> Digest {
    Hasher::default().piece(purpose).piece(record).finish()
}

impl SealedRecord {
    pub fn new(entry: Entry, place: &str, key: Option<&SigningKey>) -> Self {
        Self::used_at(0, entry, place, key)
    }

    /// A record that also says when its entry was last used.
    pub fn used_at(last_used: u64, entry: Entry, place: &str, key: Option<&SigningKey>) -> Self {
        let record = Record { entry: Some(entry), place: place.into() }.encode_to_vec();
        Self::seal(RECORD, [record, RecordUse { last_used }.encode_to_vec()].concat(), key)
    }

    /// What [`Self::used_at`] was given, or 0. It is as sound as [`Self::open`] finds the record.
    pub fn last_used(&self) -> u64 {
        RecordUse::decode(self.record.clone()).unwrap_or_default().last_used
    }

    pub fn of_hint(hint: &Hint, key: Option<&SigningKey>) -> Self {
        Self::seal(HINT, hint.encode_to_vec(), key)
    }

    pub fn of_revocation(revocation: &Revocation, key: Option<&SigningKey>) -> Self {
        Self::seal(REVOCATION, revocation.encode_to_vec(), key)
    }

    fn seal(purpose: &str, message: Vec<u8>, key: Option<&SigningKey>) -> Self {
        let record = Bytes::from(message);
        let digest = digest(purpose, &record);
        let mut sealed = Self { record, digest: digest.to_bytes(), ..Self::default() };
        if let Some(SigningKey(key)) = key {
            sealed.signer = key.verifying_key().as_bytes().to_vec().into();
            sealed.signature = key.sign(&digest.0).to_vec().into();
        }
        sealed
    }

    /// The well-formed entry of a binary that was sealed for `place`.
    pub fn open(&self, place: &str, trusted: &TrustedKeys) -> Result<Entry, Refusal> {
        let record: Record = self.unseal(RECORD, trusted)?;
        let entry = record.entry.unwrap_or_default();
        entry.validate()?;
        if record.place != place || entry.kind() != Kind::Binary {
            return Err(Refusal::Misplaced);
        }
        Ok(entry)
    }

    /// The hint that was sealed for `place`.
    pub fn open_hint(&self, place: &str, trusted: &TrustedKeys) -> Result<Hint, Refusal> {
        let hint: Hint = self.unseal(HINT, trusted)?;
        if hint.place == place { Ok(hint) } else { Err(Refusal::Misplaced) }
    }

    /// The revocation that was sealed for `place`.
    pub fn open_revocation(
        &self,
        place: &str,
        trusted: &TrustedKeys,
    ) -> Result<Revocation, Refusal> {
        let revocation: Revocation = self.unseal(REVOCATION, trusted)?;
        if revocation.place == place { Ok(revocation) } else { Err(Refusal::Misplaced) }
    }

    /// Whether this is an entry's record as this version seals it, whoever signed it.
    pub fn is_intact(&self) -> bool {
        self.digest == digest(RECORD, &self.record).0[..]
    }

    fn unseal<T: Message + Default>(
        &self,
        purpose: &str,
        trusted: &TrustedKeys,
    ) -> Result<T, Refusal> {
        if self.digest != digest(purpose, &self.record).0[..] {
            return Err(Refusal::Altered);
        }
        match self.proven_signer()? {
            _ if trusted.is_empty() => {}
            Some(signer) if trusted.0.contains(&signer) => {}
            Some(_) => return Err(Refusal::Untrusted),
            None => return Err(Refusal::Unsigned),
        }
        T::decode(self.record.clone()).map_err(|_| Refusal::Altered)
    }

    fn proven_signer(&self) -> Result<Option<VerifyingKey>, Refusal> {
        if self.signer.is_empty() && self.signature.is_empty() {
            return Ok(None);
        }
        let proven = VerifyingKey::try_from(&self.signer[..]).and_then(|signer| {
            signer.verify_strict(&self.digest, &Signature::from_slice(&self.signature)?)?;
            Ok(Some(signer))
        });
        proven.map_err(|_| Refusal::Forged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{Description, Field, Part};

    fn entry() -> Entry {
        let digest = Digest::of(b"code").to_bytes();
        let field = Field { name: "inputs".into(), digest: digest.clone(), ..Field::default() };
        Entry {
            description: Some(Description { key_format: 1, fields: vec![field] }),
            parts: vec![Part { name: "binary".into(), size: 4 }],
            digest,
            ..Entry::default()
        }
    }

    #[test]
    fn only_a_trusted_signature_for_this_place_is_accepted() {
        let [ours, theirs] = [1, 2].map(|seed| SigningKey([seed; 32].into()));
        let mut trusted = TrustedKeys::default();
        trusted.add(&ours);
        let seal = |key| SealedRecord::new(entry(), "uid:1", key);
        let good = seal(Some(&ours));
        assert_eq!(good.open("uid:1", &trusted), Ok(entry()));
        assert_eq!(good.open("published", &trusted), Err(Refusal::Misplaced));
        assert_eq!(seal(None).open("uid:1", &trusted), Err(Refusal::Unsigned));
        assert_eq!(seal(Some(&theirs)).open("uid:1", &trusted), Err(Refusal::Untrusted));
        let SealedRecord { record, digest, .. } = SealedRecord::new(entry(), "published", None);
        let moved = SealedRecord { record, digest, ..good };
        assert_eq!(moved.open("published", &trusted), Err(Refusal::Forged));
    }

    #[test]
    fn no_changed_bit_of_an_unsigned_record_goes_unnoticed() {
        let bytes = SealedRecord::new(entry(), "bundle", None).encode_to_vec();
        let open = |bytes: &[u8]| {
            SealedRecord::decode(bytes).ok()?.open("bundle", &TrustedKeys::default()).ok()
        };
        assert_eq!(open(&bytes), Some(entry()));
        for bit in 0..bytes.len() * 8 {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open(&changed), None, "bit {bit}");
        }
    }
}
