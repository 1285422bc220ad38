//! One node's view of a simulated remote store, with delays and errors.

use std::{
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryFutureExt, stream::BoxStream};
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    memory::InMemory, path::Path,
};

use crate::sync::lock;

#[derive(Debug, Default)]
pub struct Server {
    objects: InMemory,
    pub is_failing: AtomicBool,
    /// Every object that it has taken.
    pub writes: Mutex<Vec<Write>>,
}

#[derive(Debug)]
pub struct Write {
    pub name: String,
    pub content: Bytes,
    pub by_read_only_job: bool,
}

#[derive(Clone, Debug)]
pub struct View {
    pub server: Arc<Server>,
    pub is_killed: Arc<AtomicBool>,
    pub is_read_only: bool,
}

impl View {
    /// A request's way there, or its answer's way back.
    async fn travel(&self) -> Result<()> {
        let is_failing = self.server.is_failing.load(Relaxed);
        let longest = if is_failing && fastrand::u8(..10) == 0 { 3000 } else { 40 };
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest))).await;
        if self.is_killed.load(Relaxed) || (is_failing && fastrand::u8(..4) == 0) {
            return Err(object_store::Error::Generic { store: "simulated", source: "lost".into() });
        }
        Ok(())
    }

    async fn carry<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel().await?;
        let answer = request.await;
        self.travel().await.and(answer)
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("simulated")
    }
}

#[async_trait::async_trait]
impl ObjectStore for View {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let write = Write {
            name: path.to_string(),
            content: payload.clone().into(),
            by_read_only_job: self.is_read_only,
        };
        let put = self.server.objects.put_opts(path, payload, options);
        self.carry(put.inspect_ok(|_| lock(&self.server.writes).push(write))).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.carry(self.server.objects.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let view = self.clone();
        let delete = move |path: Result<Path>| {
            let view = view.clone();
            async move {
                let path = path?;
                view.carry(view.server.objects.delete(&path)).await.map(|()| path)
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (view, prefix) = (self.clone(), prefix.cloned());
        let list = async move {
            view.carry(async { Ok(view.server.objects.list(prefix.as_ref())) }).await
        };
        list.try_flatten_stream().boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("the payloads are small")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("the daemon lists whole folders")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the daemon copies nothing")
    }
}
