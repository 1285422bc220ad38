//! What all backends share.

mod backend;
mod handler;
mod library;
mod paths;
mod registry;

pub(crate) use self::{
    backend::{Backend, DeviceFilter, Probe},
    handler::{Real, handle, handlers},
    library::{c_strings, library_of, refuse_unknown},
    paths::{path_of, read_file},
    registry::{Memo, PerLibrary, Registry},
};
