//! A connection on the caller's tokio runtime.

use std::{io, sync::Arc, time::Duration};

use tokio::net::{TcpStream, UnixStream};

use crate::{Channel, Endpoint, Error, channel::Spawner, dial::dial};

/// Connects within `patience`, with the same checks and credentials as a [`crate::Connection`].
/// Deadlines for the calls are the caller's.
pub async fn connect(endpoint: &Endpoint, patience: Duration) -> Result<Channel, Error> {
    let open = async {
        let target = endpoint.clone();
        let dialing = tokio::task::spawn_blocking(move || dial(&target, patience));
        let socket = dialing.await.map_err(io::Error::other)??;
        let spawner = Spawner(Arc::new(|task| _ = tokio::spawn(task)));
        match endpoint {
            Endpoint::Unix(_) => {
                Channel::over(UnixStream::from_std(socket.into())?, endpoint, spawner).await
            }
            Endpoint::Tcp { .. } => {
                Channel::over(TcpStream::from_std(socket.into())?, endpoint, spawner).await
            }
        }
    };
    tokio::time::timeout(patience, open).await.map_err(|_| Error::Silent(patience))?
}
