//! One builder for each key in the whole cluster.
//!
//! The holder creates the lease object, and rewrites it with a new number now and then. A waiter
//! that reads the same bytes for too long, by its own clock, tries to create a second object named
//! after those bytes. The one that succeeds is the new holder. Any failure here costs a duplicate
//! build and nothing more.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use jitcache_proto::Hasher;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::{Error, Remote, Result, health::Waiter, jittered, layout::Stem};

/// In renewals. With a poll's delay on top, a dead holder is replaced within the documented 10 s.
const MAX_SILENCE: u32 = 3;
const SHORTEST_POLL: Duration = Duration::from_millis(100);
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
    keeper: JoinHandle<()>,
}

impl Claim {
    /// The store is told whether or not the result is awaited.
    pub fn end(self, verdict: Verdict) -> JoinHandle<()> {
        let _ = self.verdict.send(verdict);
        self.keeper
    }
}

pub enum Turn {
    Build(Option<Claim>),
    /// Another node held the key, and has let go.
    Waited,
}

/// What this node tries to create in order to become the holder.
struct Bid {
    stem: Stem,
    holder: String,
    takeover: Option<String>,
}

impl Bid {
    fn text(&self, renewal: u64) -> Bytes {
        format!("jitcache lease 1 {} {renewal}\n", self.holder).into()
    }
}

impl Remote {
    /// Takes the key, or waits up to `limit` for the node that has it.
    pub(super) async fn contend(
        self: &Arc<Self>,
        stem: Stem,
        limit: Duration,
        on_wait: impl FnOnce(),
    ) -> Result<Turn> {
        let holder = format!("{:032x}", fastrand::u128(..));
        let bid = |takeover| Bid { stem: stem.clone(), holder: holder.clone(), takeover };
        if let Some(claim) = self.bid(bid(None)).await {
            return Ok(Turn::Build(Some(claim)));
        }
        on_wait();
        let max_silence = self.renewal * MAX_SILENCE;
        let (start, name) = (Instant::now(), stem.lease());
        let (mut last, mut since, mut attempt) = (None, start, 0);
        while start.elapsed() < limit {
            let asked = Instant::now();
            let read = self.bucket.read(&name, MAX_LEASE_OBJECT);
            let seen = match self.health.watch(Waiter::Queued, 0, read).await {
                Ok(Some(seen)) => seen,
                Ok(None) => return Ok(Turn::Waited),
                Err(paused @ Error::Paused(_)) => return Err(paused),
                Err(_) => {
                    sleep(jittered(SHORTEST_POLL)).await;
                    continue;
                }
            };
            if seen == FAILED {
                return Ok(Turn::Build(Some(self.tidy(name))));
            }
            // A create that was retried can have lost to its own first attempt.
            let ours = seen == bid(None).text(0);
            if last.as_ref() != Some(&seen) && !ours {
                (last, since, attempt) = (Some(seen), Instant::now(), 0);
            } else if ours || asked >= since + max_silence {
                let token = Hasher::default().piece(&seen).number(attempt).finish();
                if let Some(claim) = self.bid(bid(Some(stem.takeover(token)))).await {
                    return Ok(Turn::Build(Some(claim)));
                }
                // The winner may die too, before it has written anything else.
                (since, attempt) = (Instant::now(), attempt + 1);
            }
            let poll = jittered((start.elapsed() / 2).max(SHORTEST_POLL).min(self.renewal));
            sleep(poll.min(max_silence.saturating_sub(since.elapsed()))).await;
        }
        Ok(Turn::Build(None))
    }

    /// `None` if another node was first. A create that the application cannot wait for may still
    /// succeed, and so counts as won: its object then gets renewed and removed.
    async fn bid(self: &Arc<Self>, bid: Bid) -> Option<Claim> {
        let (verdict, ended) = oneshot::channel();
        let (tell, lost) = oneshot::channel();
        let keeper = self.keepers.spawn(self.clone().keep(bid, tell, ended));
        let lost = self.health.watch(Waiter::Application, 0, async { Ok(lost.await) }).await;
        (!matches!(lost, Ok(Ok(())))).then_some(Claim { verdict, keeper })
    }

    async fn keep(
        self: Arc<Self>,
        bid: Bid,
        lost: oneshot::Sender<()>,
        mut ended: oneshot::Receiver<Verdict>,
    ) {
        let lease = bid.stem.lease();
        let create = self.bucket.create(bid.takeover.as_ref().unwrap_or(&lease), bid.text(0));
        match self.health.watch(Waiter::Nobody, 0, create).await {
            Ok(true) => drop(lost),
            Ok(false) => return lost.send(()).unwrap_or_default(),
            // A store that throttles a crowd's writes may well have granted one of them.
            Err(_) => {
                let read = self.bucket.read(&lease, MAX_LEASE_OBJECT);
                match self.health.watch(Waiter::Nobody, 0, read).await {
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
            let renew = self.bucket.put(&lease, bid.text(renewal));
            let _ = self.health.watch(Waiter::Uploader, 0, renew).await;
        };
        if verdict == Some(Verdict::Failed) {
            let tell = self.bucket.put(&lease, FAILED.into());
            let _ = self.health.watch(Waiter::Uploader, 0, tell).await;
        } else {
            self.remove(&lease).await;
        }
        if let Some(takeover) = &bid.takeover {
            self.remove(takeover).await;
        }
    }

    /// Holds nothing, and removes the note of an earlier failure once there is a result.
    fn tidy(self: &Arc<Self>, lease: String) -> Claim {
        let (remote, (verdict, ended)) = (self.clone(), oneshot::channel());
        let keeper = self.keepers.spawn(async move {
            if ended.await == Ok(Verdict::Visible) {
                remote.remove(&lease).await;
            }
        });
        Claim { verdict, keeper }
    }

    async fn remove(&self, name: &str) {
        // What stays expires.
        let _ = self.health.watch(Waiter::Uploader, 0, self.bucket.delete(name)).await;
    }
}
