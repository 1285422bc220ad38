//! The key: which compiler and device a build has, and their settings.

mod compiler;
mod cpu;
mod description;
mod environment;
mod facts;
pub(crate) mod hashes;
mod libraries;
pub mod loaded;
pub mod opencl;
pub(crate) mod stamp;
pub(crate) mod variables;

pub(crate) use self::environment::Values;
pub use self::{
    compiler::Compiler,
    cpu::{cpu_features, cpu_with_extensions},
    description::Description,
    environment::Environment,
    facts::Facts,
    libraries::{
        add_libraries, file, files_in, is_named, libraries_near, library_at, loaded_libraries,
    },
};
