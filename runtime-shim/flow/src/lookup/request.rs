use std::time::Duration;

use crate::dependencies::folders::Folders;

/// How to look a build up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The API and the step, such as `opencl/link`.
    pub backend: String,
    /// Whether to wait for another's build, and on a miss to make others wait for this one.
    pub lease: bool,
    /// Whether to pass over what is cached, so that the new result replaces it.
    pub replace: bool,
    /// How long others wait for the ticket at most. The daemon has a limit too.
    pub deadline: Option<Duration>,
    /// The kernel's or the source's, for reports.
    pub name: String,
    /// Whether to get a ticket that [`crate::Ticket::is_busy`], in place of a wait for another's build.
    pub no_wait: bool,
    /// Whether it is built beside others, before the program asks for it.
    pub ahead: bool,
    /// Whether the runtime's own cache has a result that is passed over. It explains a miss.
    pub in_own_cache: bool,
    /// The id of the thread that waits, if it is not the one that asks.
    pub thread: Option<u32>,
    /// Set for a command.
    pub(crate) folders: Option<Folders>,
    /// Whether the build runs in a fork, before which no thread may start.
    pub(super) forks: bool,
}

impl Request {
    pub fn new(backend: impl Into<String>) -> Self {
        Self {
            backend: backend.into(),
            lease: true,
            replace: false,
            deadline: None,
            name: String::new(),
            no_wait: false,
            ahead: false,
            thread: None,
            in_own_cache: false,
            folders: None,
            forks: false,
        }
    }

    /// For a command whose files under `folders` may lie elsewhere for another caller. Its ticket
    /// needs [`crate::Ticket::start_renewing`].
    pub fn command(backend: impl Into<String>, folders: Folders) -> Self {
        Self { folders: Some(folders), forks: true, ..Self::new(backend) }
    }
}
