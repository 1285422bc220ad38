//! The `jitcache.v1.Admin` service.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jitcache_proto::{
    Digest, Key, Variant,
    limits::MAX_ENTRY,
    v1::{
        ExplainRequest, ExplainResponse, FetchRequest, FetchResponse, Filter, FlushRequest,
        FlushResponse, KeepAlive, ListRequest, ListResponse, RemoveFromRequest, RemoveResponse,
        RevokeRequest, StatsRequest, StatsResponse, StopRequest, StopResponse, UsageRequest,
        UsageResponse, VerifyRequest, VerifyResponse, admin_server, fetch_response::Reply,
    },
};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use super::{
    Service,
    peer::Peer,
    replies::{self, Replier, Replies},
};
use crate::{
    cache::{self, Catalog, Cursor, Error, blocking},
    namespace::{Caller, EntryId, Namespace},
    store::{Payload, Stored},
};

/// How long a walk works between two reports.
const TIME_SLICE: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl admin_server::Admin for Service {
    type ListStream = Replies<ListResponse>;
    type FetchStream = Replies<FetchResponse>;

    type RemoveFromStream = Replies<RemoveResponse>;
    type RevokeStream = Replies<KeepAlive>;
    type VerifyStream = Replies<VerifyResponse>;

    async fn stats(
        &self,
        request: Request<StatsRequest>,
    ) -> Result<Response<StatsResponse>, Status> {
        let (peer, _) = Peer::of(request)?;
        may_read(&peer.caller)?;
        Ok(Response::new(StatsResponse {
            shared: self.shared,
            ..self.cache.stats(&peer.caller, &peer.session())
        }))
    }

    async fn list(
        &self,
        request: Request<ListRequest>,
    ) -> Result<Response<Self::ListStream>, Status> {
        let (peer, ListRequest { filter, dependencies }) = Peer::of(request)?;
        may_read(&peer.caller)?;
        let cursor = self
            .cache
            .catalog
            .cursor(filter.unwrap_or_default(), |name| peer.caller.may_list(name))?;
        let visit = move |catalog: &Catalog, stored: &Stored, batch: &mut ListResponse| {
            batch.listings.extend(catalog.listing(stored, dependencies)?);
            Ok(())
        };
        let catalog = self.cache.catalog.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            walk(&catalog, &replier, cursor, ListResponse::default(), visit, std::mem::take)
                .await
                .map(drop)
        }))
    }

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let (peer, request) = Peer::of(request)?;
        may_read(&peer.caller)?;
        let id = EntryId {
            namespace: Namespace::parse(&request.namespace).ok_or(Error::NoEntry)?,
            key: Key(Digest::try_from(&request.key[..]).map_err(Error::from)?),
            variant: Variant(Digest::try_from(&request.variant[..]).map_err(Error::from)?),
        };
        let catalog = self.cache.catalog.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let reply = |reply| FetchResponse { reply: Some(reply) };
            let fetch = blocking(move || catalog.fetch(&peer.caller, &peer.session().policy, &id));
            let (entry, payload) =
                replier.busy(|| reply(Reply::KeepAlive(KeepAlive {})), fetch).await?;
            let size = entry.size();
            replier.send(reply(Reply::Entry(entry))).await?;
            match payload {
                Payload::Inline(bytes) => replier.send(reply(Reply::Chunk(bytes))).await,
                Payload::File(file) | Payload::Sealed(file) => {
                    replier.send_file(file, size, |chunk| reply(Reply::Chunk(chunk))).await
                }
            }
        }))
    }

    async fn remove_from(
        &self,
        request: Request<RemoveFromRequest>,
    ) -> Result<Response<Self::RemoveFromStream>, Status> {
        let (peer, RemoveFromRequest { filter, namespace, variant, more_follow }) =
            Peer::of(request)?;
        let variant = (!variant.is_empty()).then(|| Digest::try_from(&variant[..]).map(Variant));
        let variant = variant.transpose().map_err(Error::from)?;
        let caller = &peer.caller;
        if !caller.rights.administer && caller.target().is_none() {
            return Err(Error::Denied("write").into());
        }
        let mut cursor = self.cache.catalog.cursor(filter.unwrap_or_default(), |name| {
            caller.may_remove(name) && name.as_str() == namespace
        })?;
        cursor.variant = variant;
        let upkeep = self.cache.upkeep.clone();
        let visit = |catalog: &Catalog, stored: &Stored, sum: &mut RemoveResponse| {
            if catalog.remove(stored)? {
                sum.entries += 1;
                sum.bytes += stored.slot.charge;
            }
            Ok(())
        };
        let catalog = self.cache.catalog.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let start = RemoveResponse::default();
            let finish = async |total: RemoveResponse| {
                let catalog = catalog.clone();
                let wipe = blocking(move || if more_follow { Ok(()) } else { catalog.wipe() });
                Ok(replier.busy(|| total, wipe).await?)
            };
            match walk(&catalog, &replier, cursor.clone(), start, visit, |sum| *sum).await {
                Err(status) if status.code() == Code::ResourceExhausted => {}
                done => return finish(done?).await,
            }
            // Removing entries is how a user cures a full disk, and it takes room in the index.
            let free = |catalog: &Catalog, stored: &Stored, _: &mut _| catalog.free_file(stored);
            walk(&catalog, &replier, cursor.clone(), start, free, |sum| *sum).await?;
            let heal = blocking(move || {
                upkeep.heal();
                Ok(())
            });
            replier.busy(|| start, heal).await?;
            finish(walk(&catalog, &replier, cursor, start, visit, |sum| *sum).await?).await
        }))
    }

    async fn revoke(
        &self,
        request: Request<RevokeRequest>,
    ) -> Result<Response<Self::RevokeStream>, Status> {
        let (peer, RevokeRequest { namespace, keys }) = Peer::of(request)?;
        let namespace = Namespace::named(&namespace)
            .ok_or(Error::Malformed("a namespace is published, uid:NUMBER or net:NAME"))?;
        let keys = keys.iter().map(|key| Digest::try_from(&key[..]).map(Key));
        let (keys, cache) =
            (keys.collect::<Result<_, _>>().map_err(Error::from)?, self.cache.clone());
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            let session = peer.session();
            Ok(replier
                .busy(KeepAlive::default, cache.revoke(&peer.caller, &session, &namespace, keys))
                .await?)
        }))
    }

    async fn usage(
        &self,
        request: Request<UsageRequest>,
    ) -> Result<Response<UsageResponse>, Status> {
        let (peer, request) = Peer::of(request)?;
        may_read(&peer.caller)?;
        let upkeep = self.cache.upkeep.clone();
        let rows = blocking(move || upkeep.usage(&peer.caller, request)).await?;
        Ok(Response::new(UsageResponse { rows }))
    }

    async fn explain(
        &self,
        request: Request<ExplainRequest>,
    ) -> Result<Response<ExplainResponse>, Status> {
        let (peer, ExplainRequest { limit }) = Peer::of(request)?;
        may_read(&peer.caller)?;
        let limit = if limit == 0 { usize::MAX } else { limit as usize };
        Ok(Response::new(ExplainResponse { explanations: self.cache.explain(&peer.caller, limit) }))
    }

    async fn verify(
        &self,
        request: Request<VerifyRequest>,
    ) -> Result<Response<Self::VerifyStream>, Status> {
        let (peer, _) = Peer::of(request)?;
        may_read(&peer.caller)?;
        let covers = |namespace: &Namespace| peer.caller.may_list(namespace);
        let cursor = self.cache.catalog.cursor(Filter::default(), covers)?;
        let start =
            VerifyResponse { total_bytes: self.cache.catalog.bytes(covers), ..Default::default() };
        let visit = |catalog: &Catalog, stored: &Stored, sum: &mut VerifyResponse| {
            sum.removed_entries += u64::from(catalog.verify(stored)?);
            sum.checked_entries += 1;
            sum.checked_bytes += stored.slot.charge;
            sum.total_bytes = sum.total_bytes.max(sum.checked_bytes);
            Ok(())
        };
        let catalog = self.cache.catalog.clone();
        Ok(replies::stream(&self.lifecycle, |replier| async move {
            if peer.caller.rights.administer {
                let catalog = catalog.clone();
                let sweep =
                    blocking(move || catalog.sweep().and_then(|()| catalog.acknowledge_damage()));
                replier.busy(|| start, sweep).await?;
            }
            walk(&catalog, &replier, cursor, start, visit, |sum| *sum).await.map(drop)
        }))
    }

    async fn flush(
        &self,
        request: Request<FlushRequest>,
    ) -> Result<Response<FlushResponse>, Status> {
        let (peer, FlushRequest { deadline_millis, try_out }) = Peer::of(request)?;
        if try_out {
            self.cache.try_out(&peer.caller, &peer.session()).await;
        }
        let limit = Duration::from_millis(deadline_millis.into());
        Ok(Response::new(self.cache.flush(&peer.caller, &peer.session(), limit).await))
    }

    async fn stop(&self, request: Request<StopRequest>) -> Result<Response<StopResponse>, Status> {
        let (peer, _) = Peer::of(request)?;
        if !peer.caller.rights.administer {
            return Err(Error::Denied("administer").into());
        }
        self.lifecycle.stop();
        Ok(Response::new(StopResponse {}))
    }
}

fn may_read(caller: &Caller) -> Result<(), Error> {
    if caller.rights.read || caller.rights.administer { Ok(()) } else { Err(Error::Denied("read")) }
}

/// Visits the cursor's entries on a blocking thread, and sends a `report` of `state` between
/// slices. The last report is final.
async fn walk<T: Message + Clone + 'static>(
    catalog: &Arc<Catalog>,
    replier: &Replier<T>,
    mut cursor: Cursor,
    mut state: T,
    visit: impl Fn(&Catalog, &Stored, &mut T) -> cache::Result<()> + Copy + Send + 'static,
    report: impl Fn(&mut T) -> T,
) -> Result<T, Status> {
    let mut page = Some(Vec::new());
    while let Some(mut rest) = page {
        let unchanged = state.clone();
        let catalog = catalog.clone();
        let slice = blocking(move || {
            let start = Instant::now();
            while start.elapsed() < TIME_SLICE && state.encoded_len() < MAX_ENTRY {
                let Some(stored) = rest.pop() else {
                    return Ok((catalog.advance(&mut cursor)?, cursor, state));
                };
                visit(&catalog, &stored, &mut state)?;
            }
            Ok((Some(rest), cursor, state))
        });
        (page, cursor, state) = replier.busy(|| unchanged.clone(), slice).await?;
        replier.send(report(&mut state)).await?;
    }
    Ok(state)
}
