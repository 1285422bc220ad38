//! Sizes and paths as people write them in settings, which the command and the daemon read alike.

use std::{
    env,
    path::{Path, PathBuf},
};

use bytesize::{ByteSize, MIB};

/// A limit in bytes. A small bare number was meant in some unit, and would empty a store.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let size = text.parse::<ByteSize>();
    match size.map_err(|_| format!("{text:?} is not a size such as 500MB or 10GiB"))?.as_u64() {
        1..MIB if !text.ends_with(char::is_alphabetic) => {
            Err(format!("{text} has no unit, and would mean bytes; write one, as in {text}GiB"))
        }
        bytes => Ok(bytes),
    }
}

/// A path that no shell has read.
#[derive(Debug, PartialEq, Eq)]
pub struct Place {
    pub path: PathBuf,
    /// For people, when it may not be the one that was meant.
    pub warning: Option<String>,
}

impl Place {
    /// Expands `~` and variables, and starts a relative path at `base`. What exists under the very
    /// name stays in use, since it may hold a store.
    pub fn of(written: &Path, base: &Path) -> Result<Self, String> {
        let literal = base.join(written);
        let Some(text) = written.to_str() else { return Ok(Self { path: literal, warning: None }) };
        let home = || env::home_dir()?.into_os_string().into_string().ok();
        let value =
            |name: &str| env::var(name).ok().filter(|it| !it.is_empty()).map(Some).ok_or(());
        match shellexpand::full_with_context(text, home, value) {
            Ok(expanded) if expanded == text => Ok(Self { path: literal, warning: None }),
            _ if literal.exists() => {
                let warning = format!("{text:?} is taken literally, because {literal:?} exists");
                Ok(Self { path: literal, warning: Some(warning) })
            }
            Ok(expanded) => Ok(Self { path: base.join(&*expanded), warning: None }),
            Err(unset) => Err(format!("{text:?} needs {}, which is not set", unset.var_name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_size_needs_its_unit() {
        for (text, bytes) in [("50B", 50), (" 10 gib ", 10 << 30), ("1048576", MIB), ("0", 0)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["50", " 15 ", "500000"] {
            assert!(size(text).unwrap_err().contains("no unit"), "{text}");
        }
    }
}
