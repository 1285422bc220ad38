//! Entries that were taken back from every node: by an audit's ban, a rebuild or `rm --everywhere`.
//!
//! Each revocation is an object of its own, in a folder that a node lists now and then while it has
//! work. Its name says which entries it can concern, so it is read only if the node meets one.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{TryStreamExt, future::ready};
use jitcache_proto::{
    Digest, Key,
    limits::{CHUNK, MAX_ENTRY},
    v1::{Entry, Revocation, SealedRecord},
};
use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    breaker::Waiter,
    error::{Error, Result},
    layout::{self, REVOCATION},
    link::Link,
};
use crate::{namespace::Namespace, sync::lock};

/// How long a node may go on serving what was taken back, unless a setting says otherwise.
pub const DEFAULT_REFRESH: Duration = Duration::from_secs(300);
/// The pause before a listing that failed is repeated in the background.
const RETRY: Duration = Duration::from_secs(5);
/// In one namespace.
const MAX_REVOCATIONS: usize = 1 << 18;

#[derive(Clone)]
enum Content {
    Unread,
    /// It is damaged, or not signed as an entry would have to be.
    Void,
    Read(Box<Revocation>),
}

#[derive(Clone)]
struct Notice {
    /// 0 for a ban.
    before: u64,
    object: Digest,
    content: Content,
}

impl Notice {
    fn may_concern(&self, built_at: u64) -> bool {
        self.before == 0 || built_at < self.before
    }
}

#[derive(Default)]
struct Folder {
    notices: HashMap<Key, Vec<Notice>>,
    /// The keys whose notices have not been held against the local store yet.
    unapplied: Vec<Key>,
    /// When the last listing that succeeded began.
    listed: Option<Instant>,
    /// Since then.
    failure: Option<(Instant, String)>,
    /// When a local hit last stopped waiting for a listing.
    given_up: Option<Instant>,
    /// Cancelled when the listing that is under way has ended.
    running: Option<CancellationToken>,
}

impl Folder {
    fn is_fresh(&self, max_age: Duration) -> bool {
        self.listed.is_some_and(|time| time.elapsed() < max_age)
    }

    /// Says whether it is new.
    fn add(&mut self, key: Key, notice: Notice) -> bool {
        let known = self.notices.entry(key).or_default();
        let is_new = known.iter().all(|it| it.object != notice.object);
        known.extend(is_new.then_some(notice));
        is_new
    }
}

pub struct Revocations {
    link: Arc<Link>,
    /// A node that writes makes a `file://` store's folder. For another, its absence is a mistake.
    must_exist: bool,
    folders: Mutex<HashMap<Namespace, Folder>>,
}

impl Revocations {
    pub(super) fn new(link: Arc<Link>, must_exist: bool) -> Self {
        Self { link, must_exist, folders: Mutex::default() }
    }

    /// Whether a local hit can go ahead: what is known is recent, or the store has had its chance.
    /// It starts the next listing early, so that a node in use never has to wait for one.
    pub fn is_settled(self: &Arc<Self>, namespace: &Namespace, max_age: Duration) -> bool {
        self.with(namespace, |folder| {
            let failed = folder.failure.as_ref().map(|(time, _)| *time);
            if !folder.is_fresh(max_age / 2) && failed.is_none_or(|time| time.elapsed() > RETRY) {
                self.start_listing(namespace, folder);
            }
            folder.is_fresh(max_age)
                || failed.max(folder.given_up).is_some_and(|time| time.elapsed() < max_age)
        })
    }

    /// Lets local hits go ahead without a listing.
    pub fn give_up(&self, namespace: &Namespace) {
        self.with(namespace, |folder| folder.given_up = Some(Instant::now()));
    }

    /// Waits for a listing, unless the last one is at most `max_age` old.
    pub async fn refresh(
        self: &Arc<Self>,
        namespace: &Namespace,
        max_age: Duration,
        waiter: Waiter,
    ) -> Result<()> {
        let running = self.with(namespace, |folder| {
            (!folder.is_fresh(max_age)).then(|| self.start_listing(namespace, folder))
        });
        let Some(running) = running else { return Ok(()) };
        let outcome = async {
            running.cancelled().await;
            let failure = self.with(namespace, |folder| folder.failure.clone());
            failure.map_or(Ok(()), |(_, cause)| Err(Error::Failed(cause)))
        };
        // Joining a listing halfway says nothing of the store's latency, so it never counts as small.
        self.link.breaker.watch(waiter, CHUNK, outcome).await
    }

    /// Reads the key's notices that can concern an entry that was built at this time.
    pub async fn read(
        &self,
        namespace: &Namespace,
        key: Key,
        built_at: u64,
        waiter: Waiter,
    ) -> Result<()> {
        let is_due =
            |it: &Notice| matches!(it.content, Content::Unread) && it.may_concern(built_at);
        for Notice { before, object, .. } in self.notices(namespace, key).into_iter().filter(is_due)
        {
            let name = layout::revocation(namespace, key, before, object);
            let found =
                self.link.breaker.watch(waiter, 0, self.link.bucket.read(&name, MAX_ENTRY)).await?;
            let Some((bytes, _)) = found else {
                // A later one has taken its place, which the next listing shows.
                self.with(namespace, |folder| folder.listed = None);
                return Err(Error::Failed("a revocation was replaced while it was read".into()));
            };
            let found = self.open(namespace, &bytes);
            let found = found.filter(|it| it.key == key.0.0[..] && it.before_micros == before);
            let content = found.map_or(Content::Void, |it| Content::Read(it.into()));
            self.with(namespace, |folder| {
                let notices = folder.notices.get_mut(&key).into_iter().flatten();
                notices
                    .filter(|it| it.object == object)
                    .for_each(|it| it.content = content.clone());
            });
        }
        Ok(())
    }

    /// Whether the namespace has any for this key.
    pub fn mention(&self, namespace: &Namespace, key: Key) -> bool {
        self.with(namespace, |folder| folder.notices.contains_key(&key))
    }

    /// Whether `entry` of the namespace `owner` was, or for all that is known may have been, taken
    /// back from `reader`. It makes no request.
    pub fn suspect(&self, reader: &Namespace, owner: &Namespace, key: Key, entry: &Entry) -> bool {
        let folders = lock(&self.folders);
        let notices = |namespace| {
            folders.get(namespace).and_then(|it| it.notices.get(&key)).into_iter().flatten()
        };
        let mut all = notices(owner).chain(notices(reader).filter(|it| it.before == 0));
        all.any(|notice| match &notice.content {
            Content::Unread => notice.may_concern(entry.built_at_micros),
            Content::Void => false,
            Content::Read(revocation) => covers(revocation, entry),
        })
    }

    /// Those of the key that have been read, and are trusted.
    pub fn known(&self, namespace: &Namespace, key: Key) -> Vec<Revocation> {
        let read =
            |notice: Notice| if let Content::Read(it) = notice.content { Some(*it) } else { None };
        self.notices(namespace, key).into_iter().filter_map(read).collect()
    }

    /// The keys that listings have shown new notices for, since the last call.
    pub fn take_unapplied(&self) -> Vec<(Namespace, Key)> {
        let mut all = Vec::new();
        for (namespace, folder) in lock(&self.folders).iter_mut() {
            all.extend(
                std::mem::take(&mut folder.unapplied)
                    .into_iter()
                    .map(|key| (namespace.clone(), key)),
            );
        }
        all
    }

    /// Why listings fail, if they do.
    pub(super) fn failure(&self) -> Option<String> {
        lock(&self.folders).values().find_map(|folder| Some(folder.failure.clone()?.1))
    }

    /// Writes one, and deletes those of ours that it makes needless.
    pub(super) async fn publish(
        &self,
        namespace: &Namespace,
        key: Key,
        mut revocation: Revocation,
    ) -> Result<()> {
        (revocation.place, revocation.key) = (namespace.to_string(), key.0.to_bytes());
        let sealed = SealedRecord::of_revocation(&revocation, self.link.trust.signing.as_ref());
        let bytes = Bytes::from([REVOCATION, &sealed.encode_to_vec()].concat());
        let (before, object) = (revocation.before_micros, Digest::of(&bytes));
        let earlier = self.notices(namespace, key);
        if earlier.iter().any(|it| it.object == object && !matches!(it.content, Content::Void)) {
            return Ok(());
        }
        let (Link { bucket, breaker, .. }, name) =
            (&*self.link, layout::revocation(namespace, key, before, object));
        breaker.watch(Waiter::Uploader, 0, bucket.put(&name, bytes)).await?;
        for old in earlier.iter().filter(|it| (1..before).contains(&it.before)) {
            // A hash that matches shows that it is the same but for its time, and has our signature.
            let ours = Revocation { before_micros: old.before, ..revocation.clone() };
            let sealed = SealedRecord::of_revocation(&ours, self.link.trust.signing.as_ref());
            if old.object == Digest::of_chunks([REVOCATION, &sealed.encode_to_vec()]) {
                let name = layout::revocation(namespace, key, old.before, old.object);
                let _ = breaker.watch(Waiter::Uploader, 0, bucket.delete(&name)).await;
            }
        }
        let content = Content::Read(revocation.into());
        self.with(namespace, |folder| {
            folder.notices.entry(key).or_default().retain(|it| it.object != object);
            folder.add(key, Notice { before, object, content })
        });
        Ok(())
    }

    fn with<T>(&self, namespace: &Namespace, change: impl FnOnce(&mut Folder) -> T) -> T {
        change(lock(&self.folders).entry(namespace.clone()).or_default())
    }

    fn notices(&self, namespace: &Namespace, key: Key) -> Vec<Notice> {
        self.with(namespace, |folder| folder.notices.get(&key).cloned().unwrap_or_default())
    }

    fn open(&self, namespace: &Namespace, object: &[u8]) -> Option<Revocation> {
        let Some(sealed) = object.strip_prefix(REVOCATION) else {
            self.link.breaker.note(&Error::Failed(
                "a revocation has an unknown format, and was left untouched".into(),
            ));
            return None;
        };
        let trust = Some(&self.link.trust).filter(|trust| !trust.trusts_nobody)?;
        SealedRecord::decode(sealed).ok()?.open_revocation(namespace.as_str(), &trust.keys).ok()
    }

    fn start_listing(
        self: &Arc<Self>,
        namespace: &Namespace,
        folder: &mut Folder,
    ) -> CancellationToken {
        let start = || {
            let (revocations, namespace, token) =
                (self.clone(), namespace.clone(), CancellationToken::new());
            let ended = token.clone().drop_guard();
            tokio::spawn(async move {
                revocations.list(&namespace).await;
                drop(ended);
            });
            token
        };
        folder.running.get_or_insert_with(start).clone()
    }

    async fn list(&self, namespace: &Namespace) {
        let start = Instant::now();
        let names = async {
            if self.must_exist {
                self.link.bucket.check_folder().await?;
            }
            let objects = self.link.bucket.list(&layout::revocations(namespace));
            objects
                .try_fold(Vec::new(), |mut names, object| {
                    names.extend(layout::parse_revocation(&object.name));
                    let too_many =
                        || Error::Failed(format!("it has over {MAX_REVOCATIONS} revocations"));
                    ready(if names.len() > MAX_REVOCATIONS { Err(too_many()) } else { Ok(names) })
                })
                .await
        };
        let outcome = self.link.breaker.watch(Waiter::Nobody, CHUNK, names).await;
        self.with(namespace, |folder| {
            folder.running = None;
            let names = match outcome {
                Ok(names) => names,
                Err(error) => return folder.failure = Some((Instant::now(), error.to_string())),
            };
            (folder.listed, folder.failure) = (Some(start), None);
            // What was read stays, since this listing may have begun before it was written.
            let listed = HashSet::<_>::from_iter(names.iter().map(|(_, _, object)| *object));
            folder.notices.retain(|_, notices| {
                notices.retain(|it| {
                    matches!(it.content, Content::Read(_)) || listed.contains(&it.object)
                });
                !notices.is_empty()
            });
            for (key, before, object) in names {
                if folder.add(key, Notice { before, object, content: Content::Unread }) {
                    folder.unapplied.push(key);
                }
            }
        });
    }
}

/// Whether `revocation` takes back an `entry` of its key.
pub fn covers(revocation: &Revocation, entry: &Entry) -> bool {
    match &revocation.banned {
        Some(banned) => banned.has_the_code_of(entry),
        None => {
            entry.built_at_micros < revocation.before_micros
                && (revocation.variant.is_empty() || revocation.variant == entry.variant().0.0[..])
        }
    }
}
