//! A worker's own side.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use anyhow::Context;
use jitcache_flow::events::{self, Event};
use jitcache_programs::Device;
use jitcache_programs::opencl::{self, OpenClDevice};
use jitcache_proto::limits::MAX_TEXT;
use rustix::process::{Signal, set_parent_process_death_signal};

use super::level_zero;
use super::report::Outcome;
use super::worker::{Api, Order, SEARCH_PATH};

pub fn serve(search_path: &OsStr) -> anyhow::Result<()> {
    // The dynamic loader has read the longer path. The shim looks for compilers along the variable,
    // and must find the same ones as in the application.
    // SAFETY: this is the only thread.
    unsafe { std::env::set_var(SEARCH_PATH, search_path) };
    // Otherwise a long compile would outlive the command.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut socket = BufReader::new(take_socket()?);
    let events = std::env::var_os("JITCACHE_EVENTS").context("only prewarm starts a worker")?;
    let mut events = File::open(events)?;
    loop {
        let mut order = String::new();
        if socket.read_line(&mut order)? == 0 {
            return Ok(());
        }
        let answer = match serde_json::from_str(&order)? {
            Order::Devices { api, loader } => serde_json::to_string(&devices(api, &loader))?,
            Order::Build { device, size } => {
                let mut recipe = Vec::new();
                socket.by_ref().take(size).read_to_end(&mut recipe)?;
                let failure = replay(&recipe, &device)?;
                let seen = io::read_to_string(&mut events)?;
                serde_json::to_string(&failure.unwrap_or_else(|| outcome(&seen)))?
            }
        };
        socket.get_mut().write_all((answer + "\n").as_bytes())?;
    }
}

/// Moves the socket off standard input. A program that a driver starts would inherit it there, and
/// could keep it open after we have crashed.
fn take_socket() -> io::Result<UnixStream> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors are open, and nothing else uses standard input.
    match unsafe { libc::dup2(File::open("/dev/null")?.as_raw_fd(), libc::STDIN_FILENO) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(socket.into()),
    }
}

fn devices(api: Api, loader: &OsStr) -> Result<Vec<Device>, String> {
    match api {
        Api::OpenCl => match opencl::devices(loader) {
            Ok(found) => Ok(found.iter().map(OpenClDevice::facts).collect()),
            Err(error) => Err(error.to_string()),
        },
        Api::LevelZero => level_zero::devices(loader).map_err(|error| error.to_string()),
    }
}

/// Hands a recipe to the preloaded shim. `None` means that the driver built it, or loaded it.
fn replay(recipe: &[u8], device: &str) -> anyhow::Result<Option<Outcome>> {
    type Replay = unsafe extern "C" fn(*const u8, usize, *const c_char, *mut u8, usize) -> c_int;
    let (device, mut message) = (CString::new(device)?, [0; MAX_TEXT]);
    // SAFETY: the shim of our own version gives the function this type, and the sizes are right.
    let devices = unsafe {
        let replay: Replay = crate::probe::private_function("jitcache_private_replay")?;
        replay(recipe.as_ptr(), recipe.len(), device.as_ptr(), message.as_mut_ptr(), MAX_TEXT)
    };
    Ok(match devices {
        0 => Some(Outcome::Skipped("no device here suits it".into())),
        1.. => None,
        _ => Some(Outcome::Failed(CStr::from_bytes_until_nul(&message)?.to_string_lossy().into())),
    })
}

/// What a build that succeeded did for the cache, from the shim's lines about it.
fn outcome(lines: &str) -> Outcome {
    let events: Vec<Event> =
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    match events.iter().find_map(|event| event.reason.as_ref()) {
        Some(reason) => {
            Outcome::Failed(format!("it was not cached ({reason}): see `jitcache why`"))
        }
        None if events.is_empty() => Outcome::Failed("the shim did not see the build".into()),
        None if events.iter().all(|event| event.outcome == events::Outcome::Hit) => Outcome::Cached,
        None => Outcome::Built,
    }
}
