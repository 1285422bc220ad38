//! The filters that `export` and `import` share.

use jitcache_proto::{field, v1::Entry};

use crate::entries::Prefix;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Only keys that start with these digits. May be repeated
    #[arg(long)]
    key: Vec<Prefix>,
    /// Only what was built by a program whose name holds this text
    #[arg(long, value_name = "TEXT")]
    program: Option<String>,
    /// Only backends whose name holds this text, such as opencl or cuda
    #[arg(long, value_name = "TEXT")]
    backend: Option<String>,
    /// Only devices whose description holds this text, as `jitcache show` prints it
    #[arg(long, value_name = "TEXT")]
    device: Option<String>,
}

impl Selection {
    pub fn is_narrowed(&self) -> bool {
        !self.key.is_empty()
            || [&self.program, &self.backend, &self.device].iter().any(|it| it.is_some())
    }

    pub fn admits(&self, entry: &Entry) -> bool {
        let Some(description) = &entry.description else { return false };
        let key = description.key().to_string();
        let starts = |prefix: &Prefix| key.starts_with(&prefix.filter().key_prefix);
        let texts = [
            (&self.program, entry.program.as_str()),
            (&self.backend, description.summary(field::BACKEND)),
            (&self.device, description.summary(field::DEVICE)),
        ];
        (self.key.is_empty() || self.key.iter().any(starts))
            && texts.iter().all(|(part, all)| part.as_ref().is_none_or(|part| all.contains(part)))
    }
}
