//! What all backends share.

mod backend;
mod handler;
mod library;
mod paths;
mod registry;

pub(crate) use self::{
    backend::{Backend, DeviceFilter, Probe},
    handler::{Real, handle, handlers},
    library::{c_strings, library_of, recipe_for, refuse_unknown},
    paths::{bytes_of, path_of, read_file},
    registry::{Memo, PerLibrary, Registry},
};
