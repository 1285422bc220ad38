//! One compile, as the flow sees it.

use std::{
    borrow::Cow,
    env,
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
};

use bytes::Bytes;
use jitcache_drivers::{
    ffi::{Status, check},
    rtc::{Output, Text},
};
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Reason, Verdict,
    dependencies::{MayBeIn, Root, Sources, without_base},
    observe::is_observed,
    recipe::{Input, Recipe, Step},
};

use super::{
    folders::{Folders, is_in_code, is_searched},
    unit::Unit,
};
use crate::kit::{c_strings, path_of, recipe_for};

/// The part that says which output the entry's binary is.
const BINARY_IS: &str = "binary is";
/// The lowered names in the order of their expressions, each with its NUL.
const NAMES: &str = "lowered names";

/// What the getters give after a hit.
#[derive(Default)]
pub struct Answers {
    pub outputs: [Option<Bytes>; Output::ALL.len()],
    pub lowered_names: Vec<CString>,
}

pub struct Compile<'a> {
    program: &'a Unit,
    options: &'a [CString],
    /// The options as the key holds them, then those from the environment.
    all_options: &'a [Cow<'a, [u8]>],
    folders: &'a Folders<'a>,
    in_source_folder: MayBeIn<'a>,
    in_base: MayBeIn<'a>,
}

impl Compile<'_> {
    /// Gives the answers of a hit, or `None` after a real compile.
    pub fn run(program: &Unit, options: &[CString]) -> Result<Option<Answers>, Status> {
        let (base, dialect) = (Cache::global().base_directory(), program.rtc.dialect);
        let further = program.rtc.compiler.environment().for_recipe().into_iter();
        let further =
            further.filter(|it| it.name.ends_with(dialect.options_in)).map(|it| it.value.into());
        let all_options: Vec<_> =
            options.iter().map(|it| without_base(it.to_bytes(), base)).chain(further).collect();
        let name = program.text.name.as_deref().unwrap_or_default().to_bytes();
        let folders = if dialect.name_is_path {
            Folders::new(name, base)
        } else {
            Folders::of_base(name, base)
        };

        let has_paths = (dialect.keeps_paths)(&all_options);
        let is_in = |folder: Option<&[u8]>, artifact: &Artifact| {
            let code = |output| part(artifact, output).map_or(&[][..], |code| &code[..]);
            // The intermediate forms cannot be searched.
            has_paths
                || [Output::Lto, Output::Optix, Output::Tile, Output::Bitcode]
                    .iter()
                    .any(|&it| !code(it).is_empty())
                || [Output::Cubin, Output::Ptx, Output::Code]
                    .iter()
                    .any(|&it| is_in_code(folder.unwrap_or_default(), code(it)))
        };
        let is_searched = |folder| options.iter().any(|it| is_searched(folder, it.to_bytes()));
        let mut compile = Compile {
            program,
            options,
            all_options: &all_options,
            folders: &folders,
            in_source_folder: &|artifact, asks| {
                asks || is_in(folders.source, artifact) || folders.source.is_some_and(is_searched)
            },
            in_base: &|artifact, asks| asks || is_in(folders.base, artifact),
        };
        Cache::global().get_or_build(&mut compile).result
    }
}

fn part(artifact: &Artifact, output: Output) -> Option<&Bytes> {
    if artifact.part(BINARY_IS)? == output.name() {
        Some(artifact.binary())
    } else {
        artifact.part(output.name())
    }
}

impl Build for Compile<'_> {
    type Output = Option<Answers>;
    type Error = Status;

    fn backend(&self) -> &str {
        self.program.rtc.dialect.backend
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let Unit { rtc, text, expressions, has_callback, .. } = self.program;
        if *has_callback {
            return Err(Reason::SideEffect.because("nvrtcSetFlowCallback"));
        }
        (rtc.dialect.refuse)(self.all_options)?;
        let mut key = Description::default();
        if let Some(target) = (rtc.dialect.device)(self.all_options)? {
            key.device.text("target", target);
        }
        key.watch(&rtc.compiler)?.compiler = rtc.identity()?;
        key.inputs.content("source", text.source.to_bytes());
        if text.name.is_some() {
            key.inputs.text("name", self.folders.keyed_name());
        }
        for (name, header) in text.header_names.iter().zip(&text.headers) {
            key.inputs.text("header", name.to_bytes()).content("text", header.to_bytes());
        }
        for expression in expressions {
            key.inputs.text("expression", expression.to_bytes());
        }
        for option in &self.all_options[..self.options.len()] {
            key.compile_options.options(option);
        }
        if (rtc.dialect.keeps_paths)(self.all_options) {
            key.name_working_folder()?;
        }
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        let (text, folders) = (&self.program.text, self.folders);
        let name = path_of(folders.name);
        let source = folders.source.map(|it| Root::of_source(path_of(it), self.in_source_folder));
        let base = folders.base.map(|base| Root::base(path_of(base), self.in_base));
        let base = base.map(|it| if folders.is_name_under_base() { it.holding(name) } else { it });
        let texts = [&text.source].into_iter().chain(&text.headers);
        Some(Sources {
            texts: texts.chain(&self.program.expressions).map(|it| it.to_bytes()).collect(),
            options: self.all_options.to_vec(),
            header_names: text.header_names.iter().map(|name| name.to_bytes()).collect(),
            ignored: Vec::new(),
            roots: source.map(|root| root.holding(name)).into_iter().chain(base).collect(),
        })
    }

    fn build(&mut self) -> Result<Option<Answers>, Status> {
        let uncached = self.program.rtc.uncached().filter(|_| is_observed());
        let options = self.options.iter().cloned().chain(uncached.map(Into::into));
        check(self.program.compile(&options.collect::<Vec<_>>())).map(|()| None)
    }

    fn capture(&mut self, _: &Option<Answers>) -> Result<Artifact, Bypass> {
        let read = |output| {
            let bytes = self.program.output(output)?;
            Some((
                output.name(),
                if output == Output::Log { self.folders.hide(bytes) } else { bytes },
            ))
        };
        let mut outputs: Vec<_> = Output::ALL.into_iter().filter_map(read).collect();
        let first = outputs.iter().position(|(_, bytes)| !bytes.is_empty());
        let (name, binary) = outputs.remove(first.ok_or(Reason::NoBinary.because("no output"))?);

        let mut names = Vec::new();
        for expression in &self.program.expressions {
            let name = self.program.lowered_name(expression);
            let missing = || Reason::NoBinary.because(format_args!("no name for {expression:?}"));
            names.extend(name.ok_or_else(missing)?.to_bytes_with_nul());
        }
        let artifact = Artifact::new(binary).with(BINARY_IS, name).with(NAMES, names);
        Ok(outputs.into_iter().fold(artifact, |artifact, (name, bytes)| artifact.with(name, bytes)))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Option<Answers>> {
        let names = artifact.part(NAMES)?.split_inclusive(|&byte| byte == 0);
        let names = names.map(|name| CStr::from_bytes_with_nul(name).ok().map(CString::from));
        let lowered_names = names.collect::<Option<Vec<_>>>()?;
        let outputs = Output::ALL.map(|output| {
            let bytes = part(artifact, output)?;
            Some(if output == Output::Log {
                self.folders.show(bytes).into()
            } else {
                bytes.clone()
            })
        });
        (lowered_names.len() == self.program.expressions.len())
            .then_some(Some(Answers { outputs, lowered_names }))
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        let code = |artifact, output| part(artifact, output).map_or(&[][..], |code| &code[..]);
        let outputs = Output::ALL.into_iter().filter(|&output| output != Output::Log);
        Verdict::of_code(outputs.map(|it| [code(cached, it), code(fresh, it)]))
    }

    fn recipe(&self) -> Option<Recipe> {
        let Unit { rtc, text, expressions, .. } = self.program;
        let input = |kind, content: &CString| Input::new(kind, content.to_bytes().to_vec());
        let mut inputs = vec![input("source", &text.source)];
        inputs.extend(text.name.as_ref().map(|_| Input::new("name", self.folders.recorded_name())));
        for (name, header) in text.header_names.iter().zip(&text.headers) {
            inputs.push(Input { name: name.to_bytes().into(), ..input("header", header) });
        }
        inputs.extend(expressions.iter().map(|expression| input("expression", expression)));
        let options = self.options.iter().map(|option| option.to_bytes().into()).collect();
        let step = Step { action: "compile".to_owned(), inputs, options, ..Step::default() };
        let mut recipe = recipe_for(&rtc.compiler, rtc.dialect.backend, step);
        if (rtc.dialect.keeps_paths)(self.all_options) {
            recipe.directory = env::current_dir().ok()?.as_os_str().as_bytes().into();
        }
        Some(recipe)
    }
}

/// A recipe's program, and its name expressions.
pub fn from_step(step: &Step) -> Result<(Text, Vec<CString>), String> {
    let inputs = |kind: &'static str| step.inputs.iter().filter(move |input| input.kind == kind);
    let contents = |kind| c_strings(inputs(kind).map(|input| &input.content));
    let text = Text {
        source: contents("source")?.pop().ok_or("the recording has no source")?,
        name: contents("name")?.pop(),
        headers: contents("header")?,
        header_names: c_strings(inputs("header").map(|input| &input.name))?,
    };
    Ok((text, contents("expression")?))
}
