//! One device image and its properties.

use std::borrow::Cow;

use crate::budget::Budget;
use crate::compression::{Compression, zstd_content_size};
use crate::error::{Error, Result};
use crate::reader::Reader;

pub(super) const BUNDLE: &str = "__CLANG_OFFLOAD_BUNDLE__";

/// One device image, with what the compiler recorded about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image<'a> {
    /// The version of the structure that described it.
    pub version: u16,
    /// Such as `spir64`, `spir64_gen` or `nvptx64`.
    pub target: &'a str,
    pub compile_options: &'a str,
    pub link_options: &'a str,
    /// As it is stored: see [`Image::contents`].
    pub binary: &'a [u8],
    /// Whether `binary` is a zstd frame.
    pub compressed: bool,
    /// The names of its kernels and of the functions that it exports.
    pub entries: Vec<&'a str>,
    pub properties: Vec<Property<'a>>,
}

/// One property of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Property<'a> {
    /// The name of its set, such as `SYCL/misc properties`.
    pub set: &'a str,
    pub name: &'a str,
    pub value: Value<'a>,
}

/// A property's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    /// A byte array without the length that precedes it, or a string.
    Bytes(&'a [u8]),
}

/// A `device_global` that an image uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceGlobal<'a> {
    /// The id under which the host registers it.
    pub name: &'a str,
    pub size: u32,
    pub scope: Scope,
}

/// Where a `device_global`'s value lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// In one allocation for each device and context.
    Context,
    /// In the program: `device_image_scope`.
    Image,
}

/// A specialization constant that an image uses.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SpecializationConstant<'a> {
    pub name: &'a str,
    pub size: u64,
    /// The SPIR-V id of each scalar in it.
    pub ids: Vec<u32>,
}

impl<'a> Image<'a> {
    /// The binary, decompressed.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>> {
        self.contents_within(&Budget::for_input(self.binary))
    }

    pub(crate) fn contents_within(&self, budget: &Budget) -> Result<Cow<'a, [u8]>> {
        if !self.compressed {
            return Ok(self.binary.into());
        }
        Ok(Compression::Zstd.expand(self.binary, zstd_content_size(self.binary)?, budget)?.into())
    }

    /// The properties of the set `SYCL/name`.
    pub fn set<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Property<'a>> {
        self.properties
            .iter()
            .filter(move |property| property.set.strip_prefix("SYCL/") == Some(name))
    }

    /// The property `name` of the set `SYCL/set`.
    pub fn property(&self, set: &str, name: &str) -> Option<Value<'a>> {
        self.set(set).find(|property| property.name == name).map(|property| property.value)
    }

    /// The names of its kernels, sorted.
    pub fn kernels(&self) -> Vec<&'a str> {
        let names = |set| self.set(set).map(|property| property.name);
        let exported: std::collections::HashSet<_> = names("exported symbols").collect();
        let entries = self.entries.iter().copied().filter(|name| !exported.contains(name));
        let mut kernels: Vec<_> = entries.chain(names("kernel names")).collect();
        kernels.sort_unstable();
        kernels.dedup();
        kernels
    }

    pub fn device_globals(&self) -> Result<Vec<DeviceGlobal<'a>>> {
        let globals = self.set("device globals").map(|property| {
            let mut value = property.reader("a device global's property")?;
            let size = value.u32()?;
            let scope = if value.u32()? == 0 { Scope::Context } else { Scope::Image };
            Ok(DeviceGlobal { name: property.name, size, scope })
        });
        globals.collect()
    }

    pub fn specialization_constants(&self) -> Result<Vec<SpecializationConstant<'a>>> {
        /// The id of the padding at the end of a structure.
        const PADDING: u32 = u32::MAX;
        let constants = self.set("specialization constants").map(|property| {
            let mut scalars = property.reader("a specialization constant's property")?;
            let (mut size, mut ids) = (0, Vec::new());
            while !scalars.is_empty() {
                let (id, offset, length) = (scalars.u32()?, scalars.u32()?, scalars.u32()?);
                size = size.max(u64::from(offset) + u64::from(length));
                ids.extend((id != PADDING).then_some(id));
            }
            Ok(SpecializationConstant { name: property.name, size, ids })
        });
        constants.collect()
    }

    /// The ids in a clang offload bundle, such as `hipv4-amdgcn-amd-amdhsa--gfx90a`. HIP images are
    /// such bundles; any other image has none.
    pub fn bundle_ids(&self) -> Result<Vec<String>> {
        let contents = self.contents()?;
        let Some(bundle) = contents.strip_prefix(BUNDLE.as_bytes()) else {
            return Ok(Vec::new());
        };
        let mut bundle = Reader::new(bundle, "the offload bundle");
        let ids = (0..bundle.u64()?).map(|_| {
            let (_offset, _size, length) = (bundle.u64()?, bundle.u64()?, bundle.u64()?);
            Ok(String::from_utf8_lossy(bundle.take(length)?).into_owned())
        });
        ids.collect()
    }
}

impl<'a> Property<'a> {
    fn reader(&self, what: &'static str) -> Result<Reader<'a>> {
        match self.value {
            Value::Bytes(bytes) => Ok(Reader::new(bytes, what)),
            Value::Number(_) => Err(Error::Damaged(what)),
        }
    }
}
