//! A bundle at `oci://HOST/REPOSITORY:TAG`. The daemon's program speaks to the registry.

use std::{
    fs::File,
    io::Write,
    os::fd::OwnedFd,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, bail};

use crate::install;

pub struct Registry<'a>(&'a str);

impl<'a> Registry<'a> {
    pub fn of(place: &'a Path) -> Option<Self> {
        place.to_str()?.strip_prefix("oci://").map(Self)
    }

    /// The tag moves only once all of the bundle is there.
    pub fn upload<T>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut upload = self.start(&["upload"])?;
        let written = write(&mut upload.stdin.take().context("there is no pipe")?);
        let (blob, written) = (finish(upload)?, written?);
        finish(self.start(&Vec::from_iter(["tag"].into_iter().chain(blob.split(' '))))?)?;
        Ok(written)
    }

    /// The registry's error comes first, since it explains a bundle that ends early.
    pub fn download<T>(&self, read: impl FnOnce(File) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut download = self.start(&["download"])?;
        let bundle = File::from(OwnedFd::from(download.stdout.take().context("there is no pipe")?));
        match (read(bundle), finish(download)) {
            (Err(error), Err(cut)) if cut.to_string().contains("Broken pipe") => Err(error),
            (read, finished) => {
                finished.with_context(|| format!("cannot import oci://{}", self.0)).and(read)
            }
        }
    }

    fn start(&self, step: &[&str]) -> anyhow::Result<Child> {
        let mut command = Command::new(install::daemon()?);
        command.args(["registry", self.0]).args(step).env("JITCACHE_LOG", "off");
        Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
    }
}

fn finish(child: Child) -> anyhow::Result<String> {
    let ended = child.wait_with_output()?;
    if !ended.status.success() {
        let said = String::from_utf8_lossy(&ended.stderr);
        let cause = said.lines().next().and_then(|line| line.split_once(": "));
        bail!(cause.map_or(ended.status.to_string(), |(_, cause)| cause.into()));
    }
    Ok(String::from_utf8(ended.stdout)?)
}
