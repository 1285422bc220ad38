//! Whose an entry is, and what a caller may do.

use std::{fmt, sync::Arc};

use jitcache_proto::{Key, Variant};

/// The owner of entries, leases and counters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(Arc<str>);

impl Namespace {
    const PUBLISHED: &str = "published";

    pub fn published() -> Self {
        Self(Self::PUBLISHED.into())
    }

    pub fn user(uid: u32) -> Self {
        Self(format!("uid:{uid}").into())
    }

    /// The namespace that network credentials call `name`. It is never a local user's.
    pub fn network(name: &str) -> Option<Self> {
        Self::plain("net", name)
    }

    /// That of all the pods in the Kubernetes namespace `name`.
    pub fn kubernetes(name: &str) -> Option<Self> {
        Self::plain("k8s", name)
    }

    fn plain(kind: &str, name: &str) -> Option<Self> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        (plain && (1..=64).contains(&name.len())).then(|| Self(format!("{kind}:{name}").into()))
    }

    /// A namespace that a client names. It can become part of an object's name.
    pub fn named(name: &str) -> Option<Self> {
        match name.split_once(':') {
            Some(("uid", number)) => number.parse().ok().map(Self::user),
            Some(("net", name)) => Self::network(name),
            Some(("k8s", name)) => Self::kubernetes(name),
            _ => (name == Self::PUBLISHED).then(Self::published),
        }
    }

    /// A namespace as `as_str` spelled it.
    pub fn parse(name: &str) -> Option<Self> {
        (1..=usize::from(u8::MAX)).contains(&name.len()).then(|| Self(name.into()))
    }

    pub fn is_published(&self) -> bool {
        self.as_str() == Self::PUBLISHED
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Names one entry in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntryId {
    pub namespace: Namespace,
    pub key: Key,
    pub variant: Variant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
    pub publish: bool,
    pub administer: bool,
}

/// Somebody whose identity has been established.
#[derive(Clone, Debug)]
pub struct Caller {
    pub namespace: Namespace,
    pub rights: Rights,
}

impl Caller {
    /// Where this caller's builds are looked up, in order.
    pub fn sources(&self) -> [Namespace; 2] {
        [self.namespace.clone(), Namespace::published()]
    }

    /// Where this caller's builds go, if anywhere.
    pub fn target(&self) -> Option<Namespace> {
        if self.rights.publish {
            return Some(Namespace::published());
        }
        self.rights.write.then(|| self.namespace.clone())
    }

    /// Whether this caller may see the counters and misses of `namespace`.
    pub fn oversees(&self, namespace: &Namespace) -> bool {
        self.rights.administer || *namespace == self.namespace
    }

    pub fn may_list(&self, namespace: &Namespace) -> bool {
        self.oversees(namespace) || namespace.is_published()
    }

    pub fn may_write(&self, namespace: &Namespace) -> bool {
        if namespace.is_published() {
            return self.rights.publish;
        }
        self.rights.write && *namespace == self.namespace
    }

    pub fn may_remove(&self, namespace: &Namespace) -> bool {
        self.rights.administer || self.may_write(namespace)
    }
}
