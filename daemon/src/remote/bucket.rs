//! The object store, as a few operations on named objects. The only user of `object_store`.

use std::{
    fmt, io,
    path::PathBuf,
    str::FromStr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    BackoffConfig, ClientConfigKey, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    path::Path,
};
use tokio::runtime::{self, Handle};
use tokio_util::context::TokioContext;
use url::Url;

use super::{
    error::{Error, Result},
    folder,
};

/// How many threads a hung file system or name server can take. The cache's own are others.
const MAX_THREADS: usize = 32;

/// A URL of `--remote`.
#[derive(Clone, Debug)]
pub struct Location(Url);

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let usable = |url: &Url| match url.scheme() {
            "s3" | "gs" | "az" => url.has_host() && url.port().is_none(),
            "file" => !url.has_host() && text.contains(":/"),
            _ => false,
        };
        let url = Url::parse(text.trim()).ok().filter(usable).ok_or(
            "a remote is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or \
             file:///PATH",
        )?;
        if url.authority().contains('@') || url.query().or(url.fragment()).is_some() {
            return Err(
                "a remote has no \"@\", \"?\" or \"#\"; credentials and the endpoint come \
                        from variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL",
            );
        }
        Ok(Self(url))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Bucket {
    store: Box<dyn ObjectStore>,
    prefix: Path,
    /// For `file://`.
    pub folder: Option<PathBuf>,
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
pub struct Parts(Box<dyn MultipartUpload>);

impl Bucket {
    /// Makes no request, and does not touch a shared file system.
    pub fn open(Location(url): &Location) -> Result<Self> {
        #[allow(deprecated, reason = "the one provider that is linked")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).max_blocking_threads(MAX_THREADS).enable_all();
        // It is never shut down, which would wait for its hung threads.
        let runtime =
            Box::leak(Box::new(runtime.thread_name("remote").thread_stack_size(1 << 20).build()?))
                .handle()
                .clone();

        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(20),
            max_backoff: Duration::from_millis(60),
            base: 2.0,
        };
        let retry = RetryConfig { backoff, max_retries: 1, retry_timeout: Duration::from_secs(60) };
        macro_rules! cloud {
            ($builder:ident, $key:ident) => {
                // Only an endpoint that is spelled so is http://. The deadlines are the callers'.
                $builder::from_env()
                    .with_url(url.as_str())
                    .with_retry(retry)
                    .with_config($key::Client(ClientConfigKey::AllowHttp), "true")
                    .with_config($key::Client(ClientConfigKey::Timeout), "1h")
                    .build()?
            };
        }
        let store: Box<dyn ObjectStore> = match url.scheme() {
            "s3" => Box::new(cloud!(AmazonS3Builder, AmazonS3ConfigKey)),
            "gs" => Box::new(cloud!(GoogleCloudStorageBuilder, GoogleConfigKey)),
            "az" => Box::new(cloud!(MicrosoftAzureBuilder, AzureConfigKey)),
            _ => Box::new(LocalFileSystem::new()),
        };
        let prefix = Path::from_url_path(url.path()).map_err(object_store::Error::from)?;
        let folder = url.to_file_path().ok().filter(|_| url.scheme() == "file");
        Ok(Self { store, prefix, folder, runtime })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn run<F: Future>(&self, request: F) -> TokioContext<F> {
        TokioContext::new(request, self.runtime.clone())
    }

    pub async fn get(&self, name: &str) -> Result<Option<Download>> {
        match self.run(self.store.get(&self.path(name))).await {
            Ok(found) => Ok(Some(Download {
                size: found.meta.size,
                modified: found.meta.last_modified.into(),
                tag: Tag::new(found.meta.e_tag.clone()),
                chunks: found.into_stream(),
            })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The next `wanted` bytes or a few more. Fewer mean the end.
    pub async fn more(&self, download: &mut Download, wanted: usize) -> Result<Bytes> {
        let mut bytes = Vec::new();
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
        match self.run(self.store.head(&self.path(name))).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            outcome => Ok(outcome.map(|_| true)?),
        }
    }

    pub async fn put(&self, name: &str, content: Bytes) -> Result<Tag> {
        self.make_folder().await?;
        Ok(Tag::new(self.run(self.store.put(&self.path(name), content.into())).await?.e_tag))
    }

    /// Writes an object unless it exists.
    pub async fn create(&self, name: &str, content: Bytes) -> Result<Option<Tag>> {
        self.make_folder().await?;
        let path = self.path(name);
        match self.run(self.store.put_opts(&path, content.into(), PutMode::Create.into())).await {
            Ok(made) => Ok(Some(Tag::new(made.e_tag))),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn begin(&self, name: &str) -> Result<Parts> {
        self.make_folder().await?;
        Ok(Parts(self.run(self.store.put_multipart(&self.path(name))).await?))
    }

    pub async fn append(&self, parts: &mut Parts, part: Bytes) -> Result<()> {
        Ok(self.run(async { parts.0.put_part(part.into()).await }).await?)
    }

    pub async fn complete(&self, parts: &mut Parts) -> Result<()> {
        Ok(self.run(parts.0.complete()).await.map(drop)?)
    }

    pub async fn abort(&self, mut parts: Parts) -> Result<()> {
        Ok(self.run(parts.0.abort()).await?)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.run(self.store.delete(&self.path(name))).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub fn list(&self, folder: &str) -> impl Stream<Item = Result<Listed>> + use<'_> {
        let listing = self.store.list(Some(&self.path(folder)));
        let listing = stream::unfold(listing, |mut listing| async {
            self.run(listing.next()).await.map(|found| (found, listing))
        });
        listing.map(|found| {
            let ObjectMeta { location, size, last_modified, e_tag, .. } = found?;
            let name: Path = location.parts().skip(self.prefix.parts().count()).collect();
            Ok(Listed {
                name: name.into(),
                size,
                modified: last_modified.into(),
                tag: Tag::new(e_tag),
            })
        })
    }

    async fn make_folder(&self) -> Result<()> {
        let Some(path) = self.folder.clone() else { return Ok(()) };
        let prepare = self.runtime.spawn_blocking(move || folder::prepare(&path));
        Ok(prepare.await.map_err(io::Error::from)??)
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let mut text = error.to_string();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        if let Some(root) = causes.last().map(ToString::to_string).filter(|r| !text.contains(r)) {
            text = format!("{root} ({text})");
        }
        // Every user of the daemon sees this, and an object's name tells what another one builds.
        let words = text.split_inclusive(|c: char| !c.is_ascii_hexdigit());
        Self::Failed(words.map(|word| word.get(64..).unwrap_or(word)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_of_the_four_kinds_without_secrets_are_taken() {
        for good in ["s3://b", " s3://b/a/b/ ", "gs://b/p", "az://c/p", "file:///a b/c"] {
            assert!(good.parse::<Location>().is_ok(), "{good}");
        }
        let wrong = ["/a", "file://a/b", "file:a", "s3:///p", "s3://host:9000/b", "https://h/b"];
        for bad in wrong.into_iter().chain(["s3://id:secret@b", "s3://b?secret", "file:///a#b"]) {
            assert!(!bad.parse::<Location>().unwrap_err().contains("secret"), "{bad}");
        }
    }
}
