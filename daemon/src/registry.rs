//! `jitcached registry`: moves a bundle between a pipe and a container registry, for `jitcache
//! export` and `import`. There it is an OCI artifact with one layer.

use std::time::Duration;

use anyhow::Context;
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    manifest::{OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest, OciManifest},
    secrets::RegistryAuth,
};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};

const BUNDLE: &str = "application/vnd.jitcache.bundle.v1";
/// The configuration of an artifact that has none, as the image specification gives it.
const EMPTY: (&str, &str, &str) = (
    "application/vnd.oci.empty.v1+json",
    "{}",
    "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
);
/// Each is a request.
const CHUNK: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Parser)]
pub struct Args {
    /// HOST/REPOSITORY:TAG
    reference: String,
    #[command(subcommand)]
    step: Step,
}

/// An export takes two, so that one which is cut short leaves the tag as it was.
#[derive(clap::Subcommand)]
enum Step {
    /// Uploads standard input, and prints the arguments of `tag`
    Upload,
    Tag {
        digest: String,
        size: i64,
    },
    /// Writes the bundle to standard output
    Download,
}

pub async fn run(Args { reference, step }: Args) -> anyhow::Result<()> {
    let image: Reference = reference.parse().context("write oci://HOST/REPOSITORY:TAG")?;
    let (client, credentials) = (client(image.registry())?, credentials(image.registry()));
    let is_download = matches!(step, Step::Download);
    let operation = if is_download { RegistryOperation::Pull } else { RegistryOperation::Push };
    client.auth(&image, &credentials, operation).await?;
    let mut output = io::stdout();
    match step {
        Step::Upload => {
            let chunks = futures_util::stream::try_unfold(io::stdin(), |mut input| async {
                let mut chunk = Vec::new();
                (&mut input).take(CHUNK).read_to_end(&mut chunk).await?;
                io::Result::Ok((!chunk.is_empty()).then(|| (chunk.into(), input)))
            });
            let blob = client.push_blob_stream_chunked(&image, chunks.err_into()).await?;
            output.write_all(format!("{} {}", blob.blob_digest, blob.size).as_bytes()).await?;
        }
        Step::Tag { digest, size } => {
            client.push_blob(&image, EMPTY.1, EMPTY.2).await?;
            client.push_manifest(&image, &manifest(digest, size)).await?;
        }
        Step::Download => {
            let layers = client.pull_image_manifest(&image, &credentials).await?.0.layers;
            let layer = layers.iter().find(|it| it.media_type == BUNDLE);
            client.pull_blob(&image, layer.context("it holds no bundle")?, &mut output).await?;
        }
    }
    Ok(output.flush().await?)
}

/// As with Docker, only a registry on this machine may do without TLS.
fn client(registry: &str) -> anyhow::Result<Client> {
    crate::tls::install_provider();
    let is_local = matches!(registry.split(':').next(), Some("localhost" | "127.0.0.1"));
    Ok(Client::try_from(ClientConfig {
        protocol: if is_local { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(PATIENCE),
        read_timeout: Some(PATIENCE),
        ..ClientConfig::default()
    })?)
}

/// From the file of `docker login`, or else of `podman login`.
fn credentials(registry: &str) -> RegistryAuth {
    let found = docker_credential::get_credential(registry);
    match found.or_else(|_| docker_credential::get_podman_credential(registry)) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            RegistryAuth::Basic(user, password)
        }
        Ok(DockerCredential::IdentityToken(token)) => RegistryAuth::Bearer(token),
        Err(_) => RegistryAuth::Anonymous,
    }
}

fn manifest(digest: String, size: i64) -> OciManifest {
    let described = |media_type: &str, digest, size| OciDescriptor {
        media_type: media_type.into(),
        digest,
        size,
        ..OciDescriptor::default()
    };
    let title = ("org.opencontainers.image.title".into(), "jitcache.bundle".into());
    OciManifest::Image(OciImageManifest {
        media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
        artifact_type: Some(BUNDLE.into()),
        config: described(EMPTY.0, EMPTY.2.into(), EMPTY.1.len() as i64),
        layers: vec![OciDescriptor {
            annotations: Some([title].into()),
            ..described(BUNDLE, digest, size)
        }],
        ..OciImageManifest::default()
    })
}
