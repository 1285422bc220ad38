//! gRPC: listeners, connections, callers and the two services.

mod admin;
mod cache;
mod passing;
mod peer;
mod replies;
mod server;
pub mod socket_file;

use std::sync::Arc;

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
