//! The object store, as a few operations on named objects.

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    BackoffConfig, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    local::LocalFileSystem, path::Path,
};
use tokio::runtime::{self, Handle, Runtime};
use tokio_util::context::TokioContext;

use super::{
    cloud,
    credentials::Variables,
    error::{Error, Result},
    folder::Staged,
    location::Location,
    redact::Redactor,
};
use crate::resource_limits;

/// Who repeats a request that fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Retries {
    /// The caller, after one quick try more.
    Few,
    /// The bucket, for most of a minute.
    Many,
}

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// For `file://`.
    pub folder: Option<PathBuf>,
    redactor: Redactor,
    /// Google numbers the versions of every object, whether or not it keeps them.
    shows_versioning: bool,
    keeps_versions: AtomicBool,
    /// Threads that a hung file system or name server can take, apart from the cache's own.
    threads: Option<Runtime>,
    runtime: Handle,
}

/// An object's entity tag, which changes with its content. Empty if the store gives none.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag(pub String);

impl Tag {
    /// Azure quotes it in a header, and not in a listing.
    fn new(text: Option<String>) -> Self {
        Self(text.unwrap_or_default().trim_matches('"').into())
    }

    pub fn matches(&self, other: &Self) -> bool {
        !self.0.is_empty() && self == other
    }
}

/// An object as a listing shows it.
pub struct Listed {
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
    pub tag: Tag,
}

/// An object that is being read.
pub struct Download {
    pub size: u64,
    pub modified: SystemTime,
    tag: Tag,
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
}

/// An object that is being written in parts.
pub enum Parts {
    Cloud(Box<dyn MultipartUpload>),
    File(Staged),
}

impl Bucket {
    /// Makes no request, and does not touch a shared file system. It blocks.
    pub fn open(Location(url): &Location, variables: &Variables, retries: Retries) -> Result<Self> {
        let (longest, max_retries) = if retries == Retries::Few { (60, 1) } else { (5000, 30) };
        let [init_backoff, max_backoff, retry_timeout] =
            [20, longest, 45_000].map(Duration::from_millis);
        let retry = RetryConfig {
            backoff: BackoffConfig { init_backoff, max_backoff, base: 2.0 },
            max_retries,
            retry_timeout,
        };
        let folder = url.to_file_path().ok().filter(|_| url.scheme() == "file");
        let prefix = Path::from_url_path(url.path())
            .map_err(|error| Error::Setting(format!("JITCACHE_REMOTE: {error}")))?;
        let mut bucket = Self::over(match folder {
            Some(_) => Arc::new(LocalFileSystem::new()),
            None => cloud::open(url, variables, &retry)?,
        });
        let mut threads = runtime::Builder::new_multi_thread();
        threads.worker_threads(1).max_blocking_threads(resource_limits::share_of(32)).enable_all();
        let threads = threads.thread_name("remote").thread_stack_size(1 << 20).build()?;
        (bucket.runtime, bucket.threads) = (threads.handle().clone(), Some(threads));
        (bucket.prefix, bucket.folder, bucket.redactor) =
            (prefix, folder, Redactor::new(variables));
        bucket.shows_versioning = url.scheme() != "gs";
        Ok(bucket)
    }

    /// All of `store`, on the caller's threads.
    pub fn over(store: Arc<dyn ObjectStore>) -> Self {
        let (prefix, folder, redactor, shows_versioning, keeps_versions, threads) =
            Default::default();
        Self {
            store,
            prefix,
            folder,
            redactor,
            shows_versioning,
            keeps_versions,
            threads,
            runtime: Handle::current(),
        }
    }

    /// Whether the store was seen to keep what is replaced or deleted.
    pub fn keeps_versions(&self) -> bool {
        self.keeps_versions.load(Relaxed)
    }

    pub async fn get(&self, name: &str) -> Result<Option<Download>> {
        self.revalidate(name).await?;
        let found = self.unless_absent(self.store.get(&self.path(name))).await?;
        Ok(found.map(|found| Download {
            size: found.meta.size,
            modified: found.meta.last_modified.into(),
            tag: Tag::new(found.meta.e_tag.clone()),
            chunks: found.into_stream(),
        }))
    }

    /// The next `wanted` bytes or a few more. Fewer mean the end.
    pub async fn more(&self, download: &mut Download, wanted: usize) -> Result<Bytes> {
        let mut bytes = Vec::with_capacity(wanted.min(download.size as usize));
        while bytes.len() < wanted
            && let Some(chunk) = self.run(download.chunks.try_next()).await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    /// All of a small object, or the start of one that is past `limit`.
    pub async fn read(&self, name: &str, limit: usize) -> Result<Option<(Bytes, Tag)>> {
        let Some(mut download) = self.get(name).await? else { return Ok(None) };
        Ok(Some((self.more(&mut download, limit + 1).await?, download.tag)))
    }

    pub async fn exists(&self, name: &str) -> Result<bool> {
        self.revalidate(name).await?;
        Ok(self.unless_absent(self.store.head(&self.path(name))).await?.is_some())
    }

    pub async fn put(&self, name: &str, content: Bytes) -> Result<Tag> {
        Ok(self.write(name, content, false).await?.unwrap_or(Tag::new(None)))
    }

    /// Writes an object unless it exists.
    pub async fn create(&self, name: &str, content: Bytes) -> Result<Option<Tag>> {
        self.write(name, content, true).await
    }

    pub async fn begin(&self, name: &str) -> Result<Parts> {
        if let Some((root, path)) = self.file(name)? {
            return self.on_files(move || Staged::create(&root, path)).await.map(Parts::File);
        }
        match self.enter(self.store.put_multipart(&self.path(name))).await {
            Err(error @ object_store::Error::PermissionDenied { .. }) => {
                Err(Error::NoMultipart(self.redactor.describe(&error)))
            }
            outcome => outcome.map(Parts::Cloud).map_err(|error| self.failure(&error)),
        }
    }

    pub async fn append(&self, parts: &mut Parts, part: Bytes) -> Result<()> {
        match parts {
            Parts::Cloud(upload) => self.run(async { upload.put_part(part.into()).await }).await,
            Parts::File(file) => self.on_file(file, move |file| file.append(&part)).await,
        }
    }

    pub async fn complete(&self, parts: &mut Parts) -> Result<()> {
        match parts {
            Parts::Cloud(upload) => self.run(upload.complete()).await.map(drop),
            Parts::File(file) => self.on_file(file, |file| file.publish(false).map(drop)).await,
        }
    }

    pub async fn abort(&self, parts: Parts) -> Result<()> {
        match parts {
            Parts::Cloud(mut upload) => self.run(upload.abort()).await,
            Parts::File(file) => {
                self.on_file(&file, |file| {
                    file.discard();
                    Ok(())
                })
                .await
            }
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.unless_absent(self.store.delete(&self.path(name))).await.map(drop)
    }

    /// In no particular order.
    pub fn list(&self, folder: &str) -> impl Stream<Item = Result<Listed>> + use<'_> {
        let listing = {
            let _ours = self.runtime.enter();
            self.store.list(Some(&self.path(folder)))
        };
        let listing = stream::unfold(listing, |mut listing| async {
            self.enter(listing.next()).await.map(|found| (found, listing))
        });
        listing.map(|found| {
            let ObjectMeta { location, size, last_modified, e_tag, .. } =
                found.map_err(|error| self.failure(&error))?;
            let name: Path = location.parts().skip(self.prefix.parts().count()).collect();
            Ok(Listed {
                name: name.into(),
                size,
                modified: last_modified.into(),
                tag: Tag::new(e_tag),
            })
        })
    }

    /// Fails if a `file://` store's folder is missing, which a listing takes for an empty one.
    pub async fn check_folder(&self) -> Result<()> {
        let Some(root) = self.folder.clone() else { return Ok(()) };
        let named = |root: &PathBuf, error| io::Error::other(format!("{root:?}: {error}"));
        self.on_files(move || root.metadata().map(drop).map_err(|error| named(&root, error))).await
    }

    async fn write(&self, name: &str, content: Bytes, new: bool) -> Result<Option<Tag>> {
        if let Some((root, path)) = self.file(name)? {
            let write = self.on_files(move || {
                let file = Staged::create(&root, path)?;
                file.append(&content)
                    .and_then(|()| file.publish(new))
                    .inspect_err(|_| file.discard())
            });
            return Ok(write.await?.map(Tag));
        }
        let (path, mode) =
            (self.path(name), if new { PutMode::Create } else { PutMode::Overwrite });
        match self.enter(self.store.put_opts(&path, content.into(), mode.into())).await {
            Ok(made) => {
                let is_version = made.version.is_some_and(|version| version != "null");
                self.keeps_versions.fetch_or(is_version && self.shows_versioning, Relaxed);
                Ok(Some(Tag::new(made.e_tag)))
            }
            Err(object_store::Error::AlreadyExists { .. }) if new => Ok(None),
            Err(error) => Err(self.failure(&error)),
        }
    }

    /// An NFS client remembers for up to a minute which names a folder has, unless that is opened.
    async fn revalidate(&self, name: &str) -> Result<()> {
        let Some((_, file)) = self.file(name)? else { return Ok(()) };
        self.on_files(move || {
            drop(file.ancestors().skip(1).find_map(|folder| File::open(folder).ok()));
            Ok(())
        })
        .await
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    /// In a `file://` store, its folder and the object's file.
    fn file(&self, name: &str) -> Result<Option<(PathBuf, PathBuf)>> {
        let Some(root) = self.folder.clone() else { return Ok(None) };
        let path = LocalFileSystem::new().path_to_filesystem(&self.path(name));
        Ok(Some((root, path.map_err(|error| self.failure(&error))?)))
    }

    fn failure(&self, error: &object_store::Error) -> Error {
        Error::Failed(self.redactor.describe(error))
    }

    fn enter<F: Future>(&self, request: F) -> TokioContext<F> {
        TokioContext::new(request, self.runtime.clone())
    }

    async fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.enter(request).await.map_err(|error| self.failure(&error))
    }

    async fn unless_absent<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<T>> {
        match self.enter(request).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.failure(&error)),
        }
    }

    async fn on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.runtime.spawn_blocking(work).await.map_err(io::Error::from)??)
    }

    async fn on_file(
        &self,
        file: &Staged,
        work: impl FnOnce(Staged) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let file = file.clone();
        self.on_files(move || work(file)).await
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // Waiting for its threads could take for ever.
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
