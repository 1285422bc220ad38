//! gRPC: listeners, connections, callers and the two services.

mod access;
mod admin;
mod authority;
mod cache;
mod connection;
mod intake;
mod kubernetes;
pub mod listeners;
mod passing;
mod peer;
mod quota;
mod replies;
mod server;
pub mod socket_file;

use std::sync::Arc;

pub use access::Access;
pub use server::Server;
use tonic::Status;

use crate::{cache::Cache, lifecycle::Lifecycle};

/// Implements both services.
#[derive(Clone)]
pub struct Service {
    pub cache: Arc<Cache>,
    pub lifecycle: Arc<Lifecycle>,
    pub shared: bool,
}

impl Service {
    fn refuse_if_stopping(&self) -> Result<(), Status> {
        if self.lifecycle.is_stopping() {
            return Err(Status::unavailable("the daemon is stopping"));
        }
        Ok(())
    }
}
