//! Reads a daemon's entries, and makes them stale on purpose.

use jitcache_client::{Artifact, Client, Reply};
use jitcache_proto::v1::{Entry, GetRequest, Kind, ListRequest, Listing};
use jitcache_tests::Rig;

pub struct Stored {
    pub listing: Listing,
    pub artifact: Artifact,
}

impl Stored {
    pub fn entry(&self) -> Entry {
        self.listing.entry.clone().unwrap()
    }
}

fn client(rig: &Rig) -> Client {
    Client::new(rig.endpoint().parse().unwrap())
}

/// The binaries of one backend.
pub fn stored(rig: &Rig, backend: &str) -> Vec<Stored> {
    let (mut connection, mut listings) = (rig.daemon.connect(), Vec::new());
    let request = ListRequest { filter: None, dependencies: true };
    let mut stream = connection.call(connection.admin().list(request)).unwrap().into_inner();
    while let Some(batch) = connection.call(stream.message()).unwrap() {
        listings.extend(batch.listings);
    }
    let fetch = |listing: Listing| {
        let entry = listing.entry.clone().filter(|entry| entry.kind() == Kind::Binary)?;
        let description = entry.description.filter(|it| it.fields[0].summary == backend)?;
        let (description, variant) = (Some(description), listing.variant.clone());
        match client(rig).get(&GetRequest { description, variant, ..GetRequest::default() }) {
            Ok(Reply::Hit(hit)) => Some(Stored { listing, artifact: hit.artifact }),
            _ => panic!("a listed entry is not served: {listing:?}"),
        }
    };
    listings.into_iter().filter_map(fetch).collect()
}
