//! The `jitcache.v1.Cache` service.

use std::sync::Arc;

use futures_util::StreamExt;
use jitcache_proto::PROTOCOL;
use jitcache_proto::v1::{
    Candidates, Descriptor, GetRequest, GetResponse, HelloRequest, HelloResponse, Hit, KeepAlive,
    Lease, Miss, PutRequest, PutResponse, ReleaseRequest, ReleaseResponse, RenewRequest,
    RenewResponse, ReportAuditRequest, ReportAuditResponse, ReportBypassRequest,
    ReportBypassResponse, Stored, cache_server, get_response::Reply, hello_response,
    put_request::Piece, put_response,
};
use tonic::{Request, Response, Status, Streaming};

use super::{
    Service,
    peer::Peer,
    replies::{self, Replier, Replies},
};
use crate::{
    cache::{Answer, Error},
    store::Payload,
    sync::lock,
};

/// What has to follow a reply on its stream.
enum Rest {
    Chunks(std::fs::File, u64),
    Lease(crate::cache::Lease),
}

#[tonic::async_trait]
impl cache_server::Cache for Service {
    type HelloStream = Replies<HelloResponse>;
    type GetStream = Replies<GetResponse>;
    type PutStream = Replies<PutResponse>;

    async fn hello(
        &self,
        request: Request<HelloRequest>,
    ) -> Result<Response<Self::HelloStream>, Status> {
        let (peer, HelloRequest { protocol, job, remote }) = Peer::of(request)?;
        if protocol != PROTOCOL {
            return Err(Status::failed_precondition(format!(
                "this daemon speaks protocol {PROTOCOL}, not {protocol}"
            )));
        }
        // Without --shared, a Unix socket serves only the daemon's own user.
        let (cache, is_own) = (self.cache.clone(), !self.shared && peer.socket.strong_count() > 0);
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let reply = |reply| HelloResponse { reply: Some(reply) };
            let hello = cache.hello(&peer.caller, job.unwrap_or_default(), remote, is_own);
            let (session, welcome) =
                replier.busy(|| reply(hello_response::Reply::KeepAlive(KeepAlive {})), hello).await;
            *lock(&peer.session) = session;
            replier.send(reply(hello_response::Reply::Welcome(welcome))).await
        }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<Self::GetStream>, Status> {
        self.refuse_if_stopping()?;
        let (peer, mut request) = Peer::of(request)?;
        let session = peer.session();
        request.accept_descriptor &= peer.socket.strong_count() > 0;
        let query = self.cache.query(&peer.caller, &session, request)?;
        let cache = self.cache.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let keep_alive = || get_reply(Reply::KeepAlive(KeepAlive {}));
            let answer = replier.busy(keep_alive, cache.get(&peer.caller, &session, query));
            let (reply, sequel) = first_reply(replier.while_wanted(answer).await??, &peer);
            finish(&replier, &peer, reply, sequel).await
        }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let (peer, RenewRequest { lease }) = Peer::of(request)?;
        self.cache.renew(&peer.caller, lease)?;
        Ok(Response::new(RenewResponse {}))
    }

    async fn release(
        &self,
        request: Request<ReleaseRequest>,
    ) -> Result<Response<ReleaseResponse>, Status> {
        let (peer, ReleaseRequest { lease, bypass }) = Peer::of(request)?;
        self.cache.release(&peer.caller, lease, bypass).await?;
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn put(
        &self,
        request: Request<Streaming<PutRequest>>,
    ) -> Result<Response<Self::PutStream>, Status> {
        let last_used = request.metadata().get(jitcache_proto::LAST_USED);
        let last_used = last_used.and_then(|text| text.to_str().ok()?.parse().ok());
        let (peer, mut pieces) = Peer::of(request)?;
        let cache = self.cache.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let put = async {
                let Some(Piece::Header(header)) = pieces.message().await?.and_then(|m| m.piece)
                else {
                    return Err(Status::invalid_argument("a Put starts with a header"));
                };
                let mut broken = None;
                let chunks = pieces.map(|piece| match piece.map(|message| message.piece) {
                    Ok(Some(Piece::Chunk(chunk))) => Ok(chunk),
                    Ok(_) => Err(Error::Malformed("only chunks may follow the header")),
                    Err(status) => {
                        broken = Some(status);
                        Err(Error::Abandoned)
                    }
                });
                let stored =
                    cache.put(&peer.caller, &peer.session(), header, last_used, chunks).await;
                stored.map_err(|error| broken.unwrap_or_else(|| error.into()))
            };
            let reply = |reply| PutResponse { reply: Some(reply) };
            replier.busy(|| reply(put_response::Reply::KeepAlive(KeepAlive {})), put).await?;
            replier.send(reply(put_response::Reply::Stored(Stored {}))).await
        }))
    }

    async fn report_bypass(
        &self,
        request: Request<ReportBypassRequest>,
    ) -> Result<Response<ReportBypassResponse>, Status> {
        let (peer, report) = Peer::of(request)?;
        self.cache.report_bypass(&peer.caller, report)?;
        Ok(Response::new(ReportBypassResponse {}))
    }

    async fn report_audit(
        &self,
        request: Request<ReportAuditRequest>,
    ) -> Result<Response<ReportAuditResponse>, Status> {
        let (peer, report) = Peer::of(request)?;
        self.cache.report_audit(&peer.caller, &peer.session(), report).await?;
        Ok(Response::new(ReportAuditResponse {}))
    }
}

fn get_reply(reply: Reply) -> GetResponse {
    GetResponse { reply: Some(reply) }
}

fn first_reply(answer: Answer, peer: &Peer) -> (GetResponse, Option<Rest>) {
    let mut sequel = None;
    let reply = match answer {
        Answer::Hit { entry, payload, waited, download_time } => {
            let size = entry.size();
            let mut hit = Hit {
                parts: entry.parts,
                digest: entry.digest,
                build_micros: entry.build_micros,
                built_at_micros: entry.built_at_micros,
                timing: entry.timing,
                waited,
                download_micros: download_time.as_micros() as u64,
                ..Hit::default()
            };
            match payload {
                Payload::Inline(bytes) => hit.data = bytes,
                Payload::File(file) => sequel = Some(Rest::Chunks(file, size)),
                Payload::Sealed(file) => match peer.pass(file) {
                    Ok(inode) => hit.descriptor = Some(Descriptor { inode }),
                    Err(file) => sequel = Some(Rest::Chunks(file, size)),
                },
            }
            Reply::Hit(hit)
        }
        Answer::Candidates { candidates, waited } => {
            Reply::Candidates(Candidates { candidates, waited })
        }
        Answer::Lease(lease) => {
            let (id, renew_millis) = (lease.id(), lease.renewal.as_millis() as u32);
            sequel = Some(Rest::Lease(lease));
            Reply::Lease(Lease { id, renew_millis })
        }
        Answer::Miss => Reply::Miss(Miss { busy: false }),
        Answer::Busy => Reply::Miss(Miss { busy: true }),
    };
    (get_reply(reply), sequel)
}

async fn finish(
    replier: &Replier<GetResponse>,
    peer: &Arc<Peer>,
    reply: GetResponse,
    sequel: Option<Rest>,
) -> Result<(), Status> {
    match sequel {
        None => replier.send(reply).await,
        Some(Rest::Chunks(file, size)) => {
            replier.send(reply).await?;
            replier.send_file(file, size, |chunk| get_reply(Reply::Chunk(chunk))).await
        }
        // The lease runs out even if its holder is too frozen to be told of it.
        Some(Rest::Lease(lease)) => tokio::select! {
            biased;
            Err(status) = replier.send(reply) => Err(status),
            () = peer.death() => Ok(()),
            ended = replier.while_wanted(lease.watch()) => ended,
        },
    }
}
