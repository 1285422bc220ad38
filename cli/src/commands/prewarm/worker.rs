//! The command's side of a worker: a child process that loads the drivers, so that one that crashes
//! takes nothing else with it.
//!
//! Its standard input is a socket, which carries a line of JSON each way. Drivers print, so its
//! output goes to a file.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, anyhow, ensure};
use jitcache_client::Endpoint;
use jitcache_flow::recipe::{Recipe, Variable};
use jitcache_programs::Device;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::report::Outcome;
use crate::summary::Events;
use crate::{folders, launch};

pub const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// An API that SYCL images are built through.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Api {
    OpenCl,
    LevelZero,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered by a `Result<Vec<Device>, String>`.
    Devices { api: Api, loader: OsString },
    /// Followed by a recipe of `size` bytes, and answered by an [`Outcome`].
    Build { device: String, size: u64 },
}

/// What a recipe needs of the process that it runs in.
#[derive(Default, PartialEq)]
pub struct Setting {
    program: String,
    library: Vec<u8>,
    directory: Vec<u8>,
    environment: Vec<Variable>,
}

impl Setting {
    pub fn of(recipe: &Recipe, program: &str) -> Self {
        Self {
            program: program.replace('\0', ""),
            library: recipe.library.clone(),
            directory: recipe.directory.clone(),
            environment: recipe.environment.clone(),
        }
    }
}

/// Starts workers, with these variables.
pub struct Launcher(launch::Variables);

impl Launcher {
    pub fn with_shim(endpoint: &Endpoint) -> anyhow::Result<Self> {
        launch::environment(&launch::Modes::default(), endpoint).map(Self)
    }

    pub fn start(&self, setting: &Setting) -> anyhow::Result<Worker> {
        let (ours, theirs) = UnixStream::pair()?;
        let events = Events::new()?;
        let log = folders::temporary().find_map(|folder| tempfile::tempfile_in(folder).ok());
        let log = log.context("cannot make a temporary file")?;
        let mut command = Command::new(env::current_exe()?);
        let search_path = env::var_os(SEARCH_PATH).unwrap_or_default();
        // The shim names a program by this.
        command.arg0(&setting.program).args(["prewarm", "--worker"]).arg(&search_path);
        command.envs(self.0.iter().cloned()).envs(events.variable());
        // Intel's loader finds its own libraries only through the application's RPATH.
        let library = Path::new(OsStr::from_bytes(&setting.library));
        if let Some(folder) = library.parent().filter(|folder| folder.is_absolute()) {
            let folders =
                [&search_path, folder.as_os_str()].into_iter().filter(|it| !it.is_empty());
            command.env(SEARCH_PATH, folders.collect::<Vec<_>>().join(OsStr::new(":")));
        }
        for Variable { name, value } in &setting.environment {
            command.env(name, OsStr::from_bytes(value));
        }
        if !setting.directory.is_empty() {
            let directory = Path::new(OsStr::from_bytes(&setting.directory));
            ensure!(directory.is_dir(), "it was built in {}, which is gone", directory.display());
            command.current_dir(directory);
        }
        command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let child = command.spawn().context("cannot start a worker")?;
        Ok(Worker { child, socket: BufReader::new(ours), log, _events: events })
    }
}

pub struct Worker {
    child: Child,
    socket: BufReader<UnixStream>,
    log: File,
    _events: Events,
}

/// The devices that `loader` has, or why it cannot be loaded. The outer error is a crash.
pub fn devices(api: Api, loader: &OsStr) -> anyhow::Result<Result<Vec<Device>, String>> {
    let setting = Setting { library: loader.as_bytes().into(), ..Setting::default() };
    Launcher(Vec::new()).start(&setting)?.ask(&Order::Devices { api, loader: loader.into() }, &[])
}

impl Worker {
    pub fn build(&mut self, recipe: &Recipe, device: &str) -> anyhow::Result<Outcome> {
        let recipe = recipe.to_bytes();
        self.ask(&Order::Build { device: device.into(), size: recipe.len() as u64 }, &recipe)
    }

    fn ask<T: DeserializeOwned>(&mut self, order: &Order, body: &[u8]) -> anyhow::Result<T> {
        let (order, mut answer) = (serde_json::to_string(order)? + "\n", String::new());
        // The worker shares the file's position.
        self.log.set_len(0).and_then(|()| self.log.rewind())?;
        let socket = self.socket.get_mut();
        let sent = socket.write_all(order.as_bytes()).and_then(|()| socket.write_all(body));
        match sent.and_then(|()| self.socket.read_line(&mut answer)) {
            Ok(1..) => Ok(serde_json::from_str(&answer)?),
            _ => Err(self.cause_of_death()?),
        }
    }

    fn cause_of_death(&mut self) -> std::io::Result<anyhow::Error> {
        let status = self.child.wait()?;
        self.log.rewind()?;
        let lines = BufReader::new(&self.log).split(b'\n').map_while(Result::ok);
        let last = lines.filter(|line| !line.trim_ascii().is_empty()).last();
        let last = last.map(|line| format!(": {}", String::from_utf8_lossy(line.trim_ascii())));
        Ok(anyhow!("the driver crashed ({status}){}", last.unwrap_or_default()))
    }
}

impl Drop for Worker {
    /// It ends by itself once its socket does, after the shim has stored what it still holds.
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}
