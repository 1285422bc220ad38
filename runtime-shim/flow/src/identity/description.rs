//! The key, as a backend states it.

use std::env;

use jitcache_proto::{
    KeyFormat, field,
    limits::{MAX_LABEL, clip},
    v1,
};

use super::{Compiler, Facts, compiler::refuse_settings};
use crate::{Bypass, Reason, environ::working_folder};

/// Everything that changes a build's output, apart from the files that it reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// What decides the instruction set. Never a serial number, slot or ordinal.
    pub device: Facts,
    /// The driver's version and the identity of its libraries. Never a path or a time.
    pub compiler: Facts,
    /// Each image and link input, in order.
    pub inputs: Facts,
    pub compile_options: Facts,
    pub link_options: Facts,
    pub constants: Facts,
    /// The variables and configuration files that change the code.
    pub environment: Facts,
    /// What `inputs` held in an earlier key format, so that such an entry explains a miss.
    pub former_inputs: Option<Facts>,
    format: KeyFormat,
    pub(crate) watched: Option<Compiler>,
}

impl Description {
    /// Sets `environment` to `compiler`'s present one, and has a real build observed.
    pub fn watch(&mut self, compiler: &Compiler) -> Result<&mut Self, Bypass> {
        refuse_settings(compiler.table())?;
        (self.environment, self.watched) =
            (compiler.environment().facts()?, Some(compiler.clone()));
        Ok(self)
    }

    /// For a build whose output names the working folder, as debug information does.
    pub fn name_working_folder(&mut self) -> Result<&mut Self, Bypass> {
        for folder in [env::current_dir(), working_folder()] {
            let folder = folder.map_err(|error| Reason::FilesUnknown.because(error))?;
            self.environment.text("working folder", folder.as_os_str().as_encoded_bytes());
        }
        Ok(self)
    }

    /// Keeps entries of earlier formats from this build, because one of them may hold other code.
    pub fn require_format(&mut self, format: KeyFormat) -> &mut Self {
        self.format = self.format.max(format);
        self
    }

    /// The form that a [`jitcache_client::Client`] sends.
    pub fn into_message(self, backend: &str) -> v1::Description {
        let mut step = Facts::default();
        step.add("", backend.as_bytes(), clip(backend, MAX_LABEL));
        let fields = [
            (field::BACKEND, step),
            (field::DEVICE, self.device),
            (field::COMPILER, self.compiler),
            (field::INPUTS, self.inputs),
            (field::COMPILE_OPTIONS, self.compile_options),
            (field::LINK_OPTIONS, self.link_options),
            (field::CONSTANTS, self.constants),
            (field::ENVIRONMENT, self.environment),
        ];
        let fields = fields.map(|(name, facts)| v1::Field {
            name: name.to_owned(),
            digest: facts.finish().to_bytes(),
            summary: facts.summary,
        });
        v1::Description { key_format: self.format as u32, fields: fields.into() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn message(fill: impl Fn(&mut Description)) -> v1::Description {
        let mut description = Description::default();
        fill(&mut description);
        description.into_message("test/build")
    }

    #[test]
    fn order_boundaries_and_fields_all_count() {
        let descriptions = [
            message(|_| {}),
            message(|d| _ = d.compile_options.options("")),
            message(|d| _ = d.compile_options.options("-a -b")),
            message(|d| _ = d.compile_options.options("-a  -b")),
            message(|d| _ = d.compile_options.options("-b -a")),
            message(|d| _ = d.compile_options.options("-a").options("-b")),
            message(|d| _ = d.link_options.options("-a -b")),
            message(|d| _ = d.inputs.text("a", "bc")),
            message(|d| _ = d.inputs.text("ab", "c")),
            message(|d| _ = d.constants.constant(1, &[1])),
            message(|d| _ = d.constants.constant(1, &[1, 0])),
            message(|d| _ = d.constants.constant(2, &[1])),
        ];
        let keys: HashSet<_> = descriptions.iter().map(v1::Description::key).collect();
        assert_eq!(keys.len(), descriptions.len());
    }

    #[test]
    fn a_summary_is_cut_short_and_the_key_is_not() {
        let long = |end| message(|d| _ = d.link_options.options("é".repeat(9000)).options(end));
        assert_ne!(long("-a").validate().unwrap(), long("-b").validate().unwrap());
    }

    /// Stored entries are found by this value. A change to it needs a new [`KeyFormat`].
    #[test]
    fn the_key_of_a_known_build_stays_the_same() {
        let key = message(|d| {
            d.device.text("name", "cpu");
            d.inputs.content("source", "kernel void k() {}");
            d.compile_options.options("-O2");
            d.constants.constant(7, &[1, 2]);
        });
        assert_eq!(
            key.key().to_string(),
            "0d05a9d5d73c2548ebfa7feb6dce4032352de41b197941861f16799d02a1880b"
        );
    }
}
