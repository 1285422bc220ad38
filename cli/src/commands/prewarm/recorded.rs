//! The builds that `jitcache run --record` kept.

use std::cmp::Reverse;
use std::sync::{Mutex, PoisonError};

use anyhow::ensure;
use jitcache_client::Connection;
use jitcache_flow::recipe::Recipe;
use jitcache_proto::Digest;
use jitcache_proto::v1::{FetchRequest, Filter, Kind, Listing, fetch_response::Reply};

use super::pool::Task;
use super::report::{Build, Outcome};
use crate::daemon;
use crate::entries::{self, Overview};

pub struct Recordings {
    daemon: Mutex<Connection>,
    /// Dearest first, so that no long build starts last.
    listings: Vec<Listing>,
}

impl Recordings {
    pub fn list(mut daemon: Connection) -> anyhow::Result<Self> {
        let filter = Filter { key_prefix: String::new(), kind: Some(Kind::Recording.into()) };
        let mut listings = entries::list(&mut daemon, filter, false)?;
        // An administrator sees everybody's, and a recording names a library to load.
        let own = daemon::stats(&mut daemon)?.namespace;
        listings.retain(|listing| listing.namespace == own);
        ensure!(!listings.is_empty(), "nothing is recorded: use `jitcache run --record` first");
        listings
            .sort_by_key(|listing| Reverse(listing.entry.as_ref().map(|entry| entry.build_micros)));
        Ok(Self { daemon: daemon.into(), listings })
    }

    pub fn tasks(&self, device: Option<&str>) -> Vec<Task<'_>> {
        let tasks = self.listings.iter().map(|listing| {
            let Overview { key, backend, program, .. } = listing.into();
            let build = Build {
                source: entries::short(&key),
                target: format!("{backend} in {program}"),
                kernels: Vec::new(),
                options: None,
                outcome: Outcome::Planned,
            };
            let device = device.unwrap_or_default().into();
            Task {
                build,
                program: program.to_string(),
                device,
                recipe: Box::new(|| self.fetch(listing)),
            }
        });
        tasks.collect()
    }

    fn fetch(&self, listing: &Listing) -> anyhow::Result<Recipe> {
        let daemon = &mut *self.daemon.lock().unwrap_or_else(PoisonError::into_inner);
        let Listing { key, variant, namespace, .. } = listing.clone();
        let request = FetchRequest { key, variant, namespace };
        let mut stream = daemon.call(daemon.admin().fetch(request))?.into_inner();
        let (mut digest, mut payload) = (Vec::<u8>::new(), Vec::new());
        while let Some(message) = daemon.call(stream.message())? {
            match message.reply {
                Some(Reply::Entry(entry)) => digest = entry.digest.into(),
                Some(Reply::Chunk(chunk)) => payload.extend_from_slice(&chunk),
                _ => {}
            }
        }
        ensure!(Digest::of(&payload).to_bytes() == digest, "the recording is damaged");
        Ok(Recipe::from_bytes(payload.into())?)
    }
}
