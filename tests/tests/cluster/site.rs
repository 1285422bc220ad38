//! A store, and what all of its nodes have in common.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::{EncodePrivateKey, EncodePublicKey, spki::der::pem::LineEnding};
use futures_util::TryStreamExt;
use jitcache_tests::minio::Relay;
use jitcache_tests::{Calls, Process, Sandbox, Signal, minio, wait_until};
use object_store::{
    ObjectStore, ObjectStoreExt, aws::AmazonS3Builder, local::LocalFileSystem, prefix::PrefixStore,
};

use crate::azurite;

/// MinIO, or Azurite in its place.
pub struct Minio {
    pub process: Process,
    pub relay: Relay,
    address: SocketAddr,
}

pub struct Site {
    pub minio: Option<Minio>,
    pub url: String,
    pub sandbox: Sandbox,
    /// Whether nodes have the default patience. Otherwise a busy machine could pause the store.
    pub impatient: bool,
    objects: Arc<dyn ObjectStore>,
    runtime: tokio::runtime::Runtime,
}

fn choose_tls() {
    #[allow(deprecated, reason = "the one provider that is linked")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Site {
    pub fn s3() -> Option<Self> {
        let sandbox = Sandbox::new();
        let (process, address) = minio::start(&sandbox)?;
        choose_tls();
        let bucket = AmazonS3Builder::new()
            .with_endpoint(format!("http://{address}"))
            .with_allow_http(true)
            .with_access_key_id(minio::USER)
            .with_secret_access_key(minio::PASSWORD)
            .with_bucket_name(minio::BUCKET);
        let objects = Arc::new(PrefixStore::new(bucket.build().unwrap(), "our site"));
        let mut site = Self::new("s3://bucket/our site".into(), sandbox, objects);
        site.minio = Some(Minio { process, relay: Relay::to(address), address });
        assert!(site.names("").is_empty());
        Some(site)
    }

    pub fn azure() -> Option<Self> {
        let sandbox = Sandbox::new();
        let (process, address) = azurite::start(&sandbox)?;
        choose_tls();
        let objects = Arc::new(PrefixStore::new(azurite::container(address), "our site"));
        let mut site = Self::new("az://bucket/our site".into(), sandbox, objects);
        site.minio = Some(Minio { process, relay: Relay::to(address), address });
        Some(site)
    }

    fn is_azure(&self) -> bool {
        self.url.starts_with("az:")
    }

    pub fn file() -> Option<Self> {
        let sandbox = Sandbox::new();
        let folder = sandbox.path("our site");
        fs::create_dir(&folder).unwrap();
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap());
        Some(Self::new(format!("file://{}", folder.display()), sandbox, objects))
    }

    fn new(url: String, sandbox: Sandbox, objects: Arc<dyn ObjectStore>) -> Self {
        fs::set_permissions(sandbox.write("calls", ""), fs::Permissions::from_mode(0o666)).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { minio: None, url, sandbox, impatient: false, objects, runtime }
    }

    /// Gives a node the store's address and credentials, and the site's compile counter.
    pub fn admit(&self, mut node: Sandbox) -> Sandbox {
        node.set("COUNTER_LOG", self.sandbox.path("calls")).set("JITCACHE_REMOTE", &self.url);
        if !self.impatient {
            node.set("JITCACHE_REMOTE_PATIENCE", "2min");
        }
        if let Some(minio) = &self.minio {
            let admit = if self.is_azure() { azurite::admit } else { minio::admit };
            admit(&mut node, minio.relay.address);
        }
        node
    }

    pub fn relay(&self) -> &Relay {
        &self.minio.as_ref().expect("an s3:// site").relay
    }

    pub fn folder(&self) -> PathBuf {
        self.sandbox.path("our site")
    }

    /// What reached any node's compiler since this was last asked.
    pub fn take_compiles(&self) -> usize {
        let log = fs::read_to_string(self.sandbox.path("calls")).unwrap();
        self.sandbox.write("calls", "");
        Calls(log.lines().map(str::to_owned).collect()).compiles()
    }

    /// Kills the server, or puts a plain file in the folder's place.
    pub fn stop(&mut self) {
        // Azurite saves its index only now and then, and when it is told to stop.
        let signal = if self.is_azure() { Signal::TERM } else { Signal::KILL };
        let Some(minio) = &mut self.minio else {
            fs::rename(self.folder(), self.sandbox.path("away")).unwrap();
            return fs::write(self.folder(), "").unwrap();
        };
        minio.process.signal(signal);
        minio.process.wait();
    }

    pub fn start(&mut self) {
        let start_at = if self.is_azure() { azurite::start_at } else { minio::start_at };
        let Some(minio) = &mut self.minio else {
            // A node would make a new folder in any gap.
            let (here, away) = (rustix::fs::CWD, self.sandbox.path("away"));
            let swap = rustix::fs::RenameFlags::EXCHANGE;
            rustix::fs::renameat_with(here, &away, here, self.folder(), swap).unwrap();
            return fs::remove_file(away).unwrap();
        };
        wait_until("the server has its port again", || {
            start_at(&self.sandbox, minio.address).map(|new| minio.process = new).is_some()
        });
    }

    /// The sorted names of the objects that end so.
    pub fn names(&self, ending: &str) -> Vec<String> {
        let all: Vec<_> = self.runtime.block_on(self.objects.list(None).try_collect()).unwrap();
        let mut names: Vec<_> = all.iter().map(|object| object.location.to_string()).collect();
        names.retain(|name| name.ends_with(ending));
        names.sort();
        names
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        let read = async { self.objects.get(&name.into()).await?.bytes().await };
        self.runtime.block_on(read).unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl Into<Vec<u8>>) {
        self.runtime.block_on(self.objects.put(&name.into(), content.into().into())).unwrap();
    }

    pub fn delete(&self, name: &str) {
        self.runtime.block_on(self.objects.delete(&name.into())).unwrap();
    }

    /// The files of a private key and of its public key, the second as Windows saves it.
    pub fn keys(&self, seed: u8) -> [String; 2] {
        let key = SigningKey::from([seed; 32]);
        let private = key.to_pkcs8_pem(LineEnding::LF).unwrap().to_string();
        let public = key.verifying_key().to_public_key_pem(LineEnding::CRLF).unwrap();
        [("key", private), ("pub", format!("\u{feff}# key {seed}\r\n{public}\r\n"))].map(
            |(ending, text)| {
                self.sandbox.write(format!("{seed}.{ending}"), text).display().to_string()
            },
        )
    }
}
