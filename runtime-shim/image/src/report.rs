//! Everything that can be said about a file.

use crate::binary::Binary;
use crate::budget::Budget;
use crate::compression::Compression;
use crate::error::Result;
use crate::format::Format;
use crate::sycl::{self, DeviceGlobal, Image, SpecializationConstant};

/// What a file holds.
#[derive(Debug, serde::Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Report<'a> {
    /// A device binary.
    Binary(Binary),
    /// A SYCL executable or shared library.
    Sycl { images: Vec<ImageReport<'a>> },
}

/// One image of a SYCL executable.
#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct ImageReport<'a> {
    /// The version of the structure that describes it.
    pub version: u16,
    pub target: &'a str,
    pub format: Option<Format>,
    /// In bytes, after decompression.
    pub size: u64,
    pub compression: Option<Compression>,
    /// The devices that it was compiled for ahead of time.
    pub devices: Vec<String>,
    pub compile_options: &'a str,
    pub link_options: &'a str,
    pub kernels: Vec<&'a str>,
    pub specialization_constants: Vec<SpecializationConstant<'a>>,
    pub device_globals: Vec<DeviceGlobal<'a>>,
}

impl<'a> Report<'a> {
    /// Describes a device binary, or a SYCL executable or shared library.
    pub fn of(bytes: &'a [u8]) -> Result<Self> {
        if Format::identify(bytes).is_some() {
            return Binary::parse(bytes).map(Self::Binary);
        }
        let budget = Budget::for_input(bytes);
        let images = sycl::images_within(bytes, &budget)?;
        let images = images.iter().map(|image| ImageReport::of(image, &budget));
        Ok(Self::Sycl { images: images.collect::<Result<_>>()? })
    }
}

impl<'a> ImageReport<'a> {
    fn of(image: &Image<'a>, budget: &Budget) -> Result<Self> {
        let contents = image.contents_within(budget)?;
        let format = Format::identify(&contents);
        let devices = match format {
            // Portable code names no device, and its kernels are in the image's structure.
            Some(Format::Spirv | Format::LlvmBitcode) => Vec::new(),
            _ => {
                let binary = Binary::parse_within(&contents, budget, 1)?;
                let members = binary.members.into_iter().map(|member| member.binary.target);
                [binary.target].into_iter().chain(members).flatten().collect()
            }
        };
        Ok(Self {
            version: image.version,
            target: image.target,
            format,
            size: contents.len() as u64,
            compression: image.compressed.then_some(Compression::Zstd),
            devices,
            compile_options: image.compile_options,
            link_options: image.link_options,
            kernels: image.kernels(),
            specialization_constants: image.specialization_constants()?,
            device_globals: image.device_globals()?,
        })
    }
}
