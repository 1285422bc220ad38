//! What a call of `zeModuleCreate` asks for, read out of its descriptors.

use std::{collections::BTreeMap, ffi::CStr, slice};

use jitcache_drivers::{
    ffi::string,
    level_zero::{
        Constants, ModuleDescription, NATIVE, PROGRAM_DESCRIPTION, ProgramDescription, SPIRV,
    },
};
use jitcache_flow::{
    Bypass, Description, Reason,
    identity::opencl::refuse_side_effects,
    recipe::{Constant, Input, Step},
};

use super::constants;

pub const BUILD: &str = "level-zero/build";
pub const LINK: &str = "level-zero/link";

/// The kinds of input, in keys and recipes.
pub const IL: &str = "il";
pub const BINARY: &str = "binary";

pub enum Request<'a> {
    Build(Unit<'a>),
    /// The module-program extension, and the flags of the descriptor that it extends.
    Link(Vec<Unit<'a>>, Option<&'a CStr>),
}

/// One input.
pub struct Unit<'a> {
    pub kind: &'static str,
    pub code: &'a [u8],
    flags: Option<&'a CStr>,
    constants: BTreeMap<u32, &'a [u8]>,
}

fn malformed(what: &str) -> Bypass {
    Reason::BadRequest.because(what)
}

/// `count` elements, unless the pointer is null.
unsafe fn array<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, count) })
}

impl<'a> Unit<'a> {
    /// # Safety
    /// The pointers are as `zeModuleCreate` takes them.
    unsafe fn read(from: &ModuleDescription) -> Result<Self, Bypass> {
        let kind = match from.format {
            SPIRV => IL,
            NATIVE => BINARY,
            other => return Err(Reason::UnknownExtension.because(format_args!("format {other}"))),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let code = array(from.code, from.size).ok_or_else(|| malformed("no input"))?;
            let constants = match from.constants.as_ref().filter(|it| it.count > 0) {
                None => BTreeMap::new(),
                Some(constants) => values(constants, code).ok_or_else(|| {
                    Reason::UnknownConstant.because("the SPIR-V does not tell a constant's size")
                })?,
            };
            Ok(Self { kind, code, flags: string(from.flags), constants })
        }
    }

    fn step(&self) -> Step {
        let constant = |(&id, value): (&u32, &&[u8])| Constant { id, value: value.to_vec() };
        Step {
            action: "build".to_owned(),
            inputs: vec![Input::new(self.kind, self.code.to_vec())],
            options: options(self.flags),
            constants: self.constants.iter().map(constant).collect(),
            ..Step::default()
        }
    }
}

fn options(flags: Option<&CStr>) -> Vec<Vec<u8>> {
    flags.iter().map(|flags| flags.to_bytes().into()).collect()
}

/// As in the driver, the last value for an id counts.
unsafe fn values<'a>(given: &Constants, spirv: &[u8]) -> Option<BTreeMap<u32, &'a [u8]>> {
    let (sizes, count) = (constants::sizes(spirv)?, given.count as usize);
    // SAFETY: both arrays have `count` elements, and each value has its constant's size.
    unsafe {
        let pairs = array(given.ids, count)?.iter().zip(array(given.values, count)?);
        pairs.map(|(id, &value)| Some((*id, array(value, *sizes.get(id)?)?))).collect()
    }
}

impl Request<'_> {
    /// # Safety
    /// `from` is as `zeModuleCreate` takes it, and outlives the request.
    pub unsafe fn read(from: &ModuleDescription) -> Result<Self, Bypass> {
        let unknown = |kind| Reason::UnknownExtension.because(format_args!("structure {kind:#x}"));
        // SAFETY: the caller's promise. A structure's header tells its type.
        unsafe {
            let program = match from.header.next.as_ref() {
                None => return Unit::read(from).map(Self::Build),
                Some(it) if it.kind != PROGRAM_DESCRIPTION => return Err(unknown(it.kind)),
                Some(_) => &*from.header.next.cast::<ProgramDescription>(),
            };
            if let Some(further) = program.header.next.as_ref() {
                return Err(unknown(further.kind));
            }
            let count = program.count as usize;
            let inputs = array(program.code, count).zip(array(program.sizes, count));
            let has_constants = from.constants.as_ref().is_some_and(|it| it.count > 0);
            let Some((code, sizes)) = inputs.filter(|_| from.format == SPIRV && !has_constants)
            else {
                return Err(malformed("a program takes a list of SPIR-V, each with its constants"));
            };
            let unit = |at: usize| {
                Unit::read(&ModuleDescription {
                    size: sizes[at],
                    code: code[at],
                    flags: array(program.flags, count).map_or_else(Default::default, |it| it[at]),
                    constants: array(program.constants, count)
                        .map_or_else(Default::default, |it| it[at]),
                    ..*from
                })
            };
            Ok(Self::Link((0..count).map(unit).collect::<Result<_, _>>()?, string(from.flags)))
        }
    }

    pub fn backend(&self) -> &'static str {
        match self {
            Self::Build(_) => BUILD,
            Self::Link(..) => LINK,
        }
    }

    fn units(&self) -> &[Unit<'_>] {
        match self {
            Self::Build(unit) => slice::from_ref(unit),
            Self::Link(units, _) => units,
        }
    }

    /// The inputs' flags as one C string. The driver itself reads some, from a native binary too.
    pub fn flags(&self) -> Vec<u8> {
        let each = self.units().iter().filter_map(|unit| unit.flags).map(CStr::to_bytes);
        [each.collect::<Vec<_>>().join(&b' '), vec![0]].concat()
    }

    pub fn describe(&self, key: &mut Description) -> Result<(), Bypass> {
        for (index, unit) in self.units().iter().enumerate() {
            let flags = unit.flags.unwrap_or_default().to_bytes();
            refuse_side_effects(flags)?;
            key.inputs.content(unit.kind, unit.code);
            if let Self::Link(..) = self {
                // Here the driver adds its own options only to flags that are not null.
                let label = if unit.flags.is_some() { "input" } else { "no flags for input" };
                key.compile_options.text(label, index.to_string());
                key.constants.text("input", index.to_string());
            }
            key.compile_options.options(flags);
            for (&id, value) in &unit.constants {
                key.constants.constant(id, value);
            }
        }
        if let Self::Link(_, flags) = self {
            key.link_options.options(flags.unwrap_or_default().to_bytes());
        }
        Ok(())
    }

    pub fn step(&self) -> Step {
        match self {
            Self::Build(unit) => unit.step(),
            Self::Link(units, flags) => Step {
                action: "link".to_owned(),
                steps: units.iter().map(Unit::step).collect(),
                options: options(*flags),
                ..Step::default()
            },
        }
    }
}
