//! A small client, and the entries that the tests store with it.

use std::future::{Ready, ready};
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use hyper_util::rt::TokioIo;
use jitcache_proto::limits::CHUNK;
use jitcache_proto::v1::{
    admin_client::AdminClient, cache_client::CacheClient, get_request::Mode, get_response::Reply,
    put_request::Piece, *,
};
use jitcache_proto::{Digest, KEY_FORMAT, field};
use jitcache_tests::{DEADLINE, Sandbox};
use tokio::task::JoinHandle;
use tonic::codegen::{InterceptedService, Service, http::Uri};
use tonic::service::Interceptor;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};

/// Large enough to be kept in a file.
pub const LARGE: usize = 100_000;

/// Bytes that do not compress.
pub fn noise(seed: u64, size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub fn field(name: &str, text: &str) -> Field {
    Field {
        name: name.into(),
        digest: Digest::of(text.as_bytes()).to_bytes(),
        summary: text.into(),
    }
}

pub fn description(code: &str) -> Description {
    let fields = vec![field(field::BACKEND, "test/build"), field(field::INPUTS, code)];
    Description { key_format: KEY_FORMAT, fields }
}

pub fn request(code: &str) -> GetRequest {
    GetRequest { description: Some(description(code)), program: "app".into(), ..Default::default() }
}

pub fn header(code: &str, payload: &[u8]) -> PutHeader {
    sized_header(code, payload.len() as u64, Digest::of(payload))
}

pub fn sized_header(code: &str, size: u64, digest: Digest) -> PutHeader {
    let entry = Entry {
        description: Some(description(code)),
        parts: vec![Part { name: "binary".into(), size }],
        digest: digest.to_bytes(),
        build_micros: 1000,
        ..Default::default()
    };
    PutHeader { entry: Some(entry), ..Default::default() }
}

pub fn entry(header: &mut PutHeader) -> &mut Entry {
    header.entry.as_mut().unwrap()
}

pub fn chunks(payload: &Bytes) -> impl Stream<Item = Bytes> + use<> {
    stream::iter(Vec::from_iter(payload.chunks(CHUNK).map(|chunk| payload.slice_ref(chunk))))
}

#[track_caller]
pub fn code<T>(result: Result<T, Status>) -> Code {
    result.err().map_or(Code::Ok, |status| status.code())
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(DEADLINE, poll).await.unwrap_or_else(|_| panic!("never true: {what}"));
}

pub struct Held {
    pub id: u64,
    pub stream: Streaming<GetResponse>,
}

pub enum Got {
    Hit(Hit, Bytes),
    Candidates(Vec<Candidate>),
    Lease(Box<Held>),
    Miss,
}

impl fmt::Debug for Got {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hit(_, payload) => write!(f, "a hit of {} bytes", payload.len()),
            Self::Candidates(candidates) => write!(f, "{} candidates", candidates.len()),
            Self::Lease(_) => write!(f, "a lease"),
            Self::Miss => write!(f, "a miss"),
        }
    }
}

impl Got {
    #[track_caller]
    pub fn lease(self) -> Held {
        let Self::Lease(held) = self else { panic!("{self:?} came in place of a lease") };
        *held
    }

    #[track_caller]
    pub fn hit(self) -> (Hit, Bytes) {
        let Self::Hit(hit, payload) = self else { panic!("{self:?} came in place of a hit") };
        (hit, payload)
    }
}

#[derive(Clone)]
pub struct Token(Option<String>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            let value = format!("Bearer {token}").parse().unwrap();
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

/// Hands tonic one socket, and never another.
struct Connected(Option<UnixStream>);

impl Service<Uri> for Connected {
    type Response = TokioIo<tokio::net::UnixStream>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let socket = self.0.take().ok_or(io::ErrorKind::NotConnected.into());
        ready(socket.and_then(TryInto::try_into).map(TokioIo::new))
    }
}

/// One connection.
#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    token: Token,
}

impl Client {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self::over(UnixStream::connect(sandbox.socket()).unwrap())
    }

    pub fn over(socket: UnixStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        let endpoint = Endpoint::from_static("http://localhost");
        let channel = endpoint.connect_with_connector_lazy(Connected(Some(socket)));
        Self { channel, token: Token(None) }
    }

    pub fn tcp(url: &str, token: Option<&str>) -> Self {
        let channel = Endpoint::try_from(url.to_owned()).unwrap().connect_lazy();
        Self { channel, token: Token(token.map(Into::into)) }
    }

    pub fn cache(&self) -> CacheClient<InterceptedService<Channel, Token>> {
        CacheClient::with_interceptor(self.channel.clone(), self.token.clone())
    }

    pub fn admin(&self) -> AdminClient<InterceptedService<Channel, Token>> {
        AdminClient::with_interceptor(self.channel.clone(), self.token.clone())
    }

    pub async fn ask(&self, request: GetRequest) -> Result<Got, Status> {
        let mut stream = self.cache().get(request).await?.into_inner();
        loop {
            return Ok(match stream.message().await?.and_then(|response| response.reply) {
                Some(Reply::KeepAlive(_)) => continue,
                Some(Reply::Hit(hit)) => {
                    let mut payload = hit.data.to_vec();
                    while let Some(response) = stream.message().await? {
                        let Some(Reply::Chunk(chunk)) = response.reply else { panic!("no chunk") };
                        payload.extend_from_slice(&chunk);
                    }
                    Got::Hit(hit, payload.into())
                }
                Some(Reply::Candidates(offer)) => Got::Candidates(offer.candidates),
                Some(Reply::Lease(lease)) => Got::Lease(Held { id: lease.id, stream }.into()),
                Some(Reply::Miss(_)) => Got::Miss,
                other => panic!("{other:?} came before an answer"),
            });
        }
    }

    pub async fn get(&self, code: &str) -> Got {
        self.ask(request(code)).await.unwrap()
    }

    /// A lookup that takes no lease.
    pub async fn try_read(&self, code: &str) -> Result<Option<Bytes>, Status> {
        Ok(match self.ask(GetRequest { mode: Mode::ReadOnly.into(), ..request(code) }).await? {
            Got::Miss => None,
            got => Some(got.hit().1),
        })
    }

    pub async fn read(&self, code: &str) -> Option<Bytes> {
        self.try_read(code).await.unwrap()
    }

    /// Starts a lookup, and returns when it waits for another's build.
    pub async fn queue(&self, code: &str) -> JoinHandle<Got> {
        let before = self.stats().await.waiters;
        let (client, code) = (self.clone(), code.to_owned());
        let waiter = tokio::spawn(async move { client.get(&code).await });
        eventually("it waits", async || {
            assert!(!waiter.is_finished(), "the lookup did not wait");
            self.stats().await.waiters > before
        })
        .await;
        waiter
    }

    /// Renews a lease until the task is aborted or the lease is lost.
    pub fn keep(&self, lease: u64) -> JoinHandle<()> {
        let mut cache = self.cache();
        tokio::spawn(async move {
            while cache.renew(RenewRequest { lease }).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
    }

    pub async fn send(
        &self,
        header: PutHeader,
        chunks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<(), Status> {
        let pieces = stream::iter([Piece::Header(header)]).chain(chunks.map(Piece::Chunk));
        let requests = pieces.map(|piece| PutRequest { piece: Some(piece) });
        let replies: Vec<_> = self.cache().put(requests).await?.into_inner().try_collect().await?;
        match replies.last().and_then(|last| last.reply) {
            Some(put_response::Reply::Stored(_)) => Ok(()),
            _ => Err(Status::unknown("the reply ended without Stored")),
        }
    }

    pub async fn try_put(&self, code: &str, payload: &Bytes) -> Result<(), Status> {
        self.send(header(code, payload), chunks(payload)).await
    }

    pub async fn put(&self, code: &str, payload: impl Into<Bytes>) {
        self.try_put(code, &payload.into()).await.unwrap();
    }

    /// Stores the result of a lease.
    pub async fn finish(&self, lease: u64, code: &str, payload: &Bytes) -> Result<(), Status> {
        self.send(PutHeader { lease, ..header(code, payload) }, chunks(payload)).await
    }

    pub async fn try_stats(&self) -> Result<StatsResponse, Status> {
        Ok(self.admin().stats(StatsRequest {}).await?.into_inner())
    }

    pub async fn stats(&self) -> StatsResponse {
        self.try_stats().await.unwrap()
    }

    pub async fn counters(&self) -> Counters {
        self.stats().await.counters.unwrap()
    }

    pub async fn list(&self, filter: Filter) -> Vec<Listing> {
        let request = ListRequest { filter: Some(filter), dependencies: false };
        let batches = self.admin().list(request).await.unwrap().into_inner();
        batches.map_ok(|batch| batch.listings).try_concat().await.unwrap()
    }

    pub async fn fetch(&self, listing: &Listing) -> Result<Vec<u8>, Status> {
        let Listing { key, variant, namespace, .. } = listing.clone();
        let replies = self.admin().fetch(FetchRequest { key, variant, namespace }).await?;
        let chunks = replies.into_inner().map_ok(|response| match response.reply {
            Some(fetch_response::Reply::Chunk(chunk)) => chunk.to_vec(),
            _ => Vec::new(),
        });
        chunks.try_concat().await
    }

    /// Removes all that the caller may, and returns the number of entries.
    pub async fn clear(&self) -> Result<u64, Status> {
        let owners = match self.try_stats().await {
            Ok(_) => self.list(Filter::default()).await,
            // A caller who may not read may still remove.
            Err(_) => Vec::new(),
        };
        let owners = owners.into_iter().map(|it| it.namespace).chain(["published".into()]);
        let mut removed = 0;
        for namespace in std::collections::BTreeSet::from_iter(owners) {
            let request = RemoveFromRequest { namespace, ..Default::default() };
            let totals = self.admin().remove_from(request).await?.into_inner();
            removed += totals.try_fold(0, |_, total| ready(Ok(total.entries))).await?;
        }
        Ok(removed)
    }

    pub async fn verify(&self) -> VerifyResponse {
        let totals = self.admin().verify(VerifyRequest {}).await.unwrap().into_inner();
        totals.try_collect::<Vec<_>>().await.unwrap().pop().unwrap()
    }

    pub async fn explanations(&self) -> Vec<Explanation> {
        self.admin().explain(ExplainRequest { limit: 0 }).await.unwrap().into_inner().explanations
    }

    /// Why a lookup of `code`, which must miss, does so.
    pub async fn cause(&self, code: &str) -> String {
        assert_eq!(self.read(code).await, None);
        self.explanations().await.remove(0).cause
    }
}
