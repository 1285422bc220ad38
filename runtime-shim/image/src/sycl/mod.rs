//! The device images that DPC++ embeds in an executable or a shared library.

mod descriptor;
mod file;
mod image;

pub use descriptor::{Memory, images_in_memory};
pub(crate) use file::images_within;
pub use file::{images_in_file, library_folders};
pub use image::{DeviceGlobal, Image, Property, Scope, SpecializationConstant, Value};
