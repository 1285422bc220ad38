//! A node whose builds are made up, for tests that need many of them or exact ones.

use std::ops::{Deref, DerefMut};

use jitcache_client::{Artifact, Client, Endpoint, Lease, Reply};
use jitcache_proto::v1::{Description, Entry, Field, FlushRequest, GetRequest, RemoteState};
use jitcache_proto::{Digest, KEY_FORMAT, field};
use jitcache_tests::{DEADLINE, Daemon, Sandbox};

use crate::site::Site;

pub struct Node {
    pub daemon: Daemon,
    pub sandbox: Sandbox,
}

pub fn request(code: &str) -> GetRequest {
    let field = |(name, text): (&str, &str)| Field {
        name: name.into(),
        digest: Digest::of(text.as_bytes()).to_bytes(),
        summary: text.into(),
    };
    let fields = [(field::BACKEND, "test/build"), (field::INPUTS, code)].map(field).into();
    let description = Some(Description { key_format: KEY_FORMAT, fields });
    GetRequest { description, ..GetRequest::default() }
}

pub fn key(code: &str) -> String {
    request(code).description.unwrap().key().to_string()
}

pub fn entry(code: &str) -> Entry {
    let build_micros = 1 + u64::from(fastrand::u32(..));
    Entry { description: request(code).description, build_micros, ..Entry::default() }
}

/// What a build of `code` gives.
pub fn binary(code: &str) -> Artifact {
    Artifact::new(code.repeat(100)).with("log", "no warnings")
}

pub fn noise(size: usize) -> Artifact {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    Artifact::new(bytes)
}

impl Node {
    pub fn new(site: &Site, flags: &[&str]) -> Self {
        Self::within(site.admit(Sandbox::new()), &[&["--remote", &site.url], flags].concat())
    }

    pub fn within(sandbox: Sandbox, flags: &[&str]) -> Self {
        Self { daemon: sandbox.daemon_with(flags), sandbox }
    }

    pub fn client(&self) -> Client {
        Client::new(Endpoint::Unix(self.socket()))
    }

    #[track_caller]
    pub fn ask(&self, request: &GetRequest) -> Reply {
        self.client().get(request).unwrap()
    }

    #[track_caller]
    pub fn hit(&self, request: &GetRequest) -> Artifact {
        let Reply::Hit(hit) = self.ask(request) else { panic!("{}", self.daemon.explanations()) };
        hit.artifact
    }

    #[track_caller]
    pub fn lease(&self, request: &GetRequest) -> Lease {
        let Reply::Lease(lease) = self.ask(request) else { panic!("there was no lease") };
        lease
    }

    /// Misses and stores, without waiting for the upload.
    #[track_caller]
    pub fn build(&self, code: &str) {
        self.lease(&request(code)).put(entry(code), &binary(code)).unwrap();
    }

    #[track_caller]
    pub fn share(&self, code: &str) {
        self.build(code);
        assert_eq!(self.flush(), 0, "{:?}", self.remote());
    }

    /// Returns how many uploads are left.
    pub fn flush(&self) -> u64 {
        let mut daemon = self.daemon.connect();
        let request =
            FlushRequest { deadline_millis: DEADLINE.as_millis() as u32 / 2, try_out: false };
        daemon.call(daemon.admin().flush(request)).unwrap().into_inner().pending_uploads
    }

    pub fn remote(&self) -> RemoteState {
        self.daemon.stats().remote.unwrap()
    }

    /// The explanation of the last miss.
    pub fn why(&self) -> String {
        self.daemon.explanations().lines().next().unwrap_or_default().into()
    }
}

impl Deref for Node {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}
