//! The remote stores that jobs have named, each with this node's dealings with it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jitcache_proto::Digest;
use tokio::time::{Instant, timeout};

use super::{
    downloader::Downloader,
    error::{Result, blocking},
    revoker::Revoker,
    search::Search,
    uploader::Uploader,
    writer::Writer,
};
use crate::{
    remote::{self, Bucket, Options, Remote},
    resource_limits,
    sync::lock,
};

/// How long a store, and with it a job's credentials, are kept after their last use.
const MAX_IDLE: Duration = Duration::from_secs(600);
/// Past this many, the store that was used least recently goes. Its uploads wait in the index.
const MAX_CLUSTERS: usize = 16;
/// For the files that credentials come from.
pub const MAX_OPENING: Duration = Duration::from_secs(10);

pub type Connector = Arc<dyn Fn(&Options) -> remote::Result<Bucket> + Send + Sync>;

pub(super) struct Cluster {
    pub remote: Arc<Remote>,
    pub downloader: Downloader,
    pub uploader: Arc<Uploader>,
    pub revoker: Revoker,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.remote.stop();
    }
}

pub(super) struct Clusters {
    connect: Connector,
    search: Arc<Search>,
    writer: Arc<Writer>,
    max_lease: Duration,
    /// By their options' fingerprint, with when each was last in use.
    open: Mutex<HashMap<Digest, (Arc<Cluster>, Instant)>>,
    /// A job's ranks all come at once, and one of them is enough to open its store.
    opening: tokio::sync::Mutex<()>,
}

impl Clusters {
    pub fn new(
        connect: Connector,
        search: Arc<Search>,
        writer: Arc<Writer>,
        max_lease: Duration,
    ) -> Self {
        let (open, opening) = Default::default();
        Self { connect, search, writer, max_lease, open, opening }
    }

    pub async fn get(&self, options: Options) -> Result<Arc<Cluster>> {
        let fingerprint = options.fingerprint();
        let find = || {
            let mut open = lock(&self.open);
            let (cluster, used) = open.get_mut(&fingerprint)?;
            *used = Instant::now();
            Some(cluster.clone())
        };
        if let Some(cluster) = find() {
            return Ok(cluster);
        }
        let open = async {
            let _turn = self.opening.lock().await;
            if let Some(cluster) = find() {
                return Ok(cluster);
            }
            let cluster = self.start(options).await?;
            lock(&self.open).insert(fingerprint, (cluster.clone(), Instant::now()));
            Ok(cluster)
        };
        timeout(MAX_OPENING, open).await.map_err(|_| remote::Error::unreadable_settings())?
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        lock(&self.open).values().map(|(cluster, _)| cluster.clone()).collect()
    }

    /// Call it now and then.
    pub async fn keep_up(&self) {
        self.close_unused();
        for cluster in self.all() {
            let Cluster { remote, downloader, uploader, revoker } = &*cluster;
            downloader.forget_old();
            uploader.queue_used().await;
            remote.upkeep(&uploader.queue.namespaces());
            let keys = remote.revocations.take_unapplied();
            if !keys.is_empty() {
                remote.spawn(revoker.clone().apply_new(keys));
            }
        }
    }

    fn close_unused(&self) {
        let mut open = lock(&self.open);
        let is_held = |cluster: &Arc<Cluster>| Arc::strong_count(cluster) > 1;
        open.retain(|_, (cluster, used)| {
            if is_held(cluster) {
                *used = Instant::now();
            }
            used.elapsed() < MAX_IDLE || cluster.uploader.queue.pending(|_| true) > 0
        });
        while open.len() > resource_limits::share_of(MAX_CLUSTERS)
            && let Some((&oldest, _)) =
                open.iter().filter(|(_, it)| !is_held(&it.0)).min_by_key(|(_, it)| it.1)
        {
            open.remove(&oldest);
        }
    }

    async fn start(&self, options: Options) -> Result<Arc<Cluster>> {
        let connect = self.connect.clone();
        let (bucket, options) = blocking(move || Ok((connect(&options)?, options))).await?;
        let remote = Remote::start(options, bucket);
        let Search { catalog, bans, .. } = &*self.search;
        let revoker = Revoker {
            revocations: remote.revocations.clone(),
            catalog: catalog.clone(),
            bans: bans.clone(),
        };
        let cluster = Cluster {
            downloader: Downloader::new(
                remote.clone(),
                self.search.clone(),
                self.writer.clone(),
                self.max_lease,
            ),
            uploader: Uploader::start(remote.clone(), revoker.clone()),
            remote,
            revoker,
        };
        cluster.uploader.adopt().await;
        Ok(cluster.into())
    }
}
