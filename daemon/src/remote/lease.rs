//! One builder for each key in the whole cluster.
//!
//! The holder creates the lease object, and rewrites it with a new number now and then. A waiter
//! that reads the same bytes for too long, by its own clock, tries to create a second object named
//! after those bytes. The one that succeeds is the new holder. It names the node that it
//! replaced, whose other leases are then taken over at once. Any failure here costs a duplicate
//! build and nothing more.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use jitcache_proto::Hasher;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    breaker::{Waiter, jittered},
    error::{Error, Result},
    layout::Stem,
    link::Link,
};
use crate::sync::lock;

/// In renewals. With a poll's delay on top, a dead holder is replaced within the documented 10 s.
const MAX_SILENCE: f64 = 2.5;
const SHORTEST_POLL: Duration = Duration::from_millis(100);
/// In renewals. A node that only seemed dead is believed again after this.
const DEAD_FOR: u32 = 150;
/// Google's store takes one write a second to an object.
const REWRITE_PAUSE: Duration = Duration::from_millis(1100);
const MAX_FAILED_BIDS: u64 = 3;
const MAX_LEASE_OBJECT: usize = 256;
/// Tells the waiters to build together, or they would each fail in turn.
const FAILED: &[u8] = b"jitcache lease 1 failed\n";

/// How a build ended, for the nodes that wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// Its record can be read.
    Visible,
    Failed,
}

/// This node's hold on a key. Dropping it lets another node have the key.
pub struct Claim {
    verdict: oneshot::Sender<Verdict>,
    renewer: JoinHandle<()>,
    /// Before this, the store has not been asked for the lease.
    begins: Instant,
}

impl Claim {
    fn new(verdict: oneshot::Sender<Verdict>, renewer: JoinHandle<()>) -> Self {
        Self { verdict, renewer, begins: Instant::now() }
    }

    pub fn has_begun(&self) -> bool {
        self.begins <= Instant::now()
    }

    /// The store is told whether or not the result is awaited.
    pub fn end(self, verdict: Verdict) -> JoinHandle<()> {
        let _ = self.verdict.send(verdict);
        self.renewer
    }
}

pub enum Turn {
    Build(Option<Claim>),
    /// The holder was known to be dead, so it cannot have finished meanwhile.
    Inherit(Claim),
    /// Another node held the key, and has let go.
    Waited,
}

/// What this node tries to create in order to become the holder.
struct Bid {
    stem: Stem,
    holder: String,
    takeover: Option<String>,
    /// The node that it replaces.
    after: Option<String>,
}

impl Bid {
    fn text(&self, renewal: u64) -> Bytes {
        let after = self.after.as_ref().map(|node| format!(" after {node}")).unwrap_or_default();
        format!("jitcache lease 1 {} {renewal}{after}\n", self.holder).into()
    }
}

/// The node that holds a lease, and the one that it replaced.
fn nodes(lease: &[u8]) -> [Option<String>; 2] {
    let words = Vec::from_iter(str::from_utf8(lease).unwrap_or_default().split_whitespace());
    [3, 6].map(|place| Some(words.get(place)?.get(..16)?.to_owned()))
}

pub struct Leases {
    link: Arc<Link>,
    /// How often a lease is rewritten.
    renewal: Duration,
    /// Names this daemon in its leases.
    node: String,
    /// The nodes whose leases were found silent, and when.
    dead: Mutex<HashMap<String, Instant>>,
    /// The tasks that renew and remove leases.
    renewers: TaskTracker,
    /// Leases that could not be written, since the last upload.
    failed_bids: AtomicU64,
}

impl Leases {
    pub(super) fn new(link: Arc<Link>, renewal: Duration) -> Self {
        let (dead, renewers, failed_bids) = Default::default();
        let node = format!("{:016x}", fastrand::u64(..));
        Self { link, renewal, node, dead, renewers, failed_bids }
    }

    /// Whether the store lets this node write them, as far as is known.
    pub(super) fn can_be_written(&self) -> bool {
        self.failed_bids.load(Relaxed) < MAX_FAILED_BIDS
    }

    /// Notes that the store has taken a write.
    pub(super) fn note_upload(&self) {
        self.failed_bids.store(0, Relaxed);
    }

    /// Returns when no lease is held any more.
    pub async fn released(&self) {
        self.renewers.close();
        self.renewers.wait().await;
    }

    /// Takes the key, or waits up to `limit` for the node that has it.
    pub(super) async fn contend(
        self: &Arc<Self>,
        stem: Stem,
        limit: Duration,
        on_wait: impl FnOnce(),
    ) -> Result<Turn> {
        let holder = self.new_holder();
        let bid =
            |takeover, after| Bid { stem: stem.clone(), holder: holder.clone(), takeover, after };
        let name = stem.lease();
        let read = || {
            self.link.breaker.watch(
                Waiter::Application,
                0,
                self.link.bucket.read(&name, MAX_LEASE_OBJECT),
            )
        };
        // After a node's death, a lease is likely to be one of its own.
        let knows_dead_nodes = !lock(&self.dead).is_empty();
        let early = OptionFuture::from(knows_dead_nodes.then(read));
        let (claim, early) = tokio::join!(self.bid(bid(None, None)), early);
        if claim.is_some() {
            return Ok(Turn::Build(claim));
        }
        let mut early = early.filter(|read| matches!(read, Ok(Some(_))));
        on_wait();
        let max_silence = self.renewal.mul_f64(MAX_SILENCE);
        let start = Instant::now();
        let (mut last, mut since, mut attempt) = (None, start, 0);
        while start.elapsed() < limit {
            let asked = Instant::now();
            let reading = match early.take() {
                Some(early) => early,
                None => read().await,
            };
            let seen = match reading {
                Ok(Some((seen, _))) => seen,
                Ok(None) => return Ok(Turn::Waited),
                Err(paused @ Error::Paused(_)) => return Err(paused),
                Err(_) => {
                    sleep(jittered(SHORTEST_POLL)).await;
                    continue;
                }
            };
            if seen == FAILED {
                return Ok(Turn::Build(Some(self.tidy(name.clone()))));
            }
            // A create that was retried can have lost to its own first attempt.
            let ours = seen == bid(None, None).text(0);
            let [node, replaced] = nodes(&seen);
            replaced.into_iter().for_each(|node| self.mark_dead(node));
            let is_new = last.as_ref() != Some(&seen);
            if is_new {
                // A renewal shows that the node lives.
                if last.is_some_and(|last: Bytes| nodes(&last)[0] == node) {
                    lock(&self.dead).remove(node.as_deref().unwrap_or_default());
                }
                (last, since, attempt) = (Some(seen.clone()), Instant::now(), 0);
            }
            let is_dead = node.as_ref().is_some_and(|node| lock(&self.dead).contains_key(node));
            if (is_new && (ours || is_dead)) || asked >= since + max_silence {
                let after = node.filter(|_| !ours);
                after.clone().into_iter().for_each(|node| self.mark_dead(node));
                let token = Hasher::default().piece(&seen).number(attempt).finish();
                if let Some(claim) = self.bid(bid(Some(stem.takeover(token)), after)).await {
                    let is_sure = is_dead && knows_dead_nodes && is_new;
                    return Ok(if is_sure {
                        Turn::Inherit(claim)
                    } else {
                        Turn::Build(Some(claim))
                    });
                }
                // The winner may die too, before it has written anything else.
                (since, attempt) = (Instant::now(), attempt + 1);
            }
            let poll = jittered((start.elapsed() / 2).max(SHORTEST_POLL).min(self.renewal));
            sleep(poll.min(max_silence.saturating_sub(since.elapsed()))).await;
        }
        Ok(Turn::Build(None))
    }

    fn new_holder(&self) -> String {
        format!("{}{:016x}", self.node, fastrand::u64(..))
    }

    fn mark_dead(&self, node: String) {
        lock(&self.dead).entry(node).or_insert_with(Instant::now);
    }

    pub(super) fn forget_dead_nodes(&self) {
        lock(&self.dead).retain(|_, found| found.elapsed() < self.renewal * DEAD_FOR);
    }

    pub(super) fn bid_later(self: &Arc<Self>, stem: Stem, delay: Duration) -> Claim {
        let begins = Instant::now() + delay;
        let bid = Bid { stem, holder: self.new_holder(), takeover: None, after: None };
        let (leases, (verdict, mut ended)) = (self.clone(), oneshot::channel());
        let renewer = self.renewers.spawn(async move {
            if timeout_at(begins, &mut ended).await.is_err() {
                leases.keep(bid, oneshot::channel().0, ended).await;
            }
        });
        Claim { verdict, renewer, begins }
    }

    /// `None` if another node was first. A create that the application cannot wait for may still
    /// succeed, and so counts as won: its object then gets renewed and removed.
    async fn bid(self: &Arc<Self>, bid: Bid) -> Option<Claim> {
        let (verdict, ended) = oneshot::channel();
        let (tell, lost) = oneshot::channel();
        let renewer = self.renewers.spawn(self.clone().keep(bid, tell, ended));
        let lost = self.link.breaker.watch(Waiter::Application, 0, async { Ok(lost.await) }).await;
        (!matches!(lost, Ok(Ok(())))).then(|| Claim::new(verdict, renewer))
    }

    async fn keep(
        self: Arc<Self>,
        bid: Bid,
        lost: oneshot::Sender<()>,
        mut ended: oneshot::Receiver<Verdict>,
    ) {
        let lease = bid.stem.lease();
        let create = self.link.bucket.create(bid.takeover.as_ref().unwrap_or(&lease), bid.text(0));
        match self.link.breaker.watch(Waiter::Nobody, 0, create).await {
            Ok(Some(_)) => drop(lost),
            Ok(None) => return lost.send(()).unwrap_or_default(),
            // A store that throttles a crowd's writes may well have granted one of them.
            Err(_) => {
                let read = self.link.bucket.read(&lease, MAX_LEASE_OBJECT);
                match self.link.breaker.watch(Waiter::Nobody, 0, read).await {
                    Ok(Some(_)) => _ = lost.send(()),
                    _ => _ = self.failed_bids.fetch_add(1, Relaxed),
                }
                return;
            }
        }
        let mut wait = if bid.takeover.is_some() { Duration::ZERO } else { self.renewal };
        let mut renewal = 0;
        let verdict = loop {
            if let Ok(verdict) = timeout(wait, &mut ended).await {
                break verdict.ok();
            }
            (wait, renewal) = (self.renewal, renewal + 1);
            let renew = self.link.bucket.put(&lease, bid.text(renewal));
            let _ = self.link.breaker.watch(Waiter::Uploader, 0, renew).await;
        };
        // The note of a failure makes waiters look again, so it also serves if no delete is allowed.
        for _ in 0..3 {
            let tell = self.link.bucket.put(&lease, FAILED.into());
            if (verdict != Some(Verdict::Failed) && self.remove(&lease).await)
                || self.link.breaker.watch(Waiter::Uploader, 0, tell).await.is_ok()
            {
                break;
            }
            sleep(REWRITE_PAUSE).await;
        }
        if let Some(takeover) = &bid.takeover {
            self.remove(takeover).await;
        }
    }

    /// Holds nothing, and removes the note of an earlier failure once there is a result.
    fn tidy(self: &Arc<Self>, lease: String) -> Claim {
        let (leases, (verdict, ended)) = (self.clone(), oneshot::channel());
        let renewer = self.renewers.spawn(async move {
            if ended.await == Ok(Verdict::Visible) {
                leases.remove(&lease).await;
            }
        });
        Claim::new(verdict, renewer)
    }

    /// What stays expires.
    async fn remove(&self, name: &str) -> bool {
        self.link.breaker.watch(Waiter::Uploader, 0, self.link.bucket.delete(name)).await.is_ok()
    }
}
