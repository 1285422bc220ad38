//! `hiprtcLink*`. Inputs go to the real linker at once, which does all its work when it completes.

use std::{
    ffi::{CString, c_char, c_void},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status, check, list, pointers, string, strings},
    hip::{FURTHER_OPTION_COUNT, FURTHER_OPTIONS, Linking, NUMBER_OPTIONS},
};
use jitcache_flow::{
    Artifact, Bypass, Cache, Description, Reason,
    identity::opencl::refuse_side_effects,
    recipe::{Recipe, Step},
};

use super::device;
use crate::{
    kit::{Real, Registry, c_strings, library_of, recipe_for},
    link::{Input, Linker, Session, from_constants, to_constants},
    preload::Library,
    rtc::{Dialect, Rtc},
};

/// The options of a call: their kinds, and their values.
pub type Kinds = *const u32;
pub type Values = *const *const c_void;

static SESSIONS: Registry<Session<HipLink>> = Registry::new();

struct HipLink {
    rtc: &'static Rtc,
    api: Linking,
    handle: usize,
    numbers: Vec<(u32, u32)>,
    /// The place and the length of the further options, which are read when the link completes.
    further: (usize, usize),
    /// The address and size of the real linker's result.
    output: (usize, usize),
    /// The application may use a hit's code until it destroys the linker.
    handed_out: Vec<Vec<u8>>,
}

impl HipLink {
    fn new(
        library: Library,
        dialect: &'static Dialect,
        options: &[(u32, usize)],
        handle: Handle,
    ) -> Result<Self, Bypass> {
        let (mut numbers, mut further) = (Vec::new(), (0, 0));
        for &(kind, value) in options {
            match kind {
                FURTHER_OPTIONS => further.0 = value,
                FURTHER_OPTION_COUNT => further.1 = value,
                _ if NUMBER_OPTIONS.contains(&kind) => numbers.push((kind, value as u32)),
                _ => return Err(Reason::SideEffect.because(format_args!("link option {kind}"))),
            }
        }
        let api = Linking::of(&library).map_err(|it| Reason::UnknownRelease.because(it))?;
        let rtc = Rtc::of(library, dialect).ok_or(Reason::UnknownRelease.because("no hipRTC"))?;
        let (handle, output, handed_out) = (handle as usize, (0, 0), Vec::new());
        Ok(Self { rtc, api, handle, numbers, further, output, handed_out })
    }

    fn further_options(&self) -> Option<Vec<CString>> {
        // SAFETY: the application keeps the list until the link has completed.
        unsafe { strings(self.further.0 as _, self.further.1) }
    }
}

impl Linker for HipLink {
    const ADD: &str = Self::LINK;
    const LINK: &str = "hiprtc/link";

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = Description::default();
        key.device.text("target", device::current()?);
        key.link_options.options(format!("{:?}", self.numbers));
        let further = self.further_options();
        for option in further.ok_or(Reason::UnknownInput.because("a link option is null"))? {
            refuse_side_effects(option.to_bytes())?;
            key.link_options.options(option.to_bytes());
        }
        key.watch(&self.rtc.compiler)?.compiler = self.rtc.identity()?;
        Ok(key)
    }

    fn may_compile(_: u32) -> bool {
        false
    }

    fn add(&mut self, input: &Input) -> Status {
        let (code, name) =
            (input.content(), input.name.as_ref().map_or(ptr::null(), |it| it.as_ptr()));
        let (handle, none) = (self.handle as Handle, (ptr::null(), ptr::null()));
        // SAFETY: a live linker, which copies the input.
        unsafe {
            (self.api.add_data)(
                handle,
                input.kind,
                code.as_ptr(),
                code.len(),
                name,
                0,
                none.0,
                none.1,
            )
        }
    }

    fn complete(&mut self) -> Status {
        let (mut start, mut size) = (ptr::null(), 0);
        // SAFETY: a live linker.
        let status = unsafe { (self.api.complete)(self.handle as Handle, &mut start, &mut size) };
        self.output = (start as usize, size);
        status
    }

    fn result(&self) -> Option<Artifact> {
        // SAFETY: the linker keeps its result.
        unsafe { list(self.output.0 as *const u8, self.output.1) }
            .map(<[u8]>::to_vec)
            .map(Artifact::new)
    }

    fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        Vec::new()
    }

    fn recipe(&self) -> Recipe {
        let options =
            self.further_options().into_iter().flatten().map(CString::into_bytes).collect();
        let constants = to_constants(&self.numbers);
        let step = Step { action: "link".to_owned(), options, constants, ..Step::default() };
        recipe_for(&self.rtc.compiler, Self::LINK, step)
    }
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for.

pub unsafe fn create(
    real: &Real<'_>,
    dialect: &'static Dialect,
    count: u32,
    kinds: Kinds,
    values: Values,
    link: *mut Handle,
) -> Option<Status> {
    check(real.call()).ok()?;
    // SAFETY: the application's arguments. A call that succeeds has set the handle.
    let (kinds, values, link) = unsafe { (list(kinds, count)?, list(values, count)?, *link) };
    let options = Vec::from_iter(kinds.iter().zip(values).map(|(&kind, &it)| (kind, it as usize)));
    match HipLink::new(Library::containing(real.address)?, dialect, &options, link) {
        Ok(linker) => SESSIONS.insert(link, Session::new(linker)),
        Err(bypass) => Cache::global().bypass(HipLink::LINK, &bypass),
    }
    None
}

pub unsafe fn destroy(real: &Real<'_>, link: Handle) -> Option<Status> {
    SESSIONS.remove(link, |_| real.call())
}

fn add(
    real: &Real<'_>,
    link: Handle,
    options: u32,
    input: impl FnOnce() -> Result<Input, Bypass>,
) -> Option<Status> {
    let input = || match options {
        0 => input(),
        _ => Err(Reason::UnknownInput.because("a link input has options of its own")),
    };
    SESSIONS.with(link, |session| session.add(input, |_| real.call()))
}

#[allow(clippy::too_many_arguments)]
pub unsafe fn add_data(
    real: &Real<'_>,
    link: Handle,
    kind: u32,
    data: *const u8,
    size: usize,
    name: *const c_char,
    options: u32,
    _: Kinds,
    _: Values,
) -> Option<Status> {
    // SAFETY: the application's arguments.
    let (content, name) = unsafe { (list(data, size).unwrap_or_default(), string(name)) };
    add(real, link, options, || Input::new(kind, content, name))
}

pub unsafe fn add_file(
    real: &Real<'_>,
    link: Handle,
    kind: u32,
    path: *const c_char,
    options: u32,
    _: Kinds,
    _: Values,
) -> Option<Status> {
    // SAFETY: the application's argument.
    let path = unsafe { string(path) };
    add(real, link, options, || {
        // hipRTC gives every file this name.
        Input::new(kind, Input::from_file(kind, path)?.content(), Some(c"LinkerProgram"))
    })
}

pub unsafe fn complete(
    real: &Real<'_>,
    link: Handle,
    start: *mut *const u8,
    size: *mut usize,
) -> Option<Status> {
    SESSIONS.with(link, |session| {
        // SAFETY: the application's places.
        let (Some(start), Some(size)) = (unsafe { (start.as_mut(), size.as_mut()) }) else {
            return real.call();
        };
        let status = session.complete();
        let hit = session.hit().map(|artifact| artifact.binary().to_vec());
        if status == SUCCESS {
            let (address, length) = session.linker.output;
            (*start, *size) =
                hit.as_ref().map_or((address as _, length), |it| (it.as_ptr(), it.len()));
        }
        session.linker.handed_out.extend(hit);
        status
    })
}

/// Links a recipe's inputs for the current device.
pub fn replay(dialect: &'static Dialect, recipe: &Recipe) -> Result<(), String> {
    let (library, further) = (library_of(recipe, &[])?, c_strings(&recipe.step.options)?);
    let (further, numbers) = (pointers(&further), from_constants(&recipe.step.constants));
    let mut options = Vec::from_iter(numbers.into_iter().map(|(kind, it)| (kind, it as usize)));
    if !further.is_empty() {
        options.push((FURTHER_OPTIONS, further.as_ptr() as usize));
        options.push((FURTHER_OPTION_COUNT, further.len()));
    }
    let mut linker =
        HipLink::new(library, dialect, &options, ptr::null_mut()).map_err(|it| it.to_string())?;
    let ((kinds, values), mut link): ((Vec<_>, Vec<_>), _) =
        (options.into_iter().unzip(), ptr::null_mut());
    // SAFETY: the lists have one length, and outlive the linker.
    check(unsafe {
        (linker.api.create)(kinds.len() as u32, kinds.as_ptr(), values.as_ptr().cast(), &mut link)
    })
    .map_err(|status| format!("hiprtcLinkCreate failed with {status}"))?;
    linker.handle = link as usize;
    let mut session = Session::new(linker);
    let result = session.replay(&recipe.step);
    // SAFETY: the linker is ours, and not used again.
    unsafe { (session.linker.api.destroy)(link) };
    result
}
