//! Runs the shim's probes, which build through each vendor's API as an application does. `doctor`
//! starts each in a process of its own, since a driver can crash or hang.

use std::{
    ffi::{CString, c_char, c_int},
    process::ExitCode,
};

use anyhow::{Context, bail};
use jitcache_drivers::ffi::{Opened, Symbols, text};

use crate::{install, output};

pub const NAME: &str = "probe-backend";
/// Starts the answer's line. Drivers print too.
pub const MARK: &str = "jitcache-probe ";
/// After this, SIGALRM ends the probe.
pub const LIMIT_SECONDS: u32 = 120;

/// Room for the names of the devices of any machine.
const ANSWER_SIZE: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// List this backend's devices, instead of the backends
    backend: Option<String>,
    /// Build for the device with this index, instead of listing the devices
    #[arg(requires = "number")]
    device: Option<isize>,
    /// Goes into the code, to make it new
    number: Option<u32>,
}

/// The names that were asked for, or what went wrong.
pub type Answer = Result<Vec<String>, String>;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // SAFETY: it only sets a timer.
    unsafe { libc::alarm(LIMIT_SECONDS) };
    let answer: Answer = answer(args).map_err(|error| format!("{error:#}"));
    output::raw(format!("\n{MARK}{}\n", serde_json::to_string(&answer)?).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn answer(Args { backend, device, number }: Args) -> anyhow::Result<Vec<String>> {
    type Probe = unsafe extern "C" fn(*const c_char, isize, u32, *mut u8, usize) -> c_int;
    let (backend, mut answer) = (CString::new(backend.unwrap_or_default())?, vec![0; ANSWER_SIZE]);
    let (device, number) = (device.unwrap_or(-1), number.unwrap_or(0));
    // SAFETY: the shim of our own version gives the function this type, and the size is right.
    let status = unsafe {
        let probe: Probe = private_function("jitcache_private_probe")?;
        probe(backend.as_ptr(), device, number, answer.as_mut_ptr(), ANSWER_SIZE)
    };
    if status < 0 {
        bail!(text(&answer));
    }
    Ok(text(&answer).lines().map(str::to_owned).collect())
}

/// A function that the shim has for this command alone. Opening the shim hooks nothing: only
/// preloading does.
///
/// # Safety
/// `F` is a pointer to the kind of function that `name` is.
pub unsafe fn private_function<F: Copy>(name: &str) -> anyhow::Result<F> {
    let shim = Opened::first_of(&[install::shim()?])?;
    // SAFETY: the caller's promise.
    unsafe { shim.find(name) }.context("the shim is of another version")
}
