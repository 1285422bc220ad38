//! What a process tells its daemon.

use std::{env, os::unix::ffi::OsStringExt, time::Duration};

use jitcache_client::{Artifact, Client};
use jitcache_image::Format;
use jitcache_proto::{
    Digest, Hasher,
    limits::{MAX_LABEL, clip},
    v1::{self, Entry, Kind, ReportBypassRequest, dependency::State},
};

use super::{
    Mode, Settings,
    events::{Level, log},
};
use crate::{
    Bypass, Description,
    recipe::{Recipe, Variable},
};

pub(crate) struct Daemon {
    pub client: Client,
    pub settings: Settings,
    pub program: String,
    /// The same, unless this process only compiles for another.
    pub job: String,
    pub run: String,
}

/// Names the entry that a build was served from, or belongs in.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub(crate) description: v1::Description,
    pub(crate) dependencies: Vec<v1::Dependency>,
    pub(crate) build_time: Duration,
    pub(crate) timing: v1::Timing,
}

impl Receipt {
    /// What the build read.
    pub fn dependencies(&self) -> &[v1::Dependency] {
        &self.dependencies
    }

    /// Stands for the result in the key of a later step, such as a link. It covers the build's key
    /// and the files that it read.
    pub fn digest(&self) -> Digest {
        let variant = jitcache_proto::Variant::of(&self.dependencies);
        Hasher::default().piece(self.description.key().0.0).piece(variant.0.0).finish()
    }
}

impl Daemon {
    pub fn may_write(&self) -> bool {
        self.settings.mode != Mode::ReadOnly
    }

    pub fn report(&self, backend: &str, bypass: &Bypass, build_time: Duration) {
        _ = self.client.report_bypass(ReportBypassRequest {
            bypass: Some(bypass.to_message(build_time)),
            backend: clip(backend, MAX_LABEL).to_owned(),
            program: self.job.clone(),
            run: self.run.clone(),
        });
    }

    pub fn entry(&self, receipt: &Receipt, artifact: &Artifact) -> Entry {
        Entry {
            description: Some(receipt.description.clone()),
            dependencies: receipt.dependencies.clone(),
            format: Format::identify(artifact.binary()).map_or("", Format::name).to_owned(),
            build_micros: receipt.build_time.as_micros() as u64,
            timing: Some(receipt.timing),
            program: self.program.clone(),
            ..Entry::default()
        }
    }

    pub fn put(&self, receipt: &Receipt, artifact: &Artifact) {
        if let Err(error) = self.client.put(self.entry(receipt, artifact), artifact) {
            log(Level::Warning, format_args!("an audit's fresh binary was not stored: {error}"));
        }
    }

    /// The entry keeps its origin, and one that was replaced meanwhile stays replaced.
    pub fn extend(&self, receipt: &Receipt, artifact: &Artifact) {
        if let Err(error) = self.client.extend(self.entry(receipt, artifact), artifact) {
            log(Level::Warning, format_args!("a later binary was not stored: {error}"));
        }
    }

    /// Stores a recipe under its own hash, so that recording a build again adds nothing.
    pub fn record(&self, mut recipe: Recipe, receipt: &Receipt) {
        let is_path = |it: &v1::Dependency| it.root.is_empty() && it.state() != State::Variable;
        if receipt.dependencies.iter().any(is_path) {
            recipe.directory = env::current_dir().unwrap_or_default().into_os_string().into_vec();
        }
        recipe.environment.extend(self.settings.base_directory.clone().map(|base| Variable {
            name: "JITCACHE_BASEDIR".to_owned(),
            value: base.into_os_string().into_vec(),
        }));
        let artifact = Artifact::new(recipe.to_bytes());
        let mut description = Description::default();
        description.inputs.content("recipe", artifact.binary());
        let entry = Entry {
            description: Some(description.into_message(&recipe.backend)),
            format: "recording".to_owned(),
            kind: Kind::Recording.into(),
            dependencies: Vec::new(),
            ..self.entry(receipt, &artifact)
        };
        if let Err(error) = self.client.put(entry, &artifact) {
            log(Level::Warning, format_args!("a recording was not stored: {error}"));
        }
    }
}
