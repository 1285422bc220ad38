//! `jitcache inspect`

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use jitcache_image::sycl::Scope;
use jitcache_image::{Binary, Compression, Format, ImageReport, Report};
use memmap2::Mmap;

use crate::output;

/// How many items of a list are shown without `--full`.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A device binary, or a SYCL executable or shared library. It is never run
    file: PathBuf,
    /// List every image, member and kernel, however many there are
    #[arg(long)]
    full: bool,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let bytes = map(&args.file)?;
    let report = Report::of(&bytes).with_context(|| args.file.display().to_string())?;
    let printer = Printer { shown: if args.full { usize::MAX } else { SHOWN } };
    match report {
        _ if args.json => output::json(&report)?,
        Report::Binary(binary) => printer.binary("", "", &binary, None)?,
        Report::Sycl { images } => printer.images(&images)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A file's bytes. Little of a large library is ever read.
pub(super) fn map(path: &Path) -> anyhow::Result<Mmap> {
    let open = || {
        anyhow::ensure!(path.metadata()?.is_file(), "not a regular file");
        // SAFETY: the bytes are only read. Like any program that maps its input, we die of SIGBUS
        // if the file is cut short meanwhile.
        Ok(unsafe { Mmap::map(&File::open(path)?) }?)
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

struct Printer {
    shown: usize,
}

impl Printer {
    fn binary(
        &self,
        indent: &str,
        label: &str,
        binary: &Binary,
        compression: Option<Compression>,
    ) -> anyhow::Result<()> {
        let summary = summary(binary.format, binary.target.as_deref(), binary.size, compression);
        output::line(format_args!("{indent}{label}{summary}"))?;
        let indent = format!("{indent}  ");
        self.list(&indent, "kernels", binary.kernels.iter())?;
        for member in binary.members.iter().take(self.shown) {
            self.binary(
                &indent,
                &format!("{}: ", member.name),
                &member.binary,
                member.compression,
            )?;
        }
        self.rest(&indent, binary.members.len())
    }

    fn images(&self, images: &[ImageReport<'_>]) -> anyhow::Result<()> {
        if images.len() > self.shown {
            return totals(images);
        }
        for (index, image) in images.iter().enumerate() {
            let summary = summary(image.format, Some(image.target), image.size, image.compression);
            output::line(format_args!("image {index}: {summary}"))?;
            let devices = image.devices.join(", ");
            for (label, text) in [
                ("devices", devices.as_str()),
                ("compile options", image.compile_options),
                ("link options", image.link_options),
            ] {
                if !text.is_empty() {
                    output::line(format_args!("  {label}: {text}"))?;
                }
            }
            let bytes = |size| output::count(size, "byte", "bytes");
            let constants = (image.specialization_constants.iter())
                .map(|constant| format!("{}, {}", constant.name, bytes(constant.size)));
            let globals = image.device_globals.iter().map(|global| {
                let scope = match global.scope {
                    Scope::Context => "one for each device and context",
                    Scope::Image => "device_image_scope",
                };
                format!("{}, {}, {scope}", global.name, bytes(global.size.into()))
            });
            self.list("  ", "kernels", image.kernels.iter())?;
            self.list("  ", "specialization constants", constants)?;
            self.list("  ", "device globals", globals)?;
        }
        Ok(())
    }

    fn list(
        &self,
        indent: &str,
        label: &str,
        items: impl ExactSizeIterator<Item: Display>,
    ) -> anyhow::Result<()> {
        let (count, inner) = (items.len(), format!("{indent}  "));
        if count > 0 {
            output::line(format_args!("{indent}{label}:"))?;
        }
        items.take(self.shown).try_for_each(|item| output::line(format_args!("{inner}{item}")))?;
        self.rest(&inner, count)
    }

    fn rest(&self, indent: &str, count: usize) -> anyhow::Result<()> {
        match count.saturating_sub(self.shown) {
            0 => Ok(()),
            more => output::line(format_args!("{indent}and {more} more (--full lists them)")),
        }
    }
}

/// Such as "ptx for sm_90, 1.2 KiB, compressed with zstd".
fn summary(
    format: Option<Format>,
    target: Option<&str>,
    size: u64,
    compression: Option<Compression>,
) -> String {
    let target = target.map(|target| format!(" for {target}")).unwrap_or_default();
    let compression = compression.map(|method| format!(", compressed with {method}"));
    let (format, size) = (format_name(format), output::size(size));
    format!("{format}{target}, {size}{}", compression.unwrap_or_default())
}

fn format_name(format: Option<Format>) -> &'static str {
    format.map_or("unknown format", Format::name)
}

/// One row for each target and format.
fn totals(images: &[ImageReport<'_>]) -> anyhow::Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for image in images {
        groups.entry((image.target, format_name(image.format))).or_default().push(image);
    }
    let heading = ["TARGET", "FORMAT", "IMAGES", "SIZE", "KERNELS", "CONSTANTS", "GLOBALS"];
    let rows = groups.into_iter().map(|((target, format), images)| {
        let total = |count: fn(&ImageReport<'_>) -> usize| {
            images.iter().map(|image| count(image)).sum::<usize>().to_string()
        };
        [
            target.to_owned(),
            format.to_owned(),
            images.len().to_string(),
            output::size(images.iter().map(|image| image.size).sum()),
            total(|image| image.kernels.len()),
            total(|image| image.specialization_constants.len()),
            total(|image| image.device_globals.len()),
        ]
    });
    output::table([heading.map(String::from)].into_iter().chain(rows))?;
    output::line(format_args!("{} images (--full lists them)", images.len()))
}
