//! How each shell sets and unsets a variable.

use anyhow::ensure;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Shell {
    #[default]
    #[value(aliases = ["bash", "zsh", "ksh", "dash"])]
    Sh,
    #[value(alias = "tcsh")]
    Csh,
    Fish,
    /// What Slurm reads from a task prolog
    Slurm,
}

impl Shell {
    /// The line that gives `name` this value, or none.
    pub fn line(self, name: &str, value: Option<&[u8]>) -> anyhow::Result<Vec<u8>> {
        let Some(value) = value else {
            let line = match self {
                Self::Sh | Self::Slurm => format!("unset {name}\n"),
                Self::Csh => format!("unsetenv {name};\n"),
                Self::Fish => format!("set --erase {name};\n"),
            };
            return Ok(line.into());
        };
        ensure!(
            matches!(self, Self::Sh | Self::Fish) || !value.contains(&b'\n'),
            "{name} holds a line break, which this shell cannot be given"
        );
        let (start, value, end) = match self {
            Self::Sh => (format!("export {name}="), shlex::bytes::try_quote(value)?.into(), ""),
            Self::Slurm => (format!("export {name}="), value.into(), ""),
            // It reads all lines of an `eval` as one, and its history takes a quoted `!` too.
            Self::Csh => (format!("setenv {name} '"), escaped(value, b"'!\\", b"'\\", b"'"), "';"),
            Self::Fish => (format!("set -gx {name} '"), escaped(value, b"'\\", b"\\", b""), "';"),
        };
        Ok([start.as_bytes(), &value, end.as_bytes(), b"\n"].concat())
    }
}

fn escaped(value: &[u8], special: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    let each = |&byte: &u8| {
        if special.contains(&byte) { [before, &[byte], after].concat() } else { vec![byte] }
    };
    value.iter().flat_map(each).collect()
}
